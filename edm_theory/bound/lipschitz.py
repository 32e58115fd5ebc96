"""How fast a model's error, loss and logits can change. Every norm is Euclidean.

A head's weight is classes × d, or members × classes × d for an ensemble whose features lie side by
side and whose probabilities are the members' mean.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist

from edm_theory.common.parts import attempt
from edm_theory.forecast.rehearsals import rehearse
from edm_train.base.console import track
from edm_train.base.display import Result
from edm_train.base.errors import InputError, UnavailableError
from edm_train.base.randomness import stream
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject

if TYPE_CHECKING:
    from edm_train.run.model import Model

JACOBIAN_IMAGES, ALL_JACOBIAN_IMAGES, JACOBIAN_BATCH = 32, 320, 16
MOST_DOMAINS = 8
NEEDS_NETWORK = "This needs the network itself, as from `ckpt`, not only arrays."
QUANTITIES = {
    "measured": ("Error in the energy distance (measured L)", "estimate"),
    "head_spectral_norm": ("Head: spectral norm", "exact"),
    "head_row_distance": ("Head: largest distance between class rows", "exact"),
    "loss_in_features": ("Loss in the features (Theorem 1's L)", "upper bound"),
    "loss_in_weights": ("Loss in the head's weights (G)", "upper bound on the sample"),
    "loss_in_style": ("Mean loss in the style, over EDM's styles", "lower bound"),
    "network_log10": ("Logits in the pixels: log10 of the layer product", "upper bound"),
    "jacobian": ("Logits in the pixels: Jacobian", "lower bound"),
}


@dataclass(frozen=True)
class Jacobian:
    """Norms of the logits' Jacobian in the normalised pixels, on a sample of one domain."""

    largest: float
    median: float
    images: int


@dataclass(frozen=True, kw_only=True, repr=False)
class Lipschitz(Result):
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
    jacobian: dict[str, Jacobian] | None
    loss_in_style: float | None
    left_out: dict[str, str]
    """Why each value that is missing could not be computed."""
    kinds: dict[str, str] = field(default_factory=lambda: {k: v[1] for k, v in QUANTITIES.items()})

    def __str__(self) -> str:
        worst = (
            "At worst, moving an image's features by one unit changes the probability of its class "
            f"by {self.loss_in_features:.3g} (an upper bound)."
        )
        if self.measured is None:
            return worst
        return (
            f"On a source that the head has not seen, each unit of energy distance costs "
            f"{100 * self.measured:.2g} points of accuracy: the measured L is {self.measured:.2g} "
            f"(an estimate).\n{worst}"
        )

    def table(self) -> pd.DataFrame:
        rows = [
            (name, value, kind)
            for key, (name, kind) in QUANTITIES.items()
            if isinstance(value := getattr(self, key), float)
        ]
        frame = pd.DataFrame(rows, columns=["Quantity", "Value", "Kind"])
        notes = [f"Left out: {QUANTITIES[key][0]}. {why}" for key, why in self.left_out.items()]
        frame.attrs = {"formats": {"Value": "{:.4g}"}, "notes": notes}
        return frame

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {"Lipschitz constants, for the loss 1 − p(true class)": self.table()}
        if self.jacobian:
            rows = [(name, j.largest, j.median, j.images) for name, j in self.jacobian.items()]
            frame = pd.DataFrame(rows, columns=["Steepest domains", "Largest", "Median", "Images"])
            title = "Logits in the pixels: norms of the Jacobian, each a lower bound"
            tables[title] = frame.nlargest(MOST_DOMAINS, "Largest")
        return tables


def lipschitz(
    subject: Model | Subject,
    *,
    target: str | Path | None = None,
    images: int | None = None,
    seed: int | None = None,
) -> Lipschitz:
    """The measured L, exact values for the head, and bounds for the rest.

    `images` is how many of each domain the Jacobian is measured at.
    """
    if images is not None and images < 1:
        raise InputError(f"`images` must be at least 1, not {images}.")
    subject, left_out = as_subject(subject, target), dict[str, str]()
    weight, design = subject.linear_head().weight, subject.origin.design.updated(seed=seed)

    def measured() -> float:
        if (slope := rehearse(subject).slope) is None:
            raise UnavailableError("It is measured by leaving a source out, so it needs two.")
        return slope

    def loss_in_style() -> float:
        trials = subject.origin.views.trials("edm", design)
        return steepest_slope(trials.tail_styles, trials.tail_loss)

    return Lipschitz(
        measured=attempt(left_out, "measured", measured),
        head_spectral_norm=float(np.linalg.norm(members(weight), ord=2, axis=(1, 2)).max()),
        head_row_distance=float(row_distances(weight).max()),
        loss_in_features=loss_constant(weight),
        loss_in_weights=weight_constant(subject.require("features")),
        network_log10=attempt(left_out, "network_log10", network_bound, subject),
        jacobian=attempt(left_out, "jacobian", jacobians, subject, images, design.seed),
        loss_in_style=attempt(left_out, "loss_in_style", loss_in_style),
        left_out=left_out,
    )


def members(weight: np.ndarray) -> np.ndarray:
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
    run, rise = pdist(points), pdist(values[:, None])
    return float((rise[run > 0] / run[run > 0]).max(initial=0.0))


def network_bound(subject: Subject) -> float:
    if subject.origin.network is None or subject.origin.pictures is None:
        raise UnavailableError(NEEDS_NETWORK)
    from edm_theory.bound.layers import log10_network_bound

    example = subject.origin.pictures.tensor(np.arange(1))
    return log10_network_bound(subject.origin.network, example, len(subject.classes))


def jacobians(subject: Subject, count: int | None, seed: int) -> dict[str, Jacobian]:
    if (network := subject.origin.network) is None or (images := subject.origin.pictures) is None:
        raise UnavailableError(NEEDS_NETWORK)
    from edm_theory.bound.layers import POWER_ITERATIONS, jacobian_norms

    domains = [name for name in subject.sources + subject.targets if len(subject.held_out(name))]
    # Each image costs some fifteen passes, so many domains and slow models get fewer.
    share = 1 if subject.origin.views.slow else ALL_JACOBIAN_IMAGES // len(domains)
    count = count or min(max(share, 1), JACOBIAN_IMAGES)

    def on(domain: str) -> Jacobian:
        rows = stream(seed, "jacobian", domain).permutation(subject.held_out(domain))[:count]

        def compute() -> np.ndarray:
            batches = np.array_split(rows, -(-len(rows) // JACOBIAN_BATCH))
            return np.concatenate([jacobian_norms(network, images.tensor(at)) for at in batches])

        norms = images.remember(rows, compute, "jacobian", POWER_ITERATIONS)
        return Jacobian(float(norms.max()), float(np.median(norms)), len(rows))

    return {domain: on(domain) for domain in track(domains, "Jacobians", len(domains))}
