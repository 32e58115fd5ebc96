"""The table of images: a row for each image, and one column that says what a run did with it.

A run stores its table as `images.npz`, and a `Subject` is such a table with features. It needs no
torch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np

from edm_train.base.errors import InputError, UnavailableError, unknown
from edm_train.base.words import some

Use = Literal["train", "val", "taught", "test", "copy", "earlier"]
"""What a run did with an image.

train    A source's image that it trained on.
val      A source's image that it held out, and chose its weights by.
taught   A target's image that was labelled, and that it trained on.
test     A target's image that it has never seen. Only these give a target its score.
copy     Left out, as a copy of an image that it has seen or for sharing that image's group.
earlier  Seen only by a run that this one started from.
"""

SOURCE_USES = "train", "val"
SEEN_USES = "train", "val", "taught", "earlier"
TRAINED_USES = "train", "taught", "earlier"
"""An earlier run's validation images count too, since they helped to choose its weights."""


@dataclass(kw_only=True, eq=False, repr=False)
class ImageTable:
    COLUMNS: ClassVar[tuple[str, ...]] = (
        *("domain", "use", "label", "unknown"),
        *("path", "digest", "group", "cluster", "thumbnail"),
    )

    name: str = "the run"
    """What messages call the table."""
    classes: tuple[str, ...] = ()

    domain: np.ndarray
    use: np.ndarray
    """A `Use`."""
    label: np.ndarray
    """An index into `classes`, or −1 for no label or a class that the model lacks."""
    unknown: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    """True for a class that the model lacks. By default, no row is."""
    path: np.ndarray | None = None
    digest: np.ndarray | None = None
    """The first 32 hexadecimal digits of the file's SHA-256."""
    group: np.ndarray | None = None
    """The image's value in `group_column`, or ""."""
    cluster: np.ndarray | None = None
    """A number that source images share if no split or fold may separate them."""
    thumbnail: np.ndarray | None = None
    """What the image's near copies are known by. It is blank unless the run has seen the image."""

    def __post_init__(self) -> None:
        if not len(self.unknown):
            self.unknown = np.zeros(len(self), bool)

    def __len__(self) -> int:
        return len(self.domain)

    def __repr__(self) -> str:
        counts = zip(*np.unique(self.use, return_counts=True), strict=True)
        return f"ImageTable({', '.join(f'{use}: {count:,}' for use, count in counts)})"

    def require(self, name: str) -> np.ndarray:
        """A column that not every table has."""
        column = getattr(self, name)
        if column is None:
            raise UnavailableError(f"{self.name} has no array '{name}'. Add it.")
        return column

    def columns(self) -> dict[str, Any]:
        """Those that this table has, by name."""
        every = {name: getattr(self, name) for name in self.COLUMNS}
        return {name: column for name, column in every.items() if column is not None}

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, **{name: column[rows] for name, column in self.columns().items()})

    def has_use(self, *uses: str) -> np.ndarray:
        """True for each row whose use is one of these."""
        return np.isin(self.use, uses)

    @cached_property
    def _rows_by_domain(self) -> dict[str, np.ndarray]:
        """Found once, since there may be hundreds of domains."""
        kept = np.flatnonzero(self.has_use(*SOURCE_USES, "test"))
        names, first, numbers = np.unique(self.domain[kept], return_index=True, return_inverse=True)
        sorted_by_domain = kept[numbers.argsort(kind="stable")]
        ends = np.bincount(numbers).cumsum()
        rows = np.split(sorted_by_domain, ends[:-1])
        # The domains keep the order in which the table first has them.
        return {str(names[number]): rows[number] for number in first.argsort()}

    @property
    def sources(self) -> list[str]:
        return [name for name, rows in self._rows_by_domain.items() if self.use[rows[0]] != "test"]

    @property
    def targets(self) -> list[str]:
        return [name for name, rows in self._rows_by_domain.items() if self.use[rows[0]] == "test"]

    def rows(self, domain: str) -> np.ndarray:
        """A source's training and validation rows, or the rows of a target that may be scored."""
        return self._rows_by_domain.get(domain, np.arange(0)).copy()

    def held_out(self, domain: str | None = None) -> np.ndarray:
        """The rows that were not trained on: of one domain, or of all the sources."""
        if domain is None:
            return np.flatnonzero(self.use == "val")
        rows = self.rows(domain)
        return rows[self.use[rows] != "train"]

    def training(self, source: str) -> np.ndarray:
        rows = self.rows(source)
        rows = rows[self.use[rows] == "train"]
        if not len(rows):
            raise UnavailableError(
                f"{self.name} has no training images of '{source}'. In a features file, mark "
                "them 'train' in the array 'split'; in Python, pass training=."
            )
        return rows

    def labelled(self, domain: str) -> np.ndarray:
        """A domain's held-out rows that have a known class."""
        rows = self.held_out(domain)
        return rows[self.label[rows] >= 0]

    def labels(self, rows: np.ndarray) -> np.ndarray:
        """The labels of rows that must all have one."""
        if not rows.size or (self.label[rows] < 0).any():
            raise UnavailableError(
                f"This needs held-out source images, all labelled, which {self.name} lacks. "
                "In a features file they are given by the arrays 'label' and 'split'."
            )
        return self.label[rows]

    def pick_target(self, given: str | None = None) -> str:
        """The target of this name, or else the only one."""
        targets = self.targets
        if not targets and self.has_use("taught", "copy").any():
            raise UnavailableError(
                f"{self.name} was trained on every image of the target, or on copies of them. "
                "Give a folder of other images as `target`."
            )
        if not targets:
            raise UnavailableError(f"{self.name} has no target domain. Name one with `target`.")
        if given is None and len(targets) > 1:
            raise InputError(f"{self.name} has targets {some(targets)}: pick one with `target`.")
        if given is not None and given not in targets:
            raise unknown("target", given, targets)
        return targets[0] if given is None else given

    def class_names(self) -> np.ndarray:
        """The name of each row's class, or "" for none."""
        return np.array([*self.classes, ""])[self.label]

    def is_open_set(self, target: str) -> bool:
        return bool(self.unknown[self.rows(target)].any())


def concatenated(tables: Sequence[ImageTable]) -> ImageTable:
    """One table after another. A class that the first lacks is numbered after its own."""
    classes = tuple(dict.fromkeys(name for table in tables for name in table.classes))
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(table, name) for table in tables])
        for name in ImageTable.COLUMNS
        if all(getattr(table, name) is not None for table in tables)
    }
    names = np.concatenate([table.class_names() for table in tables])
    columns["label"] = class_numbers(names, classes)
    return ImageTable(name=tables[0].name, classes=classes, **columns)


def class_numbers(names: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Each name's place in `classes`, or −1."""
    numbers = {name: number for number, name in enumerate(classes)}
    return np.array([numbers.get(name, -1) for name in names.tolist()], int)
