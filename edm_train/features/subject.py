"""What every estimate reads: a table with a row for each real image. It needs no torch."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from edm_train.data.spelling import is_pattern, matching, plain, some
from edm_train.errors import InputError, unknown
from edm_train.features.views import FEWEST_IMAGES, Design, Folds, UnavailableError, Views
from edm_train.styles import pooled_style

if TYPE_CHECKING:
    from torch import nn

    from edm_train.config.settings import Precision
    from edm_train.features.live import Images
    from edm_train.features.runs import Passes
    from edm_train.head import Head
    from edm_train.model import Model


log = logging.getLogger(__name__)

Column = Literal["features", "logits", "style", "path", "digest"]
MOST_NAMED = 6


@dataclass(kw_only=True, eq=False, repr=False)
class Subject:
    name: str
    domain: np.ndarray
    role: np.ndarray
    """source; target; taught, for a target's image that was trained on; or seen, for a copy of
    any image that was. The methods below give no taught or seen row."""
    split: np.ndarray
    """train, val or test."""
    label: np.ndarray
    """An index into `classes`, or −1 for no label or a class that the model lacks."""
    unknown: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    """True for a class that the model lacks. By default, no row is."""
    features: np.ndarray | None = None
    logits: np.ndarray | None = None
    """By default, the head's."""
    path: np.ndarray | None = None
    digest: np.ndarray | None = None
    """Of the image's file, in hexadecimal."""
    measure_style: Callable[[], np.ndarray | None] = lambda: None
    """Gives `style`, which takes reading every image, when that is first needed."""

    classes: tuple[str, ...] = ()
    head: Head | None = None
    frozen: bool = False
    """Whether the features come from an encoder that never saw the sources."""
    compared: int = 1
    """How many checkpoints were compared on the held-out images, to select this one."""
    population: dict[str, int] = field(default_factory=dict)
    """How many images a target has, if its rows are only a sample of them."""
    trained: dict[str, int] = field(default_factory=dict)
    """How many of a source's images were trained on, if its rows are only a sample of those."""
    caveats: tuple[str, ...] = ()
    """Sentences that go with every result: an unfinished run, a sample, a changed target."""
    folder: Path = Path()
    """Where results go by default."""
    data: str | None = None
    """Where a run's data is now."""
    locations: dict[str, str] = field(default_factory=dict)
    """How a target was given, if not by its name: as a folder, or in another spelling."""

    views: Views = field(default_factory=Views)
    design: Design = field(default_factory=Design)
    """The draws to make unless told otherwise."""
    images: Images | None = None
    network: nn.Module | None = None
    """From images to logits."""
    model: Model | None = None
    passes: Passes | None = None
    """Runs the model on some rows, for what the arrays do not hold."""

    def __post_init__(self) -> None:
        if not len(self.unknown):
            self.unknown = np.zeros(len(self.domain), bool)
        if self.logits is None and self.features is not None and self.head is not None:
            self.logits = self.head.logits(self.features)

    def __repr__(self) -> str:
        domains = f"sources {some(self.sources)}; targets {some(self.targets) or 'none'}"
        return f"Subject of {self.name}: {len(self.domain):,} images; {domains}"

    @cached_property
    def style(self) -> np.ndarray | None:
        """Each image's channel means and then deviations, after normalisation."""
        return self.measure_style()

    def require(self, name: Column) -> np.ndarray:
        if (array := getattr(self, name)) is not None:
            return array
        if self.features is None and self.images is not None:
            raise UnavailableError(
                'Without a model there is only style space. Give `ckpt`, or `space="style"`.'
            )
        remedy = "Add it, or both 'head_weight' and 'head_bias'" if name == "logits" else "Add it"
        raise UnavailableError(f"{self.name} has no array '{name}'. {remedy}.")

    def features_of(self, rows: np.ndarray) -> np.ndarray:
        if self.features is None and self.passes:
            return self.passes.features(rows)
        return self.require("features")[rows]

    def logits_of(self, rows: np.ndarray) -> np.ndarray:
        if self.logits is None and self.passes:
            return self.linear_head().logits(self.features_of(rows))
        return self.require("logits")[rows]

    def logits_by_precision(self, rows: np.ndarray) -> dict[Precision | None, np.ndarray]:
        """All that `predict` or an exported model may give for these rows, led by `predict`'s.

        The precision of logits that came without a run is unknown.
        """
        if self.passes and self.passes.is_rounded:
            return self.passes.logits_by_precision(rows)
        return {"float32" if self.passes else None: self.logits_of(rows)}

    def linear_head(self) -> Head:
        if self.head is None:
            raise UnavailableError(
                f"{self.name} has no linear head. In a features file, add the arrays "
                "'head_weight' and 'head_bias'; in Python, pass head=."
            )
        return self.head

    @cached_property
    def _rows(self) -> dict[str, np.ndarray]:
        """Each domain's rows, found once, since there may be hundreds of domains."""
        kept = np.flatnonzero(np.isin(self.role, ("source", "target")))
        names, first, place = np.unique(self.domain[kept], return_index=True, return_inverse=True)
        rows = np.split(kept[place.argsort(kind="stable")], np.bincount(place).cumsum()[:-1])
        return {str(names[index]): rows[index] for index in first.argsort()}

    @property
    def sources(self) -> list[str]:
        return [name for name, rows in self._rows.items() if self.role[rows[0]] == "source"]

    @property
    def targets(self) -> list[str]:
        return [name for name, rows in self._rows.items() if self.role[rows[0]] == "target"]

    def rows(self, domain: str) -> np.ndarray:
        return self._rows.get(domain, np.arange(0)).copy()

    def held_out(self, domain: str | None = None) -> np.ndarray:
        """The rows that were not trained on: of one domain, or of all the sources."""
        rows = np.flatnonzero(self.role == "source") if domain is None else self.rows(domain)
        return rows[self.split[rows] != "train"]

    def trained_on(self) -> np.ndarray:
        """True for the sources' training rows."""
        return (self.role == "source") & (self.split == "train")

    def training(self, source: str) -> np.ndarray:
        rows = self.rows(source)
        if not len(rows := rows[self.split[rows] == "train"]):
            raise UnavailableError(
                f"{self.name} has no training images of '{source}'. In a features file, mark "
                "them 'train' in the array 'split'; in Python, pass training=."
            )
        return rows

    def training_size(self, source: str) -> int:
        return self.trained.get(source) or len(self.training(source))

    def labels(self, rows: np.ndarray) -> np.ndarray:
        """The labels of rows that must all have one."""
        if not rows.size or (self.label[rows] < 0).any():
            raise UnavailableError(
                f"This needs held-out source images, all labelled, which {self.name} lacks. "
                "In a features file they are given by the arrays 'label' and 'split'."
            )
        return self.label[rows]

    def labelled(self, domain: str) -> np.ndarray:
        """A domain's held-out rows that have a known class."""
        rows = self.held_out(domain)
        return rows[self.label[rows] >= 0]

    def is_open_set(self, target: str) -> bool:
        return bool(self.unknown[self.rows(target)].any())

    def domain_style(self, domain: str) -> np.ndarray:
        return pooled_style(self.require("style")[self.rows(domain)])

    @cached_property
    def foldable(self) -> dict[str, np.ndarray]:
        """The held-out rows of the sources with enough for two folds; of all, if none has."""
        every = {source: self.held_out(source) for source in self.sources}
        return {
            name: rows for name, rows in every.items() if len(rows) >= 2 * FEWEST_IMAGES
        } or every

    def folds(self, design: Design, repeat: int) -> Folds:
        return self.views.folds(self.foldable, design, repeat)

    def locate(self, target: str) -> str:
        """What another model takes as `target`, to see the same images."""
        return self.locations.get(target, target)

    def pick_target(self, given: str | Path | None = None) -> str:
        """The name of the target that is given by name or folder, or of the only one."""
        if not (targets := self.targets) and np.isin(self.role, ("taught", "seen")).any():
            raise UnavailableError(
                f"{self.name} was trained on every image of the target, or on copies of them. "
                "Give a folder of other images as `target`."
            )
        if not targets:
            raise UnavailableError(f"{self.name} has no target domain. Name one with `target`.")
        if given is None and len(targets) > 1:
            raise InputError(f"{self.name} has targets {some(targets)}: pick one with `target`.")
        if (name := targets[0] if given is None else self._target_named(given)) is None:
            raise unknown("target", str(given), targets)
        return name

    def _target_named(self, given: str | Path) -> str | None:
        matches = (name for name, place in self.locations.items() if Path(place) == Path(given))
        name = next(matches, str(given))
        return name if name in self.targets else None

    @property
    def has_many_targets(self) -> bool:
        is_drawn = self.model is not None and self.model.config.holdout_domains
        return len(self.targets) > (1 if is_drawn else MOST_NAMED)

    def by_remoteness(self, column: Column = "features") -> list[str]:
        """The targets, led by the one whose mean is farthest from the sources'."""
        points, held_out = self.require(column), self.held_out()
        centre = points[held_out if len(held_out) else self.role == "source"].mean(axis=0)

        def rank(name: str) -> tuple[bool, float]:
            own = points[self.rows(name)]
            return len(own) < 2 * FEWEST_IMAGES, -float(np.linalg.norm(own.mean(axis=0) - centre))

        return sorted(self.targets, key=rank)

    def farthest_target(self, given: str | Path | None = None, column: Column = "features") -> str:
        """As `pick_target`, but of too many to name it takes the farthest."""
        if given is None and self.has_many_targets:
            given = self.by_remoteness(column)[0]
            log.info(
                f"Of {len(self.targets):,} targets, this is for {given}, the farthest from the "
                "sources. `target` picks another."
            )
        return self.pick_target(given)


def as_subject(
    model: Subject | Model | str | Path, target: str | Path | None = None, on_demand: bool = False
) -> Subject:
    """The table of a model or run, with `target` if that is given. A subject passes through."""
    where: dict[str, Any] = {}
    if isinstance(model, Subject):
        if target is None or model.model is None or model._target_named(target):
            return model
        model, where = model.model, {"data": model.data, "sources": model.sources}
    from edm_train.features.runs import from_checkpoint

    return from_checkpoint(model, target=target, on_demand=on_demand, **where)


def pick_sources(sources: Sequence[str], wanted: str | Sequence[str] | None) -> list[str]:
    """Those of `sources` that `wanted` names, in any spelling and with or without commas."""
    chosen = set()
    for word in [wanted] if isinstance(wanted, str) else wanted or sources:
        for name in [word] if word in sources else word.split(","):
            matches = [name] if name in sources else [s for s in sources if plain(s) == plain(name)]
            if not matches and is_pattern(name):
                matches = matching(name, sources)
            elif len(matches) != 1:
                raise unknown("source", name, sources)
            chosen.update(matches)
    return [source for source in sources if source in chosen]
