"""An encoder's features, kept on disk for each image and shared by every run and command.

A row is found by a digest of its image, so targets, seeds and copies of the data all reuse it. Rows
are spread over 256 files by that digest's first byte. Each file has its own lock, so processes
that want the same images share the work, and an interruption loses only the rows in hand.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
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
            path = self.folder / f"{byte:02x}.npz"
            if len(absent := take(rows[first_bytes == byte], _read(path))):
                missing[path] = absent
        if not missing:
            return

        count = sum(map(len, missing.values()))
        duration = DurationNote(f"{label} of {count:,} images, once for all runs,", count)
        with progress(label, count) as advance:

            def complete(path: Path, wanted: np.ndarray) -> None:
                stored = _read(path)
                absent = {keys[row].tobytes(): row for row in take(wanted, stored)}
                advance(len(wanted) - len(absent))
                names, unsaved = iter(absent), 0
                for batch in compute(np.array([*absent.values()])) if absent else ():
                    stored |= {next(names): features for features in batch}
                    advance(len(batch))
                    duration.advance(len(batch))
                    if (unsaved := unsaved + len(batch)) >= ROWS_PER_SAVE:
                        _write(path, stored)
                        unsaved = 0
                if unsaved:
                    _write(path, stored)
                take(wanted, stored)

            # First whatever no other process is working on, and then wait for the rest.
            self.folder.mkdir(parents=True, exist_ok=True)
            for timeout in (0, -1):
                for path in list(missing):
                    with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout):
                        complete(path, missing.pop(path))


def _read(path: Path) -> Stored:
    """A damaged file counts as empty."""
    with suppress(*DAMAGE), path.open("rb") as file, np.load(file) as stored:
        return dict(zip(map(bytes, stored["keys"]), stored["features"], strict=True))
    return {}


def _write(path: Path, rows: Stored) -> None:
    keys = np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), -1)
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez(file, keys=keys, features=np.stack([*rows.values()]))
