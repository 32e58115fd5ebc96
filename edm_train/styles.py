"""Drawing a synthetic domain's style from the sources' styles (Eqs. 3 and 6–8).

A drawn style has mean Σ m_n μ_n and variance Σ v_n σ_n². The weights m and v do not depend on
the data, so they are drawn on the host and nothing is read back from the device.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.special import betainc, betaincinv

from edm_train.base.errors import InputError, unknown

Mode = Literal["edm", "inter", "edm-wide", "jitter"]

# Chosen after seeing PACS's styles, and frozen so that they cannot be tuned to a target.
WIDE_MEAN_ETA = 0.5
WIDE_STD_ETA = 0.9

JITTER_REFERENCE_DRAWS = 2048
"""How many of EDM's draws `jitter` takes its mean and spread from. Set by hand."""
CONTRAST_DRAWS = 64
"""How many draws `contrast_kept` averages. Set by hand."""
SMALLEST_VARIANCE = 1e-8
"""Restyling divides by the deviation, which a constant channel would make zero."""
SMALLEST_INVERTIBLE_TAIL = 1e-200
"""A thinner tail of the Beta law is near underflow, so it is sampled by rejection instead."""


@dataclass(frozen=True)
class Style:
    """Per-channel means and standard deviations: shape (C,) for a domain, (N, C) for several."""

    mean: np.ndarray
    std: np.ndarray


StyleGenerator = Callable[[Style, np.random.Generator], Style]
"""Draws one style of shape (C,) from the sources' styles of shape (N, C)."""


def pooled_style(images: np.ndarray) -> np.ndarray:
    """A domain's style from its images' own, each a row of C means and then C deviations."""
    means, deviations = np.split(np.asarray(images, dtype=np.float64), 2, axis=1)
    variance = np.square(deviations).mean(axis=0) + means.var(axis=0)
    return np.concatenate([means.mean(axis=0), np.sqrt(variance.clip(min=SMALLEST_VARIANCE))])


