"""What is analysed: one row per real image, whether its arrays are computed or read from a file."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.special import log_softmax, logsumexp
from torch import Tensor

from edm_train.augment import Restyling, SourceImages
from edm_train.augment.registry import ALL
from edm_train.augment.styles import StyleGenerator, pooled_style
from edm_train.config import Config
from edm_train.console import warn
from edm_train.data.spelling import is_pattern, matching, plain, some
from edm_train.errors import InputError, unknown
from edm_train.features.curves import Curve, augmentation_class, families
from edm_train.features.errors import UnavailableError
from edm_train.features.folds import FEWEST_IMAGES, Design, Folds, draw_folds
from edm_train.models.preprocessing import Preprocessing
from edm_train.randomness import stream

Column = Literal["features", "logits", "style"]

TAIL_STYLES = 36
"""Enough for the tail certificate at δ = 0.05 and ε = 0.1."""


@dataclass(frozen=True)
class Head:
    """A linear head: classes × d and classes. An ensemble's has a first axis of members."""

    weight: np.ndarray
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        if self.weight.ndim == 2:
            return features @ self.weight.T + self.bias
        shares = features.reshape(len(features), len(self.weight), -1).swapaxes(0, 1)
        votes = log_softmax(shares @ self.weight.swapaxes(1, 2) + self.bias[:, None], axis=2)
        return logsumexp(votes, axis=0, b=1 / len(votes))


@dataclass(frozen=True)
class Trials:
    """How the model reads held-out source images in synthetic domains."""

    environment_wrong: np.ndarray
    """For every image, or a slow model's sample of them, in a fresh domain of its own."""
    tail_styles: np.ndarray
    """K × 2C, or K × 0 for an augmentation that has no form in style space."""
    tail_wrong: np.ndarray
    """K × m, for one sample of images in every domain."""
    tail_loss: np.ndarray
    """K: that sample's mean of 1 − p(true class)."""


