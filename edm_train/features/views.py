"""Views: the features of source images that were augmented into synthetic domains.

A subject gets them from `subject.origin.views`, which is one of three kinds:

    live.LiveViews      With the images at hand, as for a run. It makes whatever is asked for.
    stored.StoredViews  A features file's. It has only the draws that were written into the file.
    NoViews             Arrays alone. It has none.

This module has what they share: how much to draw (`Design`), and of which images (`Folds`).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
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
"""Images of one domain. Set by hand."""
FEWEST_PAIRS = 2
"""Images that one synthetic domain alters in a fold. A variance needs two."""
TAIL_STYLES = 36
"""Enough for the tail certificate at δ = 0.05 and ε = 0.1."""
SLOW_SECONDS = 0.02
"""A model whose views each cost more core-seconds draws fewer by default. Set by hand."""
FOLD_STREAM = "fold styles"
"""The random stream that the synthetic domains of `Folds` are drawn from."""
STYLE_SETTINGS = "eta", "alpha_inter", "alpha_extra"
"""EDM's settings, which a `Design` and a run's `Config` both have."""
NEEDS_MODEL = "New synthetic domains need the model and its images. Give `ckpt`."


@dataclass(frozen=True, kw_only=True)
class Design:
    """A sampling plan. Fewer repeats or synthetic domains give a prefix of the same draws."""

    synthetic: int = 16
    repeats: int = 8
    images: int = 48
    """Per domain and fold, where there are enough."""
    seed: int = 0
    eta: float = 0.9
    alpha_inter: float = 0.5
    alpha_extra: float = 0.5
    target: str | None = None
    """The name of the target whose images are read by an augmentation that `reads_target`."""
    fixed: frozenset[str] = frozenset()
    """The fields that were asked for, which a time budget leaves alone."""

    def __post_init__(self) -> None:
        least = {"synthetic": 0, "repeats": 2, "images": FEWEST_PAIRS, "seed": 0}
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
    """Row numbers of held-out source images, in two folds that share no row."""

    sources: np.ndarray
    """N sources × 2 folds × m images."""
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


class Views(ABC):
    """Each kind defines `features`, from which `of_folds` follows.

    `in_domain`, `tensors` and `trials` are optional, since features alone cannot give them.
    Whatever a kind cannot give, it refuses with `UnavailableError`.
    """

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
        curves: list[str] = []
        for name in names:
            for word in name.split(","):
                if word == "all":
                    curves += self.families
                elif word != "control":
                    curves.append(word)
        return list(dict.fromkeys(curves))

    def plan(self, design: Design, curves: int = 1) -> Design:
        """`design`, cut down to what the time budget allows for that many curves."""
        return design

    def paired_plan(self, design: Design, curves: int = 1) -> Design:
        """As `plan`, for an estimate that compares each altered image with its original.

        That needs far fewer images of a domain, so it affords more domains.
        """
        return design

    def cached_only(self) -> AbstractContextManager[None]:
        """Inside it, whatever needs a new pass through the network is unavailable."""
        return nullcontext()

    def folds(self, held_out: Mapping[str, np.ndarray], design: Design, repeat: int) -> Folds:
        """Samples of one size. Like a training batch, a synthetic domain favours no source."""
        rng = stream(design.seed, "folds", repeat)
        by_source = [halve(domain, rows, rng) for domain, rows in held_out.items()]
        size = min(design.images, *(halves.shape[1] for halves in by_source))

        def sample(fold: int) -> np.ndarray:
            equal_shares = [rng.choice(halves[fold], size, replace=False) for halves in by_source]
            return rng.choice(np.concatenate(equal_shares), size, replace=False)

        synthetic = np.array([[sample(0), sample(1)] for _ in range(design.synthetic)], dtype=int)
        sources = np.stack([halves[:, :size] for halves in by_source])
        return Folds(sources, synthetic.reshape(-1, 2, size))

    def of_folds(self, curve: Curve, folds: Folds, design: Design, repeat: int) -> np.ndarray:
        """The features of `folds.synthetic` under a curve: K × 2 × m × d."""
        return self.features(curve, folds.synthetic, FOLD_STREAM, repeat, design=design)

    def in_domain(
        self, curve: Curve, rows: np.ndarray, number: int, design: Design, repeat: int
    ) -> np.ndarray:
        """The features of further rows, in the domain that has this number in `of_folds`."""
        raise UnavailableError(NEEDS_MODEL)

    @abstractmethod
    def features(
        self, curve: Curve, rows: np.ndarray, *position: int | str, design: Design | None = None
    ) -> np.ndarray:
        """A vector for each source row, in a new domain for each entry of `rows`' first axis.

        The domains are drawn from `stream(design.seed, *position)`.
        """

    def tensors(
        self, curve: Curve, rows: np.ndarray, *position: int | str, design: Design | None = None
    ) -> Iterator[Tensor]:
        """The normalised images behind `features`, a block at a time."""
        raise UnavailableError("Synthetic images need the real ones. Give `ckpt`.")

    def trials(self, curve: Curve, design: Design, styles: int = TAIL_STYLES) -> Trials:
        """What the certificates rest on, with `styles` domains for the tail's."""
        raise UnavailableError("Certificates need the model and its images. Give `ckpt`.")

    def style_generator(self, curve: Curve, design: Design) -> StyleGenerator | None:
        """The trainer's own sampler, or None for a curve that has no form in style space."""
        if curve in get_args(Mode):
            settings = design.eta, design.alpha_inter, design.alpha_extra
            return StyleSampler(cast(Mode, curve), *settings).draw
        if isinstance(curve, str) and curve not in self.curves:
            raise UnavailableError(f"The curve '{curve}' needs the images. Give `ckpt`.")
        return None if isinstance(curve, str) else curve


class NoViews(Views):
    """It can still draw folds of real images, and styles, since neither needs a model."""

    def features(
        self, curve: Curve, rows: np.ndarray, *position: int | str, design: Design | None = None
    ) -> np.ndarray:
        raise UnavailableError(NEEDS_MODEL)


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
