"""What a data set holds, whatever its layout on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from edm_train.data.benchmarks import with_domains
from edm_train.data.spelling import plain
from edm_train.errors import InputError, unknown

UNLABELLED = -1


class ImageFiles(Protocol):
    """The encoded images of a catalog, by row. Safe to use from several threads."""

    def read(self, row: int) -> bytes:
        """The encoded file. Raises OSError if it cannot be read."""

    def stamp(self) -> str:
        """A digest that changes whenever a file or the row order does, without reading images."""


@dataclass(frozen=True, eq=False)
class Catalog:
    """One row per image, sorted by domain, class and file name in every layout."""

    location: str
    """An absolute path or a built-in name, from which `open_catalog` finds this data again."""
    layout: str
    """The layout that was detected, in words."""
    classes: tuple[str, ...]
    """Every class of any domain, sorted by name."""
    domains: tuple[str, ...]
    names: Sequence[str]
    """Per row: the image's name, for messages."""
    domain: np.ndarray
    """Per row: an index into `domains`."""
    label: np.ndarray
    """Per row: an index into `classes`, or UNLABELLED."""
    files: ImageFiles
    split: np.ndarray | None = None
    """Per row: "train", "val", "test" or "", where the data brings its own split."""
    split_is_binding: bool = False
    """True for a manifest's column. A benchmark's lists apply only when asked for."""
    benchmark: str | None = None
    """A key of BENCHMARKS, when domains and classes are that benchmark's."""
    problems: tuple[str, ...] = ()
    """What looked wrong while listing, but does not prevent training."""
    scope: tuple[str, ...] = ()
    """What was added to or sampled from the data at `location`, so that caches keep them apart."""

    def __len__(self) -> int:
        return len(self.domain)

    def counts(self) -> dict[str, int]:
        """Images per domain."""
        counts = np.bincount(self.domain, minlength=len(self.domains))
        return dict(zip(self.domains, counts.tolist(), strict=True))

    def has_domain(self, name: str) -> bool:
        try:
            self.find_domain(name)
        except InputError:
            return False
        return True

    def find_domain(self, name: str) -> int:
        """The index of a domain, in any spelling. A benchmark's also go by their initials."""
        if name in self.domains:
            return self.domains.index(name)
        benchmark = with_domains(self.domains)
        matches = [
            index
            for index, domain in enumerate(self.domains)
            if plain(name) == plain(domain)
            or (benchmark is not None and benchmark.is_spelling(name, domain))
        ]
        if len(matches) != 1:
            raise unknown("domain", name, self.domains)
        return matches[0]
