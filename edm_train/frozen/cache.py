"""An encoder's features, kept on disk for each image and shared by every run and command.

A row is found by a digest of its image, so targets, seeds and copies of the data all reuse it. Rows
are spread over 256 files by that digest's first byte. Each file has its own lock, so processes
that want the same images share the work, and an interruption loses only the rows in hand.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from edm_train.cache import DAMAGE
from edm_train.console import progress
from edm_train.duration import DurationNote
from edm_train.files import atomic

ROWS_PER_SAVE = 64

Stored = dict[bytes, np.ndarray]


@dataclass(frozen=True)
class FeatureCache:
    folder: Path

    def fill(
        self,
        table: np.ndarray,
        keys: np.ndarray,
        rows: np.ndarray,
        compute: Callable[[np.ndarray], Iterable[np.ndarray]],
        label: str,
    ) -> None:
        """Fill in `rows` of `table`, each found by its row of `keys` (16 bytes).

        `compute` gets those that are not stored, and yields their features in batches.
        """

        def take(wanted: np.ndarray, stored: Stored) -> np.ndarray:
            """Copy in the rows that are stored, and return the others."""
            found = np.array([keys[row].tobytes() in stored for row in wanted], bool)
            for row in wanted[found]:
                table[row] = stored[keys[row].tobytes()]
            return wanted[~found]

        missing, first_bytes = {}, keys[rows, 0]
        for byte in np.unique(first_bytes):
            path = self._file(byte)
            if len(lacking := take(rows[first_bytes == byte], _read(path))):
                missing[path] = lacking
        if not missing:
            return

        count = sum(map(len, missing.values()))
        duration = DurationNote(f"{label} of {count:,} images, once for all runs,", count)
        self.folder.mkdir(parents=True, exist_ok=True)
        with progress(label, count) as advance:
            while missing:
                with _locked(missing) as paths:
                    wanted = np.concatenate([missing.pop(path) for path in paths])
                    stored = {key: row for path in paths for key, row in _read(path).items()}
                    absent = list({keys[r].tobytes(): r for r in take(wanted, stored)}.values())
                    advance(len(wanted) - len(absent))
                    for start in range(0, len(absent), ROWS_PER_SAVE):
                        some = np.array(absent[start : start + ROWS_PER_SAVE])
                        names = map(bytes, keys[some])
                        for batch in compute(some):
                            stored |= {next(names): features for features in batch}
                            advance(len(batch))
                            duration.advance(len(batch))
                        for byte in np.unique(keys[some, 0]):
                            _write(
                                self._file(byte), {k: v for k, v in stored.items() if k[0] == byte}
                            )
                    take(wanted, stored)

    def _file(self, byte: int) -> Path:
        return self.folder / f"{byte:02x}.npz"


@contextmanager
def _locked(missing: Mapping[Path, np.ndarray]) -> Iterator[list[Path]]:
    """Enough files to fill a few batches. It waits only if other processes hold them all."""
    with ExitStack() as locks:
        paths: list[Path] = []
        for path in missing:
            with suppress(Timeout):
                locks.enter_context(FileLock(path.with_suffix(".lock"), timeout=0))
                paths.append(path)
            if sum(len(missing[own]) for own in paths) >= ROWS_PER_SAVE // 2:
                break
        if not paths:
            paths.append(next(iter(missing)))
            locks.enter_context(FileLock(paths[0].with_suffix(".lock")))
        yield paths


def _read(path: Path) -> Stored:
    """A damaged file counts as empty."""
    with suppress(*DAMAGE), path.open("rb") as file, np.load(file) as stored:
        return dict(zip(map(bytes, stored["keys"]), stored["features"], strict=True))
    return {}


def _write(path: Path, rows: Stored) -> None:
    keys = np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), -1)
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez(file, keys=keys, features=np.stack([*rows.values()]))
