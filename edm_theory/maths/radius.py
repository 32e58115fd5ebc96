"""The distance from a target to the span of N domains, on bare arrays.

A minimum over more candidates always falls, so wherever domains are samples, one fold chooses the
weights and a disjoint fold measures the distance.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog, nnls

from edm_theory.maths.checks import check_varies
from edm_theory.maths.definition import Definition
from edm_theory.maths.intervals import Interval
from edm_theory.maths.transport import euclidean_cost, solve
from edm_train.base.errors import RunError

GAP = 0.002
"""The search for the nearest mixture stops within this share of the minimum. Set by hand."""
ROUNDING = 1e-7
"""A gap below this share of a typical cost is the linear program's rounding error."""
MAX_SOLVES = 1_000
"""A search that needs more transport solves than this is given up. Set by hand."""
RESAMPLES = 1_000
"""Bootstrap samples for the interval of an exponent."""


def doublings(largest: int) -> list[int]:
    """0, 1, 2, 4, … and `largest` itself."""
    return sorted({0, largest, *(2**power for power in range(largest.bit_length()))})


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


def distance_to_points(target: np.ndarray, points: np.ndarray, definition: Definition) -> float:
    """r where each domain is one point, as in style space."""
    if definition == "hull":
        return convex_hull(target, points).distance
    distances = np.linalg.norm(points - target, axis=1)
    return float(distances.min() if definition == "nearest" else distances.mean())


def distance_to_span(target: np.ndarray, points: np.ndarray) -> float:
    """As `convex_hull`, but the weights may be negative: the distance to the affine span."""
    directions = (points - points[0]).T
    offset = target - points[0]
    coefficients, *_ = np.linalg.lstsq(directions, offset)
    return float(np.linalg.norm(offset - directions @ coefficients))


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
    each search starts with the planes of the earlier ones.
    """
    total = cost.shape[1]
    first = cost[:, : counts[0]]
    scale = first.mean() or 1.0  # The linear program's tolerances are absolute.
    # Start with each domain weighted by the share of target points whose nearest neighbour it has.
    nearest_domain = first.min(axis=2).argmin(axis=1)
    weights = np.bincount(nearest_domain, minlength=total) / len(cost)
    best, plane = to_mixture(cost, weights)
    planes = [plane]
    hulls = []
    for count in counts:
        while True:
            height, lowest = lowest_point(np.array(planes)[:, :count] / scale)
            slack = max(best - height * scale - ROUNDING * scale, 0.0)
            if slack <= GAP * best:
                break
            if len(planes) >= max_solves:
                raise RunError(
                    f"The search for the nearest mixture did not converge in {max_solves} "
                    "transport solves. Lower `max_synthetic`."
                )
            # Going only halfway damps the method's jumps between corners of the simplex.
            trial = (weights + np.pad(lowest, (0, total - count))) / 2
            distance, plane = to_mixture(cost, trial)
            planes.append(plane)
            if distance < best:
                best = distance
                weights = trial
        hulls.append(Hull(best, weights[:count], slack / best if slack else 0.0))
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


@dataclass(frozen=True)
class Repeat:
    """One draw of samples of one size, for W1. An axis of 2 holds the disjoint folds A and B."""

    target: np.ndarray
    """2 × t × d"""
    sources: np.ndarray
    """N × 2 × m × d"""
    synthetic: Mapping[str, np.ndarray]
    """For each curve, K × 2 × m × d"""

    def __post_init__(self) -> None:
        check_varies("features", self.target, self.sources)


class Reach:
    """W1 from a target (2 × t × d) to the first n of some domains (N × 2 × m × d)."""

    def __init__(self, target: np.ndarray, domains: np.ndarray) -> None:
        count, _, size, width = domains.shape
        self.cost_a, self.cost_b = (
            euclidean_cost(target[fold], domains[:, fold].reshape(-1, width)).reshape(
                -1, count, size
            )
            for fold in (0, 1)
        )

    def to_each(self, fold: int = 1) -> np.ndarray:
        """W1 to each domain alone, on fold A (0) or B (1)."""
        cost = self.cost_b if fold else self.cost_a
        return np.array([solve(cost[:, n]).cost for n in range(cost.shape[1])])

    def along(self, counts: list[int], definition: Definition) -> tuple[list[float], np.ndarray]:
        """r on fold B for each count, and the weights that fold A chose at the last."""
        if definition == "hull":
            hulls = mixture_hulls(self.cost_a, counts)
            choices = [hull.weights for hull in hulls]
            return [to_mixture(self.cost_b[:, : len(w)], w)[0] for w in choices], choices[-1]
        if definition == "nearest":
            on_a = self.to_each(fold=0)
            choices = [np.eye(n)[on_a[:n].argmin()] for n in counts]
        else:
            choices = [np.full(n, 1 / n) for n in counts]
        on_b = self.to_each()
        return [float(w @ on_b[: len(w)]) for w in choices], choices[-1]


def fit_exponent(n: Sequence[int], r: np.ndarray) -> Interval | None:
    """b in r ∝ N^(−b), from repeats × N, with a bootstrap interval over the repeats.

    One repeat's energy distance can be negative, so the line is fitted to the logarithm of the
    mean, at those N where the mean is clearly above zero.
    """
    resamples = np.random.default_rng(0).integers(len(r), size=(RESAMPLES, len(r)))
    resampled_means = r[resamples].mean(axis=1)
    is_clear = resampled_means.min(axis=0) > 0
    if is_clear.sum() < 2:
        return None
    curves = np.vstack([r.mean(axis=0), resampled_means])[:, is_clear]
    slopes, _ = np.polyfit(np.log(n)[is_clear], np.log(curves).T, 1)
    exponent, *resampled_exponents = -slopes
    low, high = np.quantile(resampled_exponents, (0.025, 0.975))
    return Interval(float(exponent), float(low), float(high))
