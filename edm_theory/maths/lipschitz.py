"""Lipschitz constants that need only arrays. Every norm is Euclidean.

A head's weight is classes × d, or members × classes × d for an ensemble whose features lie side by
side and whose probabilities are the members' mean.
"""

import numpy as np
from scipy.spatial.distance import pdist

from edm_theory.maths.checks import check_finite, finite_matrix


def members(weight: np.ndarray) -> np.ndarray:
    check_finite(weight, "the head's weights")
    return np.asarray(weight, dtype=np.float64).reshape(-1, *weight.shape[-2:])


def spectral_norm(weight: np.ndarray) -> float:
    """The exact constant of features → logits (for an ensemble, all the members' logits)."""
    return float(np.linalg.norm(members(weight), ord=2, axis=(1, 2)).max())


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
    run = pdist(finite_matrix(points, "the styles"))
    rise = pdist(finite_matrix(values[:, None], "the losses"))
    return float((rise[run > 0] / run[run > 0]).max(initial=0.0))
