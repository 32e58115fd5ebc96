"""The random draws behind the radius: two disjoint folds, and each domain's sample of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from edm_train.augment.styles import StyleGenerator, StyleSampler
from edm_train.augment.styles import draw_styles as draw_styles
from edm_train.augment.styles import pooled_style as pooled_style
from edm_train.errors import InputError
from edm_train.features.errors import UnavailableError

FEWEST_IMAGES = 4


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

    def __post_init__(self) -> None:
        least = {"synthetic": 0, "repeats": 2, "images": FEWEST_IMAGES, "seed": 0}
        for name, limit in least.items():
            if isinstance(value := getattr(self, name), bool) or not isinstance(value, Integral):
                raise InputError(f"{name} must be an integer, not {value!r}.")
            if int(value) < limit:
                raise InputError(f"{name} must be at least {limit}, not {value}.")
        self.generator("edm")

    def updated(self, **changes: Any) -> Self:
        """A copy with those of `changes` that are not None."""
        return replace(self, **{key: value for key, value in changes.items() if value is not None})

    but = updated  # Its released name.

    def generator(self, mode: Any) -> StyleGenerator:
        """The trainer's own sampler for a value of --augment."""
        return StyleSampler(mode, self.eta, self.alpha_inter, self.alpha_extra).draw


@dataclass(frozen=True)
class Folds:
    """Row numbers of held-out source images. No row is in both folds, the axis of 2."""

    sources: np.ndarray
    """N × 2 × m"""
    synthetic: np.ndarray
    """K × 2 × m: the images that each synthetic domain restyles, the same for every curve."""


def halve(domain: str, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Two disjoint folds, 2 × ⌊n/2⌋, in random order."""
    if len(rows) < 2 * FEWEST_IMAGES:
        raise UnavailableError(
            f"Domain '{domain}' has too few images that were not trained on: {len(rows)}, where "
            f"two folds need {2 * FEWEST_IMAGES}. Add images, or train with more of them held out."
        )
    return rng.choice(rows, (2, len(rows) // 2), replace=False)


def draw_folds(
    held_out: Mapping[str, np.ndarray], design: Design, rng: np.random.Generator
) -> Folds:
    """Samples of one size. Like a training batch, a synthetic domain favours no source."""
    halves = [halve(domain, rows, rng) for domain, rows in held_out.items()]
    size = min(design.images, *(own.shape[1] for own in halves))

    def sample(fold: int) -> np.ndarray:
        pool = np.concatenate([rng.choice(own[fold], size, replace=False) for own in halves])
        return rng.choice(pool, size, replace=False)

    synthetic = np.array([[sample(0), sample(1)] for _ in range(design.synthetic)], dtype=int)
    return Folds(np.stack([own[:, :size] for own in halves]), synthetic.reshape(-1, 2, size))
