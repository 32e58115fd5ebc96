"""One model's view of the site: the images and the classes that the page may show."""

import re
from collections.abc import Sequence
from functools import cache, partial
from itertools import chain

import numpy as np

from edm_theory.site.sample.estimate import answerable_classes
from edm_theory.site.sheet import as_jpeg, path_of
from edm_train.base.errors import InputError
from edm_train.data.image_table import SOURCE_USES
from edm_train.features.subject import Subject

EXAMPLES = 3
"""How many images of each class the page shows. Set by hand."""


class Site:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.name = subject.pick_target(None)
        self.rows = subject.rows(self.name)
        self.ids: list[str] = subject.require("digest").tolist()
        self.path_of = cache(partial(path_of, subject))
        self.classes = list(answerable_classes(subject))
        self.examples = {name: self._examples(label) for label, name in enumerate(self.classes)}
        may_be_shown = chain(*self.examples.values(), self.rows.tolist())
        self._row_of = {self.ids[row]: row for row in may_be_shown}

    def row(self, id: str) -> int:
        """Of identical files, any one."""
        if id not in self._row_of:
            raise InputError("That image is not part of this job.")
        return self._row_of[id]

    def jpeg(self, id: str, largest_side: int) -> bytes:
        pictures = self.subject.origin.pictures
        assert pictures is not None
        return as_jpeg(pictures.original(self.row(id)), largest_side)

    def _examples(self, label: int) -> list[int]:
        """Spread evenly over the sources, or else over the images that taught the class."""
        is_of_class = self.subject.label == label
        rows = np.flatnonzero(is_of_class & self.subject.has_use(*SOURCE_USES))
        if not len(rows):
            rows = np.flatnonzero(is_of_class & self.subject.has_use("taught"))
        stride = max(len(rows) // EXAMPLES, 1)
        return rows[::stride][:EXAMPLES].tolist()


def in_reading_order(classes: Sequence[str], added: Sequence[str]) -> list[str]:
    """2 comes before 10. Added classes come last, so that the others keep their keys."""

    def padded(name: str) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(20), name.casefold())

    first = sorted((name for name in classes if name not in added), key=padded)
    return [*first, *(name for name in added if name in classes)]