def draw_styles(
    generator: StyleGenerator, sources: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """`count` × 2C styles, from the sources' N × 2C."""
    given = Style(*np.split(sources.copy(), 2, axis=1))
    styles = np.empty((count, sources.shape[1]))
    for row in styles:
        style = generator(given, rng)
        if not np.shape(style.mean) == np.shape(style.std) == given.mean.shape[1:]:
            raise InputError(
                f"A style generator must return {given.mean.shape[1]} means and deviations, "
                f"not shapes {np.shape(style.mean)} and {np.shape(style.std)}."
            )
        row[:] = *style.mean, *style.std
    if not np.isfinite(styles).all() or (styles[:, given.mean.shape[1] :] < 0).any():
        raise InputError("A style generator returned NaN, infinity or a negative deviation.")
    return styles


@dataclass(frozen=True)
class StyleSampler:
    """Draws styles for the trainer and for `edm_theory` alike. `EDM` explains the fields."""

    mode: Mode = "edm"
    eta: float = 0.9
    alpha_inter: float = 0.5
    alpha_extra: float = 0.5

    def __post_init__(self) -> None:
        if self.mode not in get_args(Mode):
            raise unknown("mode", self.mode, get_args(Mode))
        if not 0 < self.eta < 1:
            raise InputError(f"eta must lie strictly between 0 and 1, not {self.eta}.")
        if not (0 < self.alpha_inter < np.inf and 0 < self.alpha_extra < np.inf):
            raise InputError("alpha_inter and alpha_extra must be positive and finite.")

    def draw(self, sources: Style, rng: np.random.Generator) -> Style:
        """One style of shape (C,), from source styles of shape (N, C)."""
        require_two_domains(len(sources.mean))
        means, stds = np.asarray(sources.mean, float), np.asarray(sources.std, float)
        if self.mode != "jitter":
            m, v = self.weights(len(means), rng)
            return Style(m @ means, np.sqrt(v @ stds**2))
        m, v = reference_weights(self, len(means))
        of_edm = np.stack([m @ means, np.log(v @ stds**2) / 2])
        noise = rng.standard_normal((2, means.shape[1]))
        mean, log_std = of_edm.mean(axis=1) + of_edm.std(axis=1, ddof=1) * noise
        return Style(mean, np.exp(log_std))

    def weights(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """One draw of the rows m and v for `count` sources: shape (2, count)."""
        if self.mode == "edm-wide":
            mean_weights, _ = self._two_stage_weights(count, WIDE_MEAN_ETA, rng)
            _, variance_weights = self._two_stage_weights(count, WIDE_STD_ETA, rng)
            return np.stack([mean_weights, variance_weights])
        return self._two_stage_weights(count, None if self.mode == "inter" else self.eta, rng)

    def contrast_kept(self, count: int) -> float:
        """A drawn style's mean deviation, as a share of that of `count` like sources.

        Eq. 8 squares the mixing weights, so this falls as about 1/√count.
        """
        rng = np.random.default_rng(0)
        variances = [self.weights(count, rng)[1].sum() for _ in range(CONTRAST_DRAWS)]
        return float(np.sqrt(variances).mean())

    def _two_stage_weights(
        self, count: int, eta: float | None, rng: np.random.Generator
    ) -> np.ndarray:
        supported = np.eye(count)
        if eta is not None:
            supported = extrapolation_weights(count, self.alpha_extra, eta, rng)
        mix = rng.dirichlet(np.full(count, self.alpha_inter))
        return np.stack([mix @ supported, mix**2 @ supported**2])


def require_two_domains(count: int) -> None:
    if count < 2:
        raise InputError(
            f"EDM needs at least two source domains to mix, but has {count}. "
            "Add a source, or train with `augment='double'`."
        )


def extrapolation_weights(
    count: int, alpha: float, eta: float, rng: np.random.Generator
) -> np.ndarray:
    """Row n holds supported domain n's weights: 1/λ_n on source n, −λ_i/λ_n on the rest (Eq. 7)."""
    shares = dominant_dirichlet(count, alpha, eta, rng)
    dominant = shares.diagonal()
    weights = -shares / dominant[:, None]
    np.fill_diagonal(weights, 1 / dominant)
    return weights


def dominant_dirichlet(
    count: int, alpha: float, eta: float, rng: np.random.Generator
) -> np.ndarray:
    """Row n is an independent Dirichlet(α) draw, conditioned on its n-th component exceeding η.

    The paper redraws until that holds, which takes millions of tries at 16 domains. Exactly the
    same law: 1 − λ_n is a truncated Beta, and the others share it by a smaller Dirichlet.
    """
    rest = _truncated_beta((count - 1) * alpha, alpha, 1 - eta, count, rng)
    others = rng.dirichlet(np.full(count - 1, alpha), size=count)
    shares = np.diag(1 - rest)
    shares[~np.eye(count, dtype=bool)] = (rest[:, None] * others).ravel()
    return shares


def _truncated_beta(
    a: float, b: float, limit: float, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Beta(a, b) conditioned on lying below `limit`."""
    tail = betainc(a, b, limit)
    if tail > SMALLEST_INVERTIBLE_TAIL:
        return betaincinv(a, b, rng.random(size) * tail)
    # So thin a tail crowds against the limit, where a power law bounds the density tightly.
    # For b > 1, `tilt` makes that bound tangent there, which keeps acceptance high.
    tilt = max(b - 1, 0) * limit / (1 - limit)
    accepted = np.empty(0)
    while len(accepted) < size:
        t = limit * (1 - rng.random(size)) ** (1 / (a - tilt))
        log_acceptance = (b - 1) * np.log((1 - t) / (1 - limit)) + tilt * np.log(t / limit)
        accepted = np.append(accepted, t[rng.random(size) < np.exp(log_acceptance)])
    return accepted[:size]


@functools.lru_cache(maxsize=8)
def reference_weights(sampler: StyleSampler, count: int) -> np.ndarray:
    """A fixed bank of EDM's draws, whose mean and spread `jitter` copies: (2, draws, count)."""
    rng = np.random.default_rng(0)
    return np.stack([sampler.weights(count, rng) for _ in range(JITTER_REFERENCE_DRAWS)], axis=1)
