"""A run's record of its images, `images.npz`: what each one is, and what the run did with it."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from edm_train.config.settings import FORMAT_VERSION
from edm_train.data.copies import has_copy
from edm_train.data.partition import Part, Task, groups_of, stacked
from edm_train.data.store import ImageStore
from edm_train.errors import InputError
from edm_train.files import atomic

SEEN = "train", "val", "earlier"


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """Arrays with a row for each image."""

    digest: np.ndarray
    """The first 32 hexadecimal digits of the file's SHA-256."""
    path: np.ndarray
    label: np.ndarray
    """A class name, or "" for none."""
    domain: np.ndarray
    group: np.ndarray
    """Its value in `group_column`, or ""."""
    split: np.ndarray
    """train, val or test; copy, if left out as a copy of a training or validation image or for
    sharing its group; or earlier, if only a run that this one started from has seen it."""
    unit: np.ndarray
    """A number that source images share if they must stay on one side of any split."""
    thumbnail: np.ndarray
    """Blank unless the run has seen the image, and looks for near copies."""

    def __len__(self) -> int:
        return len(self.digest)

    def __repr__(self) -> str:
        counts = zip(*np.unique(self.split, return_counts=True), strict=True)
        return f"Record({', '.join(f'{split}: {count:,}' for split, count in counts)})"

    @classmethod
    def of(cls, store: ImageStore, parts: Sequence[Part], task: Task, units: np.ndarray) -> Self:
        catalog, sizes = store.catalog, [len(part) for part in parts]
        rows, labels = stacked(parts)
        split = np.array([part.split for part in parts], str).repeat(sizes)
        is_kept = np.isin(split, SEEN) & task.near_copies
        return cls(
            digest=hex_digests(store)[rows],
            path=np.array([catalog.names[row] for row in rows], str),
            label=np.array([*task.classes, ""])[labels],
            domain=np.array([part.domain for part in parts], str).repeat(sizes),
            group=groups_of(catalog)[rows],
            split=split,
            unit=units[rows],
            thumbnail=store.thumbnails[rows] * is_kept[:, None, None],
        )

    def __getitem__(self, rows: np.ndarray) -> "Record":
        return Record(**{name: column[rows] for name, column in vars(self).items()})

    def __add__(self, other: "Record") -> "Record":
        columns = zip(vars(self).values(), vars(other).values(), strict=True)
        return Record(*map(np.concatenate, columns))

    def after(self, earlier: "Record") -> "Record":
        """With the images that only an earlier run has seen, since its weights live on."""
        is_here = np.isin(earlier.digest, self.digest[np.isin(self.split, SEEN)])
        gone = earlier[np.isin(earlier.split, SEEN) & ~is_here]
        return self + Record(**vars(gone) | {"split": np.full(len(gone), "earlier")})

    def split_of(self, store: ImageStore, rows: np.ndarray | None = None) -> np.ndarray:
        """What each image of a store, or each of its `rows`, is to the run, wherever it lies now.

        "train" if it was trained on, "val" if it is a validation image, "copy" if it is a copy
        of either or shares its group, and "" if the run has never seen it.
        """
        rows = np.arange(len(store.catalog)) if rows is None else rows
        digests, seen = hex_digests(store)[rows], self[np.isin(self.split, SEEN)]
        found = np.full(len(rows), "", "U5")
        is_new = ~np.isin(digests, self.digest) & ~np.isin(rows, list(store.unreadable))
        is_copy = has_copy(store.thumbnails[rows[is_new]], seen.thumbnail)
        found[is_new] = np.where(is_copy, "copy", "")
        found[np.isin(groups_of(store.catalog)[rows], seen.group[seen.group != ""])] = "copy"
        found[np.isin(digests, self.digest[self.split != "test"])] = "copy"
        # A validation image counts once in a domain, however often it lies there.
        val = np.flatnonzero(np.isin(digests, self.digest[self.split == "val"]))
        places = np.char.add(digests[val], store.catalog.domain[rows[val]].astype(str))
        found[val[np.unique(places, return_index=True)[1]]] = "val"
        found[np.isin(digests, seen.digest[seen.split != "val"])] = "train"
        return found

    def write(self, path: Path, owner: str) -> None:
        with atomic(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, format_version=FORMAT_VERSION, owner=owner, **vars(self))


def read_record(path: Path, owner: str) -> Record | None:
    """None if there is no such file, or if it is another run's."""
    if not path.exists():
        return None
    try:
        with path.open("rb") as file, np.load(file) as stored:
            if stored["owner"] != owner:
                return None
            return Record(**{name: stored[name] for name in Record.__annotations__})
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error


def hex_digests(store: ImageStore) -> np.ndarray:
    width = 2 * store.digests.shape[1]
    return np.frombuffer(store.digests.tobytes().hex().encode(), f"S{width}").astype(str)
