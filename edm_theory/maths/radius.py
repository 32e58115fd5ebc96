"""The distance from a target to the span of N domains, on bare arrays.

A minimum over more candidates always falls, so wherever domains are samples, one fold chooses the
weights and a disjoint fold measures the distance.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import linprog, nnls
from scipy.special import stdtrit

from edm_theory.maths.checks import check_varies
from edm_theory.maths.intervals import Interval
from edm_theory.maths.transport import euclidean_cost, solve, w1
from edm_train.base.errors import RunError

Definition = Literal["hull", "nearest", "mean", "sampling"]

GAP = 0.002
ROUNDING = 1e-7
MAX_SOLVES = 1_000
BLOCK_ROWS = 256
RIDGE = 0.5
"""Times the target's spread, over a sample's size, which is how noisy that sample is."""
RESAMPLES = 1_000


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
                    "transport solves. Lower `max_synthetic`."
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
        self.domains = domains
        count, _, size, width = domains.shape
        self.cost_a, self.cost_b = (
            euclidean_cost(target[fold], domains[:, fold].reshape(-1, width)).reshape(
                -1, count, size
            )
            for fold in (0, 1)
        )
        self.gap = 0.0

    def to_each(self, fold: int = 1) -> np.ndarray:
        cost = self.cost_b if fold else self.cost_a
        return np.array([solve(cost[:, n]).cost for n in range(cost.shape[1])])

    def along(self, counts: list[int], definition: Definition) -> tuple[list[float], np.ndarray]:
        """r on fold B for each count, and the weights that fold A chose at the last."""
        if definition == "hull":
            hulls = mixture_hulls(self.cost_a, counts)
            self.gap = max(hull.gap for hull in hulls)
            choices = [hull.weights for hull in hulls]
            return [to_mixture(self.cost_b[:, : len(w)], w)[0] for w in choices], choices[-1]
        if definition == "nearest":
            on_a = self.to_each(fold=0)
            choices = [np.eye(n)[on_a[:n].argmin()] for n in counts]
        else:
            choices = [np.full(n, 1 / n) for n in counts]
        on_b = self.to_each()
        return [float(w @ on_b[: len(w)]) for w in choices], choices[-1]

    def between_folds(self, weights: np.ndarray, definition: Definition) -> float:
        """W1(S_A, S_B) for the chosen mixture S; for `mean`, averaged over the domains."""
        if definition == "mean":
            return float(np.mean([w1(*folds) for folds in self.domains]))
        used = self.domains[weights > 0]
        mass = np.repeat(weights[weights > 0], used.shape[2])
        first, second = used.swapaxes(0, 1).reshape(2, len(mass), -1)
        return solve(euclidean_cost(first, second), mass, mass).cost


class Fold:
    """The energy distance within one fold, from a target to any mixture of domains.

    `samples` are the target's and then each domain's, of any sizes, and `images` says which image
    each of their points shows. Pairs that show one image are left out, so the estimate is unbiased.
    `bias` is by how much the sampling inflates the mean distance between each two samples.
    """

    def __init__(
        self, samples: Sequence[np.ndarray], images: np.ndarray, bias: np.ndarray | float = 0.0
    ) -> None:
        self.images, self.sizes = images, np.array([len(sample) for sample in samples])
        self.starts = self.sizes.cumsum() - self.sizes
        # Far from the origin, the squares below would cancel.
        points = (np.concatenate(samples) - samples[0].mean(axis=0, dtype=float)).astype(np.float32)
        squares, blocks = np.einsum("ij,ij->i", points, points), []
        for start in range(0, len(points), BLOCK_ROWS):
            own = slice(start, start + BLOCK_ROWS)
            distances = (squares[own, None] + squares - 2 * (points[own] @ points.T)).clip(min=0)
            differ = (images[own, None] != images).astype(np.float32)
            pair = np.sqrt(distances) * differ, differ
            blocks.append(np.divide(*(np.add.reduceat(x, self.starts, axis=1) for x in pair)))
        self.to_samples = np.concatenate(blocks, dtype=float)
        """Each point's mean distance to each sample."""
        means = self.by_sample(self.to_samples)
        self.between = (means + means.T) / 2 - bias

    def by_sample(self, values: np.ndarray) -> np.ndarray:
        return (np.add.reduceat(values, self.starts).T / self.sizes).T

    def choose(self, count: int, definition: Definition) -> np.ndarray:
        """Weights on the first `count` domains: a row for each mixture that r averages over."""
        to, among = self.between[0, 1 : count + 1], self.between[1 : count + 1, 1 : count + 1]
        form = to[:, None] + to - among - self.between[0, 0]  # The distance is wᵀ·form·w.
        if definition != "hull":
            return np.eye(count)[[form.diagonal().argmin()] if definition == "nearest" else ...]
        # Without a ridge, weight would go to small samples that resemble the target by chance.
        form += np.diag(RIDGE * self.between[0, 0] / self.sizes[1 : count + 1])
        # The true form is PPᵀ, so negative eigenvalues are noise, and w is that of P's hull.
        values, vectors = np.linalg.eigh(form)
        points = vectors * np.sqrt(values.clip(min=0) / (np.abs(values).max() or 1))
        return convex_hull(np.zeros(count), points).weights[None]

    def measure(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """r at those weights, and by how much each point moves it: its jackknife influence."""
        signed = np.zeros((len(weights), len(self.sizes)))
        signed[:, 0], signed[:, 1 : weights.shape[1] + 1] = -1, weights
        form = -signed.T @ signed / len(signed)
        pull = np.einsum("ij,ij->i", self.to_samples, form.repeat(self.sizes, axis=0))
        centred = pull - self.by_sample(pull).repeat(self.sizes)
        return float((form * self.between).sum()), 2 * centred / (self.sizes - 1).repeat(self.sizes)


@dataclass(frozen=True)
class Estimate:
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
        cls, repeats: Iterable[Sequence[Fold]], counts: Sequence[int], definition: Definition
    ) -> "Estimate":
        """Each fold of a repeat's two chooses for the other."""
        r, influence, images = [], [], []
        for first, second in repeats:
            for chooser, fold in (first, second), (second, first):
                found = [fold.measure(chooser.choose(count, definition)) for count in counts]
                r.append([value for value, _ in found])
                influence.append(np.column_stack([each for _, each in found]))
                images.append(fold.images)
        shown, place = np.unique(np.concatenate(images), return_inverse=True)
        np.add.at(totals := np.zeros((len(shown), len(counts))), place, np.concatenate(influence))
        return cls(np.reshape(r, (-1, 2, len(counts))).mean(axis=1), totals / len(r))

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Paired, so both must rest on the same images."""
        return Estimate(self.r - other.r, self.influence - other.influence)

    def fall(self) -> "Estimate":
        """From the first N to each."""
        return Estimate(self.r[:, :1], self.influence[:, :1]) - self

    def interval(self, index: int = -1, among: int = 1) -> Interval:
        """At one N. The intervals of `among` estimates hold together with probability 95%."""
        mean, squares = float(self.r[:, index].mean()), self.influence[:, index] ** 2
        # Satterthwaite's degrees of freedom, which are few where a few images decide the result.
        freedom = max(3 * squares.sum() ** 2 / ((squares**2).sum() or 1), 1)
        margin = float(stdtrit(freedom, 1 - 0.025 / among) * np.sqrt(squares.sum()))
        return Interval(mean, mean - margin, mean + margin)


def fit_exponent(n: Sequence[int], r: np.ndarray) -> Interval | None:
    """b in r ∝ N^(−b), from repeats × N, with a bootstrap interval over the repeats.

    One repeat's energy distance can be negative, so the line is fitted to the logarithm of the
    mean, at those N where the mean is clearly above zero.
    """
    means = r[np.random.default_rng(0).integers(len(r), size=(RESAMPLES, len(r)))].mean(axis=1)
    if (clear := means.min(axis=0) > 0).sum() < 2:
        return None
    curves = np.vstack([r.mean(axis=0), means])[:, clear]
    own, *resampled = -np.polyfit(np.log(n)[clear], np.log(curves).T, 1)[0]
    return Interval(float(own), *map(float, np.quantile(resampled, (0.025, 0.975))))
