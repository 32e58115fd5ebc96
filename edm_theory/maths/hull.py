"""The distance from a target to the span of N domains: min over simplex weights w."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog, nnls

from edm_theory.maths.transport import solve
from edm_train.errors import RunError

GAP = 0.002
MAX_SOLVES = 200


@dataclass(frozen=True)
class Hull:
    distance: float
    weights: np.ndarray
    gap: float = 0.0
    """The true minimum is at least distance · (1 − gap)."""


def convex_hull(target: np.ndarray, points: np.ndarray) -> Hull:
    """min ‖target − Σ w_n points_n‖, for a target of d values and points of N × d.

    With A = (points − target)ᵀ, the u ≥ 0 that minimises ‖Au‖² + (Σu − 1)² is a multiple of the
    best w, so one non-negative least squares solves the quadratic program exactly.
    """
    offsets = (points - target).T
    system = np.vstack([offsets, np.ones(len(points))])
    multiple, _ = nnls(system, np.eye(len(system))[-1], maxiter=100 * len(points))
    weights = multiple / multiple.sum()
    return Hull(float(np.linalg.norm(offsets @ weights)), weights)


def to_mixture(cost: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """W1(target, Σ w_n D_n), and a plane c with W1 ≥ c·w for every w, tight at this one.

    `cost` is t × N × m: from each target point to each of the m points of each domain.
    """
    used = weights > 0
    transport = solve(
        cost[:, used].reshape(len(cost), -1), None, np.repeat(weights[used], cost.shape[2])
    )
    # The c-transform extends the dual solution to the domains that have no weight yet.
    column_potential = (cost - transport.row_potential[:, None, None]).min(axis=0)
    return transport.cost, transport.row_potential.mean() + column_potential.mean(axis=1)


def mixture_hull(cost: np.ndarray, gap: float = GAP, max_solves: int = MAX_SOLVES) -> Hull:
    """min W1(target, Σ w_n D_n) by cutting planes (Kelley 1960), to within a relative `gap`."""
    count = cost.shape[1]
    nearest_domain = cost.min(axis=2).argmin(axis=1)
    weights = np.bincount(nearest_domain, minlength=count) / len(cost)
    scale = cost.mean() or 1.0  # The linear program's tolerances are absolute.
    best, best_weights, planes = np.inf, weights, []
    for _ in range(max_solves):
        distance, plane = to_mixture(cost, weights)
        if distance < best:
            best, best_weights = distance, weights
        planes.append(plane / scale)
        height, lowest = lowest_point(np.array(planes))
        slack = max(best - height * scale, 0.0)
        if slack <= gap * best + 1e-7 * scale:
            return Hull(best, best_weights, min(slack / best, gap) if best else 0.0)
        # Going only halfway damps the method's jumps between corners of the simplex.
        weights = (best_weights + lowest) / 2
    raise RunError(
        f"The search for the nearest mixture did not converge in {max_solves} transport solves. "
        "Use fewer synthetic domains, or --radius nearest."
    )


def lowest_point(planes: np.ndarray) -> tuple[float, np.ndarray]:
    """The least value of max(planes · w) on the simplex, and the w that takes it."""
    cuts, count = planes.shape
    program = linprog(
        c=[0] * count + [1],
        A_ub=np.column_stack([planes, -np.ones(cuts)]),
        b_ub=np.zeros(cuts),
        A_eq=[[1] * count + [0]],
        b_eq=[1],
        bounds=[(0, None)] * count + [(None, None)],
    )
    if not program.success:
        raise RunError(f"The search for the nearest mixture failed: {program.message}")
    return program.fun, program.x[:-1].clip(min=0)
