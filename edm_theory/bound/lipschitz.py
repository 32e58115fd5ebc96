"""How fast a model's error, loss and logits can change. Every norm is Euclidean.

A head's weight is classes × d, or members × classes × d for an ensemble whose features lie side by
side and whose probabilities are the members' mean.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import pdist

from edm_theory.bound.options import LipschitzOptions
from edm_theory.common.parts import attempt
from edm_theory.forecast.rehearsals import rehearse
from edm_train.base.console import track
from edm_train.base.errors import UnavailableError
from edm_train.base.randomness import stream
from edm_train.features.subject import Subject
from edm_train.features.views import Design

# A Jacobian's norm costs some fifteen passes through the network. These limits were set by hand.
JACOBIAN_IMAGES = 32
"""The most images of one domain."""
ALL_JACOBIAN_IMAGES = 320
"""The most images of all domains together, although each domain gets at least one."""
JACOBIAN_BATCH = 16
"""Images in one pass."""
NEEDS_NETWORK = "This needs the network itself, as from `ckpt`, not only arrays."


@dataclass(frozen=True)
class Jacobian:
    """Norms of the logits' Jacobian in the normalised pixels, on a sample of one domain."""

    largest: float
    median: float
    images: int


@dataclass(frozen=True, kw_only=True)
class LipschitzConstants:
    """The loss is 1 − p(true class)."""

    measured: float | None
    """The rise in error for each unit of energy distance, when a source is left out."""
    head_spectral_norm: float
    head_row_distance: float
    loss_in_features: float
    """Theorem 1's L, as printed."""
    loss_in_weights: float
    """Theorem 1's G, as proved."""
    network_log10: float | None
    """log10 of an upper bound for the logits in the pixels: the product over the layers."""
    jacobian: dict[str, Jacobian] | None
    loss_in_style: float | None
    """The steepest slope of the mean loss between two of EDM's styles: a lower bound."""
    left_out: dict[str, str]
    """Why each value that is missing could not be computed."""


def lipschitz_constants(subject: Subject, options: LipschitzOptions) -> LipschitzConstants:
    weight = subject.linear_head().weight
    design = subject.origin.design.updated(seed=options.seed)
    left_out: dict[str, str] = {}
    return LipschitzConstants(
        measured=attempt(left_out, "measured", measured_slope, subject),
        head_spectral_norm=float(np.linalg.norm(members(weight), ord=2, axis=(1, 2)).max()),
        head_row_distance=float(row_distances(weight).max()),
        loss_in_features=loss_constant(weight),
        loss_in_weights=weight_constant(subject.require("features")),
        network_log10=attempt(left_out, "network_log10", network_bound, subject),
        jacobian=attempt(left_out, "jacobian", jacobians, subject, options.images, design.seed),
        loss_in_style=attempt(left_out, "loss_in_style", slope_in_style, subject, design),
        left_out=left_out,
    )


def measured_slope(subject: Subject) -> float:
    slope = rehearse(subject).slope
    if slope is None:
        raise UnavailableError("It is measured by leaving a source out, so it needs two.")
    return slope


def slope_in_style(subject: Subject, design: Design) -> float:
    trials = subject.origin.views.trials("edm", design)
    return steepest_slope(trials.tail_styles, trials.tail_loss)


def members(weight: np.ndarray) -> np.ndarray:
    """The weight as members × classes × d. A plain head is one member."""
    return np.asarray(weight, dtype=np.float64).reshape(-1, *weight.shape[-2:])


def row_distances(weight: np.ndarray) -> np.ndarray:
    """For each member, max ‖w_i − w_j‖ over classes: the exact constant of a logit margin."""
    return np.array([pdist(rows).max(initial=0.0) for rows in members(weight)])


def loss_constant(weight: np.ndarray) -> float:
    """An upper bound on the constant of ℓ = 1 − p(true class) in the features.

    ∇ℓ = −p_y Σ_j p_j (w_y − w_j), and p_y(1 − p_y) ≤ 1/4. An ensemble's gradient is its members'
    side by side, divided by their number.
    """
    distances = row_distances(weight)
    return float(np.linalg.norm(distances / 4) / len(distances))


def weight_constant(features: np.ndarray) -> float:
    """G ≤ (√2/4)·max ‖(z, 1)‖: the constant of ℓ in a linear head's weights, on these features."""
    squared_norms = np.einsum("nd,nd->n", features, features, dtype=np.float64)
    return float(np.sqrt(2) / 4 * np.sqrt(squared_norms.max() + 1))


def steepest_slope(points: np.ndarray, values: np.ndarray) -> float:
    """max |f(a) − f(b)| / ‖a − b‖ over pairs of distinct points: a lower bound on f's constant."""
    run = pdist(points)
    rise = pdist(values[:, None])
    are_distinct = run > 0
    return float((rise[are_distinct] / run[are_distinct]).max(initial=0.0))


def network_bound(subject: Subject) -> float:
    if subject.origin.network is None or subject.origin.pictures is None:
        raise UnavailableError(NEEDS_NETWORK)
    from edm_theory.bound.layers import log10_network_bound

    example = subject.origin.pictures.tensor(np.arange(1))
    return log10_network_bound(subject.origin.network, example, len(subject.classes))


def jacobians(subject: Subject, images: int | None, seed: int) -> dict[str, Jacobian]:
    """By domain, each on a sample of `images` of its held-out images."""
    network = subject.origin.network
    pictures = subject.origin.pictures
    if network is None or pictures is None:
        raise UnavailableError(NEEDS_NETWORK)
    from edm_theory.bound.layers import POWER_ITERATIONS, jacobian_norms

    domains = [name for name in subject.sources + subject.targets if len(subject.held_out(name))]
    if images is None:
        share = 1 if subject.origin.views.slow else ALL_JACOBIAN_IMAGES // len(domains)
        images = min(max(share, 1), JACOBIAN_IMAGES)

    def measure(domain: str) -> Jacobian:
        rows = stream(seed, "jacobian", domain).permutation(subject.held_out(domain))[:images]

        def compute() -> np.ndarray:
            batches = np.array_split(rows, math.ceil(len(rows) / JACOBIAN_BATCH))
            return np.concatenate(
                [jacobian_norms(network, pictures.tensor(batch)) for batch in batches]
            )

        norms = pictures.remember(rows, compute, "jacobian", POWER_ITERATIONS)
        return Jacobian(float(norms.max()), float(np.median(norms)), len(rows))

    return {domain: measure(domain) for domain in track(domains, "Jacobians", len(domains))}
