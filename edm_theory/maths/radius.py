"""The distance from a target to the span of N domains, on bare arrays.

A minimum over more candidates always falls, so wherever domains are samples, one fold chooses the
weights and a disjoint fold measures the distance.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import linprog, nnls
from scipy.special import stdtrit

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
BLOCK_ROWS = 256
"""Pairwise distances are computed for this many rows at a time, to limit memory."""
RIDGE = 0.5
"""A domain's ridge penalty is this times the target's spread over the domain's sample size, since
that ratio says how noisy the sample is. The factor was set by hand."""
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


class EnergyFold:
    """The energy distance within one fold, from a target to any mixture of domains.

    `samples` are the target's and then each domain's, of any sizes, and `images` says which image
    each of their points shows. Pairs that show one image are left out, so the estimate is unbiased.
    `bias` is by how much the sampling inflates the mean distance between each two samples.
    """

    def __init__(
        self, samples: Sequence[np.ndarray], images: np.ndarray, bias: np.ndarray | float = 0.0
    ) -> None:
        self.images = images
        self.sizes = np.array([len(sample) for sample in samples])
        self.starts = self.sizes.cumsum() - self.sizes
        # Centred, since far from the origin the squares below would cancel.
        points = (np.concatenate(samples) - samples[0].mean(axis=0, dtype=float)).astype(np.float32)
        squares = np.einsum("ij,ij->i", points, points)
        blocks = []
        for start in range(0, len(points), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            squared = (squares[block, None] + squares - 2 * (points[block] @ points.T)).clip(min=0)
            is_other_image = (images[block, None] != images).astype(np.float32)
            totals = np.add.reduceat(np.sqrt(squared) * is_other_image, self.starts, axis=1)
            pairs = np.add.reduceat(is_other_image, self.starts, axis=1)
            blocks.append(totals / pairs)
        self.to_samples = np.concatenate(blocks, dtype=float)
        """Each point's mean distance to each sample."""
        means = self.mean_by_sample(self.to_samples)
        self.between = (means + means.T) / 2 - bias
        """The mean distance between each two samples. The target's row and column come first."""

    def mean_by_sample(self, values: np.ndarray) -> np.ndarray:
        """From a row for each point to a row for each sample."""
        return (np.add.reduceat(values, self.starts).T / self.sizes).T

    def choose(self, count: int, definition: Definition) -> np.ndarray:
        """Weights on the first `count` domains: a row for each mixture that r averages over."""
        domains = slice(1, count + 1)
        within_target = self.between[0, 0]
        to_target = self.between[0, domains]
        # The energy distance to the mixture with weights w is the quadratic form wᵀ·form·w.
        form = to_target[:, None] + to_target - self.between[domains, domains] - within_target
        if definition == "nearest":
            return np.eye(count)[[form.diagonal().argmin()]]
        if definition != "hull":
            return np.eye(count)
        # Without a ridge, weight would go to small samples that resemble the target by chance.
        form += np.diag(RIDGE * within_target / self.sizes[domains])
        # The true form is positive semidefinite, so negative eigenvalues are noise. Without them it
        # factors as PPᵀ, and the best w gives the point of P's convex hull nearest to the origin.
        values, vectors = np.linalg.eigh(form)
        points = vectors * np.sqrt(values.clip(min=0) / (np.abs(values).max() or 1))
        return convex_hull(np.zeros(count), points).weights[None]

    def measure(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """r at those weights, and by how much each point moves it: its jackknife influence."""
        # With s = (−1, w), the energy distance is −sᵀ·between·s.
        signed = np.zeros((len(weights), len(self.sizes)))
        signed[:, 0] = -1
        signed[:, 1 : weights.shape[1] + 1] = weights
        form = -signed.T @ signed / len(signed)
        r = float((form * self.between).sum())
        contribution = np.einsum("ij,ij->i", self.to_samples, form.repeat(self.sizes, axis=0))
        centred = contribution - self.mean_by_sample(contribution).repeat(self.sizes)
        return r, 2 * centred / (self.sizes - 1).repeat(self.sizes)


@dataclass(frozen=True)
class EnergyEstimate:
    """An energy radius along N, with what is needed to say how other images would change it.

    Repeats share their images, so the spread between them understates that. Summing each image's
    influence over all its appearances gives a standard error that does not (a sandwich estimate).
    """

    r: np.ndarray
    """Repeats × N"""
    influence: np.ndarray
    """Images × N"""

    @classmethod
    def of(
        cls, repeats: Iterable[Sequence[EnergyFold]], counts: Sequence[int], definition: Definition
    ) -> Self:
        """By cross-fitting: each of a repeat's two folds chooses the weights for the other."""
        r = []
        influences = []
        images = []
        for first, second in repeats:
            for chooser, fold in (first, second), (second, first):
                measured = [fold.measure(chooser.choose(count, definition)) for count in counts]
                r.append([value for value, _ in measured])
                influences.append(np.column_stack([influence for _, influence in measured]))
                images.append(fold.images)
        distinct, image_of_point = np.unique(np.concatenate(images), return_inverse=True)
        by_image = np.zeros((len(distinct), len(counts)))
        np.add.at(by_image, image_of_point, np.concatenate(influences))
        by_repeat = np.reshape(r, (-1, 2, len(counts))).mean(axis=1)
        return cls(by_repeat, by_image / len(r))

    def __sub__(self, other: "EnergyEstimate") -> "EnergyEstimate":
        """Paired, so both must rest on the same images."""
        return EnergyEstimate(self.r - other.r, self.influence - other.influence)

    def fall(self) -> "EnergyEstimate":
        """From the first N to each."""
        return EnergyEstimate(self.r[:, :1], self.influence[:, :1]) - self

    def interval(self, index: int = -1, among: int = 1) -> Interval:
        """At one N. By Bonferroni's correction, `among` such intervals hold together at 95%."""
        mean = float(self.r[:, index].mean())
        squares = self.influence[:, index] ** 2
        # Satterthwaite's degrees of freedom, which are few where a few images decide the result.
        freedom = max(3 * squares.sum() ** 2 / ((squares**2).sum() or 1), 1)
        margin = float(stdtrit(freedom, 1 - 0.025 / among) * np.sqrt(squares.sum()))
        return Interval(mean, mean - margin, mean + margin)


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
