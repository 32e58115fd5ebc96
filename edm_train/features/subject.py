"""What every estimate reads: a table of images with their features. It needs no torch."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from edm_train.base.errors import UnavailableError, unknown
from edm_train.base.precision import Precision
from edm_train.base.words import some
from edm_train.data.image_table import SOURCE_USES, ImageTable
from edm_train.data.spelling import is_pattern, matching, plain
from edm_train.features.origin import Origin
from edm_train.features.views import FEWEST_IN_A_FOLD, Design, Folds, foldable_rows
from edm_train.networks.head import Head
from edm_train.networks.head_problem import HeadProblem, Weighting
from edm_train.styles import pooled_style

log = logging.getLogger(__name__)

Column = Literal["features", "logits", "style", "path", "digest"]
MOST_NAMED = 6
"""More targets than this are too many for the user to pick one by name. Set by hand."""


@dataclass(kw_only=True, eq=False, repr=False)
class Subject(ImageTable):
    COLUMNS: ClassVar[tuple[str, ...]] = (*ImageTable.COLUMNS, "features", "logits")

    features: np.ndarray | None = None
    logits: np.ndarray | None = None
    """By default, the head's."""
    head: Head | None = None
    weighting: Weighting = field(default_factory=Weighting)
    """How the run weighed its images."""
    frozen: bool = False
    """Whether the features come from an encoder that never saw the sources."""
    has_split: bool = True
    """False if a file does not say which rows were trained on, so that all count as held out."""
    compared: int = 1
    """How many checkpoints were compared on the held-out images, to select this one."""
    population: dict[str, int] = field(default_factory=dict)
    """How many images a target has, if its rows are only a sample of them."""
    trained: dict[str, int] = field(default_factory=dict)
    """How many of a source's images were trained on, if its rows are only a sample of those."""
    caveats: tuple[str, ...] = ()
    """Sentences that go with every result: an unfinished run, a sample, a changed target."""
    origin: Origin = field(default_factory=Origin)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.logits is None and self.features is not None and self.head is not None:
            self.logits = self.head.logits(self.features)

    def __repr__(self) -> str:
        domains = f"sources {some(self.sources)}; targets {some(self.targets) or 'none'}"
        return f"Subject of {self.name}: {len(self):,} images; {domains}"

    @property
    def style(self) -> np.ndarray | None:
        """Each image's channel means and then deviations, after normalisation."""
        return self.origin.style

    def require(self, name: str) -> np.ndarray:
        if getattr(self, name) is None and self.features is None and self.origin.pictures:
            raise UnavailableError(
                'Without a model there is only style space. Give `ckpt`, or `space="style"`.'
            )
        if name == "logits" and self.logits is None:
            raise UnavailableError(
                f"{self.name} has no array 'logits'. Add it, or both 'head_weight' and 'head_bias'."
            )
        return super().require(name)

    def features_of(self, rows: np.ndarray) -> np.ndarray:
        if self.features is None and self.origin.passes:
            return self.origin.passes.features(rows)
        return self.require("features")[rows]

    def logits_of(self, rows: np.ndarray) -> np.ndarray:
        if self.logits is None and self.origin.passes:
            return self.linear_head().logits(self.features_of(rows))
        return self.require("logits")[rows]

    def logits_by_precision(self, rows: np.ndarray) -> dict[Precision | None, np.ndarray]:
        """All that `predict` or an exported model may give for these rows, led by `predict`'s.

        The precision of logits that came without a run is unknown.
        """
        passes = self.origin.passes
        if passes and passes.is_rounded:
            return passes.logits_by_precision(rows)
        return {"float32" if passes else None: self.logits_of(rows)}

    def linear_head(self) -> Head:
        return require_head(self.head, self.name)

    def head_problem(
        self, rows: np.ndarray, taught: Mapping[int, int] | None = None
    ) -> HeadProblem:
        """What `fit` would solve on these rows, and on the further `taught` rows and their labels.

        Without features, the logits stand in for them.
        """
        taught = taught or {}
        every = np.append(rows, np.array([*taught], int))
        logits = self.require("logits")
        is_taught = np.append(self.use[rows] == "taught", np.ones(len(taught), bool))
        return HeadProblem(
            features=(logits if self.features is None else self.features)[every],
            labels=np.append(self.label[rows], np.array([*taught.values()], int)),
            domains=self.domain[every],
            is_taught=is_taught,
            classes=logits.shape[1],
            weighting=self.weighting,
            penalty=self.head.penalty if self.head and not is_taught.any() else None,
        )

    def training_size(self, source: str) -> int:
        return self.trained.get(source) or len(self.training(source))

    def domain_style(self, domain: str) -> np.ndarray:
        return pooled_style(self.require("style")[self.rows(domain)])

    @cached_property
    def foldable(self) -> dict[str, np.ndarray]:
        return foldable_rows(self)

    def folds(self, design: Design, repeat: int) -> Folds:
        return self.origin.views.folds(self.foldable, design, repeat)

    def pick_target(self, given: str | Path | None = None) -> str:
        """The name of the target that is given by name or folder, or of the only one."""
        return super().pick_target(None if given is None else self.origin.target_at(given))

    @property
    def has_many_targets(self) -> bool:
        model = self.origin.model
        # The user never chose targets that were held out at random, so even two are many.
        are_random = model is not None and model.config.holdout_domains
        return len(self.targets) > (1 if are_random else MOST_NAMED)

    def by_remoteness(self, column: Column = "features") -> list[str]:
        """The targets, led by the one whose mean is farthest from the sources'."""
        points = self.require(column)
        held_out = self.held_out()
        centre = points[held_out if len(held_out) else self.has_use(*SOURCE_USES)].mean(axis=0)

        def rank(name: str) -> tuple[bool, float]:
            of_target = points[self.rows(name)]
            is_too_small = len(of_target) < 2 * FEWEST_IN_A_FOLD
            return is_too_small, -float(np.linalg.norm(of_target.mean(axis=0) - centre))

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


def require_head(head: Head | None, name: str) -> Head:
    if head is None:
        raise UnavailableError(
            f"{name} has no linear head. In a features file, add the arrays "
            "'head_weight' and 'head_bias'; in Python, pass head=."
        )
    return head


def pick_sources(sources: Sequence[str], wanted: str | Sequence[str] | None) -> list[str]:
    """Those of `sources` that `wanted` names, or else all. A word may be a list with commas."""
    words = [wanted] if isinstance(wanted, str) else wanted or sources
    chosen = set()
    for word in words:
        names = [word] if word in sources else word.split(",")
        for name in names:
            chosen.update(_sources_named(name, sources))
    return [source for source in sources if source in chosen]


def _sources_named(name: str, sources: Sequence[str]) -> list[str]:
    """The one source of this name, in any spelling, or those that it matches as a pattern."""
    if name in sources:
        return [name]
    spelled_alike = [source for source in sources if plain(source) == plain(name)]
    if not spelled_alike and is_pattern(name):
        return matching(name, sources)
    if len(spelled_alike) != 1:
        raise unknown("source", name, sources)
    return spelled_alike
