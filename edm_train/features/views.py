"""Synthetic views of a subject's source images: how many to draw, and of which images.

`Views` is the source that has none. `live.LiveViews` makes them with a model, and
`file.StoredViews` reads them from a features file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, cast, get_args

import numpy as np

from edm_train.base.errors import InputError, UnavailableError
from edm_train.base.randomness import stream
from edm_train.data.image_table import ImageTable
from edm_train.styles import Mode, StyleGenerator, StyleSampler

if TYPE_CHECKING:
    from torch import Tensor

Curve = str | Callable[..., Any]
"""A value of `augment`, an `Augmentation` class, a function `(images[, rng]) -> images` of
B×3×H×W values in [0, 1], or a style generator `(sources: Style, rng) -> Style`."""

FEWEST_IN_A_FOLD = 4
TAIL_STYLES = 36
"""Enough for the tail certificate at δ = 0.05 and ε = 0.1."""
SLOW_SECONDS = 0.02
FOLD_STREAM = "fold styles"


@dataclass(frozen=True, kw_only=True)
class Design:
    """How much to draw. Fewer repeats or synthetic domains give a prefix of the same draws."""

    synthetic: int = 16
    repeats: int = 8
    images: int = 48
    """Per domain and fold, where there are enough."""
    seed: int = 0
    eta: float = 0.9
    alpha_inter: float = 0.5
    alpha_extra: float = 0.5
    target: str | None = None
    """Whose style an augmentation that is not blind aims at."""
    fixed: frozenset[str] = frozenset()
    """The fields that were asked for, which a time budget leaves alone."""

    def __post_init__(self) -> None:
        least = {"synthetic": 0, "repeats": 2, "images": FEWEST_IN_A_FOLD, "seed": 0}
        for name, limit in least.items():
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < limit:
                raise InputError(f"{name} must be an integer of at least {limit}, not {value!r}.")
        StyleSampler("edm", self.eta, self.alpha_inter, self.alpha_extra)  # It checks these.

    def updated(self, **changes: Any) -> Self:
        """A copy with those of `changes` that are not None."""
        given = {name: value for name, value in changes.items() if value is not None}
        return replace(self, **given, fixed=self.fixed | set(given))


@dataclass(frozen=True)
class Folds:
    """Row numbers of held-out source images. No row is in both folds, the axis of 2."""

    sources: np.ndarray
    """N × 2 × m"""
    synthetic: np.ndarray
    """K × 2 × m: the images that each synthetic domain alters, the same for every curve."""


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


class Views:
    """A method that cannot give what is asked raises `UnavailableError`."""

    @property
    def curves(self) -> tuple[str, ...]:
        """The curves to draw unless told otherwise."""
        return "edm", "inter"

    @property
    def families(self) -> tuple[str, ...]:
        """What the curve `all` stands for."""
        return self.curves

    @property
    def seconds(self) -> float:
        """Core-seconds for one new view, reckoned from the network's arithmetic and never timed."""
        return 0.0

    @property
    def slow(self) -> bool:
        return self.seconds > SLOW_SECONDS

    def expanded(self, names: Iterable[str]) -> list[str]:
        """The curves without repeats or the control, and with commas and `all` spelled out."""
        words = (word for name in names for word in name.split(",") if word != "control")
        lists = (self.families if word == "all" else [word] for word in words)
        return list(dict.fromkeys(name for listed in lists for name in listed))

    def plan(self, design: Design, curves: int = 1) -> Design:
        """`design`, cut down to what the time budget allows for that many curves."""
        return design

    def cached_only(self) -> AbstractContextManager[None]:
        """Inside it, whatever needs a new pass through the network is unavailable."""
        return nullcontext()

    def folds(self, held_out: Mapping[str, np.ndarray], design: Design, repeat: int) -> Folds:
        """Samples of one size. Like a training batch, a synthetic domain favours no source."""
        rng = stream(design.seed, "folds", repeat)
        halves = [halve(domain, rows, rng) for domain, rows in held_out.items()]
        size = min(design.images, *(own.shape[1] for own in halves))

        def sample(fold: int) -> np.ndarray:
            pool = np.concatenate([rng.choice(own[fold], size, replace=False) for own in halves])
            return rng.choice(pool, size, replace=False)

        synthetic = np.array([[sample(0), sample(1)] for _ in range(design.synthetic)], dtype=int)
        return Folds(np.stack([own[:, :size] for own in halves]), synthetic.reshape(-1, 2, size))

    def of_folds(self, curve: Curve, folds: Folds, design: Design, repeat: int) -> np.ndarray:
        """The features of `folds.synthetic` under a curve: K × 2 × m × d."""
        return self.features(curve, folds.synthetic, FOLD_STREAM, repeat, design=design)

    def features(
        self, curve: Curve, rows: np.ndarray, *use: int | str, design: Design | None = None
    ) -> np.ndarray:
        """A vector for each source row, in a new domain for each entry of `rows`' first axis.

        `use` names the random stream that the domains are drawn from.
        """
        raise UnavailableError("New synthetic domains need the model and its images. Give `ckpt`.")

    def tensors(
        self, curve: Curve, rows: np.ndarray, *use: int | str, design: Design | None = None
    ) -> Iterator[Tensor]:
        """The normalised images behind `features`, a block at a time."""
        raise UnavailableError("Synthetic images need the real ones. Give `ckpt`.")

    def trials(self, curve: Curve, design: Design, styles: int = TAIL_STYLES) -> Trials:
        raise UnavailableError("Certificates need the model and its images. Give `ckpt`.")

    def style_generator(self, curve: Curve, design: Design) -> StyleGenerator | None:
        """The trainer's own sampler, or None for a curve that has no form in style space."""
        if curve in get_args(Mode):
            settings = design.eta, design.alpha_inter, design.alpha_extra
            return StyleSampler(cast(Mode, curve), *settings).draw
        if isinstance(curve, str) and curve not in self.curves:
            raise UnavailableError(f"The curve '{curve}' needs the images. Give `ckpt`.")
        return None if isinstance(curve, str) else curve


def foldable_rows(table: ImageTable) -> dict[str, np.ndarray]:
    """The held-out rows of the sources with enough for two folds; of all, if none has."""
    every = {source: table.held_out(source) for source in table.sources}
    enough = {name: rows for name, rows in every.items() if len(rows) >= 2 * FEWEST_IN_A_FOLD}
    return enough or every


def halve(domain: str, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Two disjoint folds, 2 × ⌊n/2⌋, in random order."""
    if len(rows) < 2 * FEWEST_IN_A_FOLD:
        raise UnavailableError(
            f"Domain '{domain}' has too few images that were not trained on: {len(rows)}, where "
            f"two folds need {2 * FEWEST_IN_A_FOLD}. "
            "Add images, or train with more of them held out."
        )
    return rng.choice(rows, (2, len(rows) // 2), replace=False)
