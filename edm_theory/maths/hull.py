"""The distance from a target to the span of N domains: min over simplex weights w."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog, nnls

from edm_theory.maths.transport import solve
from edm_train.errors import RunError

GAP = 0.002
ROUNDING = 1e-7
MAX_SOLVES = 1_000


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


def mixture_hulls(
    cost: np.ndarray, counts: Sequence[int], max_solves: int = MAX_SOLVES
) -> list[Hull]:
    """min W1(target, Σ w_n D_n) over the first n domains, for each n of the rising `counts`.

    By cutting planes (Kelley 1960), to within a relative `GAP`. A plane holds for every n, so
    each search starts with all that the earlier ones learnt.
    """
    total, first = cost.shape[1], cost[:, : counts[0]]
    scale = first.mean() or 1.0  # The linear program's tolerances are absolute.
    weights = np.bincount(first.min(axis=2).argmin(axis=1), minlength=total) / len(cost)
    best, plane = to_mixture(cost, weights)
    planes, hulls = [plane], []
    for count in counts:
        while True:
            height, lowest = lowest_point(np.array(planes)[:, :count] / scale)
            slack = max(best - height * scale - ROUNDING * scale, 0.0)
            if slack <= GAP * best:
                break
            if len(planes) >= max_solves:
                raise RunError(
                    f"The search for the nearest mixture did not converge in {max_solves} "
                    "transport solves. Lower --max-synthetic."
                )
            # Going only halfway damps the method's jumps between corners of the simplex.
            trial = (weights + np.pad(lowest, (0, total - count))) / 2
            distance, plane = to_mixture(cost, trial)
            planes.append(plane)
            if distance < best:
                best, weights = distance, trial
        hulls.append(Hull(best, weights[:count], slack and slack / best))
    return hulls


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