@dataclass(kw_only=True, eq=False)
class Subject(ABC):
    name: str
    domain: np.ndarray
    """Per row: its domain's name."""
    role: np.ndarray
    """Per row: source or target."""
    split: np.ndarray
    """Per row: train, val or test."""
    label: np.ndarray
    """Per row: an index into `classes`, or −1 for no label or a class that the model lacks."""
    classes: tuple[str, ...] = ()
    head: Head | None = None
    open_set: bool = False
    """Whether any target holds classes that the model lacks."""
    open_targets: tuple[str, ...] = ()
    """Those that do, if not all."""
    compared: int = 1
    """How many checkpoints were compared on the held-out images, to select this one."""
    design: Design = field(default_factory=Design)
    """The draws to make unless told otherwise."""
    curves: tuple[str, ...] = ("edm", "inter")
    """The curves to draw unless told otherwise."""
    config: Config = field(default_factory=lambda: Config(data="none"))
    """The settings that augmentations read: the run's, or else the defaults."""
    folder: Path = Path()
    """Where results go by default."""
    caveats: tuple[str, ...] = ()
    """Sentences that go with every result: an unfinished run, a sample, a changed target."""
    _warned: set[str] = field(default_factory=set, repr=False)

    @abstractmethod
    def column(self, name: Column, rows: np.ndarray) -> np.ndarray:
        """One vector for each entry of `rows`, which may have any shape.

        A style is an image's channel means and then deviations, after normalisation.
        """

    @cached_property
    def features(self) -> np.ndarray:
        return self.column("features", np.arange(len(self.domain)))

    @cached_property
    def logits(self) -> np.ndarray:
        return self.column("logits", np.arange(len(self.domain)))

    @abstractmethod
    def restyled_folds(self, curve: Curve, design: Design, repeat: int) -> np.ndarray:
        """The features of `folds(design, repeat).synthetic` once restyled: K × 2 × m × d."""

    @abstractmethod
    def trials(self, curve: Curve, design: Design, styles: int = TAIL_STYLES) -> Trials: ...

    def all_curves(self) -> list[str]:
        return families(len(self.sources))

    def expanded(self, names: Iterable[str]) -> list[str]:
        """The names without repeats, and with `all` spelled out."""
        lists = (self.all_curves() if name == ALL else [name] for name in names)
        return list(dict.fromkeys(name for listed in lists for name in listed))

    def settings(self, design: Design) -> Config:
        """What an augmentation is set up with."""
        own = {name: getattr(design, name) for name in ("eta", "alpha_inter", "alpha_extra")}
        return self.config.model_copy(update=own)

    def style_generator(self, curve: Curve, design: Design) -> StyleGenerator:
        """The trainer's own sampler, for an augmentation that has a form in style space."""

        def no_images(rows: np.ndarray) -> Tensor:
            raise InputError("draw_style is given the sources' styles, and cannot read images.")

        restyling = augmentation_class(curve)
        if not issubclass(restyling, Restyling):
            raise UnavailableError(f"{restyling.name} has no form in style space.")
        rows, preprocessing = [*map(self.rows, self.sources)], Preprocessing(self.config.image_size)
        return restyling(
            self.settings(design), SourceImages(rows, no_images, preprocessing)
        ).draw_style

    def folds(self, design: Design, repeat: int) -> Folds:
        held_out = {source: self.held_out(source) for source in self.sampled_sources}
        folds = draw_folds(held_out, design, stream(design.seed, "folds", repeat))
        self.warn_of_small_sources(folds, design)
        return folds

    @cached_property
    def sampled_sources(self) -> list[str]:
        """The sources with enough held-out images for two folds, unless none has."""
        sources = self.sources
        return [s for s in sources if len(self.held_out(s)) >= 2 * FEWEST_IMAGES] or sources

    def warn_of_small_sources(self, folds: Folds, design: Design) -> None:
        if small := [source for source in self.sources if source not in self.sampled_sources]:
            self.warn_once(
                f"Setting aside {some(small)}: two folds need {2 * FEWEST_IMAGES} images of a "
                "source that were not trained on. The radius is measured from the other sources."
            )
        halves = {source: len(self.held_out(source)) // 2 for source in self.sampled_sources}
        if 2 * (size := folds.sources.shape[2]) < min(design.images, max(halves.values())):
            self.warn_once(
                f"The source {min(halves, key=halves.__getitem__)} is small, so every domain is "
                f"cut to {size} images a fold. To leave it out, name the others with --sources."
            )

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)

    @cached_property
    def _rows(self) -> dict[str, np.ndarray]:
        """Each domain's rows, found once, since there may be hundreds of domains."""
        names, first, place = np.unique(self.domain, return_index=True, return_inverse=True)
        rows = np.split(place.argsort(kind="stable"), np.bincount(place).cumsum()[:-1])
        return {str(names[index]): rows[index] for index in first.argsort()}

    @cached_property
    def _trained_on(self) -> np.ndarray:
        return (self.role == "source") & (self.split == "train")

    @property
    def sources(self) -> list[str]:
        return [name for name, rows in self._rows.items() if self.role[rows[0]] == "source"]

    @property
    def targets(self) -> list[str]:
        return [name for name, rows in self._rows.items() if self.role[rows[0]] == "target"]

    def is_open_set(self, target: str) -> bool:
        return self.open_set and target in (self.open_targets or (target,))

    def pick_target(self, name: str | None) -> str:
        targets = self.targets
        if not targets:
            raise UnavailableError(f"{self.name} has no target domain. Name one with --target.")
        if name is None and len(targets) > 1:
            raise InputError(f"{self.name} has targets {some(targets)}: pick one with --target.")
        if name is not None and name not in targets:
            raise unknown("target", name, targets)
        return name or targets[0]

    def rows(self, domain: str) -> np.ndarray:
        return self._rows.get(domain, np.arange(0)).copy()

    def trained_on(self) -> np.ndarray:
        return self._trained_on.copy()

    def training(self, source: str) -> np.ndarray:
        rows = self.rows(source)
        rows = rows[self._trained_on[rows]]
        if not len(rows):
            raise UnavailableError(
                f"{self.name} has no training images of '{source}'. In a features file, mark "
                "them 'train' in the array 'split'; in Python, pass them as `training`."
            )
        return rows

    def held_out(self, domain: str | None = None) -> np.ndarray:
        """The rows that were not trained on: of one domain, or of all the sources."""
        rows = np.flatnonzero(self.role == "source") if domain is None else self.rows(domain)
        return rows[~self._trained_on[rows]]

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

    def linear_head(self) -> Head:
        if self.head is None:
            raise UnavailableError(
                f"{self.name} has no linear head. In a features file, add the arrays "
                "'head_weight' and 'head_bias'; in Python, pass `head`."
            )
        return self.head

    def style(self, rows: np.ndarray) -> np.ndarray:
        return pooled_style(self.column("style", rows))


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
