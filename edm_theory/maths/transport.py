"""All calls to POT. Each function returns a checked number or raises.

Left to its defaults POT squares the cost, and answers with a wrong number and at most a warning
when it reaches its iteration cap, meets a NaN or underflows.
"""

import os
import sys
import warnings
from dataclasses import dataclass
from functools import cache
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import xlogy

from edm_train.base.errors import InputError, RunError

SIMPLEX_ITERATIONS = 100_000_000
"""Far above POT's default, since reaching the cap is an error here."""
SINKHORN_ITERATIONS = 20_000
"""Set by hand."""
SINKHORN_MASS_ERROR = 1e-3
"""The share of the mass that a converged Sinkhorn plan may misplace. Set by hand."""
CANCELLATION = 1e-3
"""A distance below this share of a point's norm has lost digits, and is computed again directly."""
COST_RANGE = 1e6
"""Costs far beyond this many times the optimum blunt the simplex's precision, and are capped."""
MOST_MATCHED = 32
"""Samples of one size up to this are matched directly, without POT. Set by hand."""


@dataclass(frozen=True)
class Transport:
    cost: float
    plan: np.ndarray
    """n × m: the mass moved from each row to each column."""
    row_potential: np.ndarray
    """The optimal dual variable of each row."""


@cache
def pot() -> ModuleType:
    """POT, imported on first use and kept from importing torch, since each takes seconds."""
    if "torch" not in sys.modules:
        os.environ.setdefault("POT_BACKEND_DISABLE_PYTORCH", "1")
    import ot

    return ot


def finite_matrix(values: ArrayLike, name: str) -> np.ndarray:
    matrix = np.asarray(values, dtype=np.float64)
    if matrix.ndim != 2 or not matrix.size or not np.isfinite(matrix).all():
        raise InputError(f"{name} must be rows × columns, not empty, and hold no NaN or infinity.")
    return matrix


def point_sets(x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Both sets in float64, about a common origin, so that a large offset costs no precision."""
    first = finite_matrix(x, "A sample")
    second = finite_matrix(y, "A sample")
    if first.shape[1] != second.shape[1]:
        raise InputError(
            f"Cannot compare rows of {first.shape[1]} values with rows of {second.shape[1]}. "
            "Take both samples from the same model."
        )
    origin = first.mean(axis=0)
    return first - origin, second - origin


def euclidean_cost(x: ArrayLike, y: ArrayLike) -> np.ndarray:
    """‖x_i − y_j‖ for x of n × d and y of m × d."""
    first, second = point_sets(x, y)
    cost = pot().dist(first, second, metric="euclidean")
    # POT expands ‖x‖² + ‖y‖² − 2x·y, which cancels for close points far from the origin.
    inexact = cost < CANCELLATION * np.linalg.norm(first, axis=1, keepdims=True)
    for row in np.flatnonzero(inexact.any(axis=1)):
        cost[row, inexact[row]] = cdist(np.asarray(x)[[row]], np.asarray(y)[inexact[row]])[0]
    return cost


def masses(weights: ArrayLike | None, count: int) -> np.ndarray:
    """`count` float64 masses that sum to one: in proportion to `weights`, or equal."""
    mass = np.ones(count) if weights is None else np.asarray(weights, dtype=np.float64)
    if mass.shape != (count,) or not (mass >= 0).all() or not 0 < mass.sum() < np.inf:
        raise InputError(f"Give {count} finite weights, none negative and not all zero.")
    return mass / mass.sum()


def solve(
    cost: ArrayLike,
    row_weights: ArrayLike | None = None,
    column_weights: ArrayLike | None = None,
    max_iterations: int = SIMPLEX_ITERATIONS,
) -> Transport:
    """min ⟨plan, cost⟩ over plans with the given marginals, by the network simplex."""
    matrix = finite_matrix(cost, "The transport cost")
    rows = masses(row_weights, matrix.shape[0])
    columns = masses(column_weights, matrix.shape[1])
    plan, log = pot().emd(rows, columns, matrix, numItermax=max_iterations, log=True)
    if log["warning"] is not None:
        raise RunError(
            f"Exact transport between {len(rows):,} and {len(columns):,} points did not converge "
            f"(POT: {log['warning']}). Use smaller samples."
        )
    # The simplex's tolerance grows with the largest cost. Capping costs that the best plan does
    # not use leaves it the best, and lets it be found to full precision.
    cap = COST_RANGE * log["cost"]
    if 0 < 10 * cap < matrix.max():
        capped = solve(matrix.clip(max=cap), rows, columns, max_iterations)
        if not capped.plan[matrix > cap].any():
            return capped
    return Transport(float(log["cost"]), plan, log["u"])


def w1(x: ArrayLike, y: ArrayLike) -> float:
    """The exact 1-Wasserstein distance between two samples, at Euclidean cost."""
    first, _ = point_sets(x, y)
    if len(first) == len(np.asarray(y)) <= MOST_MATCHED:
        # Between equal samples some best plan is a matching, and POT's overhead would dominate.
        cost = cdist(np.asarray(x), np.asarray(y))
        return float(cost[linear_sum_assignment(cost)].mean())
    return solve(euclidean_cost(x, y)).cost


def sliced_w1(x: ArrayLike, y: ArrayLike, directions: int = 256, seed: int = 0) -> float:
    """The mean W1 of projections on random unit directions (Rabin et al. 2011).

    It is at most W1, and about √(2/πd) of it for a pure shift in d dimensions.
    """
    first, second = point_sets(x, y)
    return float(
        pot().sliced_wasserstein_distance(first, second, n_projections=directions, p=1, seed=seed)
    )


def sinkhorn_divergence(
    x: ArrayLike, y: ArrayLike, epsilon: float, max_iterations: int = SINKHORN_ITERATIONS
) -> float:
    """OT_ε(x, y) − ½OT_ε(x, x) − ½OT_ε(y, y), which tends to W1 as ε → 0 (Feydy et al. 2019).

    OT_ε = min ⟨plan, cost⟩ + ε·KL(plan ‖ independent plan), with ε in the units of the cost.
    On n points a side the result is within ε·ln(n) of W1, and usually below it.
    """
    if not epsilon > 0:
        raise InputError(f"Sinkhorn's epsilon must be positive; got {epsilon}.")

    def entropic(first: ArrayLike, second: ArrayLike) -> float:
        return entropic_cost(euclidean_cost(first, second), epsilon, max_iterations)

    return entropic(x, y) - (entropic(x, x) + entropic(y, y)) / 2


def entropic_cost(cost: np.ndarray, epsilon: float, max_iterations: int) -> float:
    rows = masses(None, cost.shape[0])
    columns = masses(None, cost.shape[1])
    # Shifting a row or a column leaves the plan as it is, and keeps exp(−cost/ε) from vanishing.
    shifted = cost - cost.min(axis=1, keepdims=True)
    shifted -= shifted.min(axis=0)
    tolerance = SINKHORN_MASS_ERROR / np.sqrt(len(columns)) / 2
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The marginals below are the test of success.
        plan = pot().sinkhorn(
            rows, columns, shifted, epsilon, numItermax=max_iterations, stopThr=tolerance
        )
    error = np.abs(plan.sum(axis=1) - rows).sum() + np.abs(plan.sum(axis=0) - columns).sum()
    if not error <= SINKHORN_MASS_ERROR:
        raise RunError(
            f"Sinkhorn did not converge at epsilon {epsilon:.3g}: {error:.2g} of the mass is "
            'misplaced. Use `estimator="exact"`.'
        )
    divergence = xlogy(plan, plan * plan.size).sum()
    return float((plan * cost).sum() + epsilon * divergence)
