"""The image files behind a subject's rows."""

import os
from pathlib import Path
from typing import NamedTuple

from edm_train.data.store import ImageStore
from edm_train.features.errors import UnavailableError
from edm_train.features.extractor import Extractor
from edm_train.features.subject import Subject


class ImageFile(NamedTuple):
    store: ImageStore
    row: int
    """In the store's catalog."""

    @property
    def digest(self) -> bytes:
        return self.store.digests[self.row].tobytes()

    @property
    def path(self) -> str:
        """Absolute for a file on disk, and otherwise its name in the archive or table."""
        catalog = self.store.catalog
        name, location = catalog.names[self.row], Path(catalog.location)
        places = (folder / name for folder in (location, location.parent, Path()))
        return next(map(os.path.abspath, filter(os.path.isfile, places)), name)


def has_files(subject: Subject) -> bool:
    return isinstance(subject, Extractor) and bool(subject.pieces)


def image_files(subject: Subject) -> list[ImageFile]:
    """One for each row."""
    if not isinstance(subject, Extractor) or not subject.pieces:
        raise UnavailableError(
            f"{subject.name} names no image files. Give --ckpt, or put the labels that you have "
            "in its 'label' array, with −1 for the other images."
        )
    return [ImageFile(store, row) for store, part in subject.pieces for row in part.rows.tolist()]
