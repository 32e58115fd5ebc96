"""The distance from a target to the span of N domains, on bare arrays.

A minimum over more candidates always falls, so wherever domains are samples, one fold chooses the
weights and a disjoint fold measures the distance.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import linprog, nnls
from scipy.special import stdtrit

from edm_theory.maths.checks import check_varies
from edm_theory.maths.definition import Definition
from edm_theory.maths.energy import pairwise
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
CHANGE_RIDGE = 2.0
"""A change's ridge penalty is this times how far it moves an image, over its sample size. The
factor was set by hand on PACS: a smaller one let curves rise, and a larger hid part of a fall."""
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


class EnergyFold:
    """The energy distance within one fold, from a target to any mixture of domains.

    It is the squared distance between mean embeddings φ, with ‖φ(x) − φ(y)‖² = 2‖x − y‖, so it
    needs only the mean distance between each two samples.

    `samples` are the target's and then each domain's, of any sizes, and `images` says which image
    each of their points shows. Pairs that show one image are left out, so the estimate is unbiased.
    `bias` is by how much the sampling inflates the mean distance between each two samples.
    """

    def __init__(
        self, samples: Sequence[np.ndarray], images: np.ndarray, bias: np.ndarray | float = 0.0
    ) -> None:
        self.images = images
        self.sizes = np.array([len(sample) for sample in samples])
        # Far from the origin, the squares within a distance would cancel in single precision.
        self.centre = samples[0].mean(axis=0, dtype=float)
        self.points = (np.concatenate(samples) - self.centre).astype(np.float32)
        blocks = []
        for start in range(0, len(images), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            distances = pairwise(self.points[block], self.points)
            blocks.append(means_over_others(distances, images[block], images, self.sizes))
        self.to_samples = np.concatenate(blocks)
        """Each point's mean distance to each sample."""
        self.bias = np.broadcast_to(bias, (len(samples), len(samples)))
        self.ridge = RIDGE * self.between[0, 0] / self.sizes[1:]
        """Without it, weight would go to small samples that resemble the target by chance."""

    @cached_property
    def between(self) -> np.ndarray:
        """The mean distance between each two samples. The target's row and column come first."""
        means = self.mean_by_sample(self.to_samples)
        return (means + means.T) / 2 - self.bias

    def mean_by_sample(self, values: np.ndarray) -> np.ndarray:
        """From a row for each point to a row for each sample."""
        return (np.add.reduceat(values, self.sizes.cumsum() - self.sizes).T / self.sizes).T

    def terms(self, count: int) -> np.ndarray:
        """Row n writes the embedding of domain n as a sum over the first `count` samples."""
        return np.eye(count)

    def candidates(self, count: int) -> np.ndarray:
        """What the nearest domain is chosen from, as rows of weights."""
        return np.eye(count)

    def choose(self, count: int, definition: Definition) -> np.ndarray:
        """Weights on the first `count` domains."""
        if definition not in ("hull", "nearest"):
            return np.full(count, 1 / count)
        terms = self.terms(count)
        signed = np.vstack([-self.masses(count), np.eye(count)])
        # The energy distance to Σ c_s·sample_s is the quadratic form cᵀ·form·c.
        form = -signed.T @ self.between[: count + 1, : count + 1] @ signed
        if definition == "nearest":
            candidates = self.candidates(count)
            sums = candidates @ terms
            return candidates[((sums @ form) * sums).sum(axis=1).argmin()]
        form += np.diag(self.ridge[:count])
        # The true form is positive semidefinite, so negative eigenvalues are noise. Without them it
        # factors as PPᵀ, and the best w gives the point of P's convex hull nearest to the origin.
        values, vectors = np.linalg.eigh(form)
        points = vectors * np.sqrt(values.clip(min=0) / (np.abs(values).max() or 1))
        return convex_hull(np.zeros(count), terms @ points).weights

    def masses(self, count: int) -> np.ndarray:
        """The total mass of each of the first `count` samples."""
        return np.ones(count)

    def scatter(self, shares: np.ndarray) -> np.ndarray:
        """The covariance of the samples' coefficients, if one domain is drawn at random."""
        return np.diag(shares) - np.outer(shares, shares)

    def measure(self, weights: np.ndarray, definition: Definition) -> tuple[float, np.ndarray]:
        """r at those weights, and by how much each point moves it: its jackknife influence."""
        count = len(weights)
        shares = weights @ self.terms(count)
        # With s = (−1, shares), the energy distance is −sᵀ·between·s.
        signed = np.pad(np.append(-1, shares), (0, len(self.sizes) - count - 1))
        form = -np.outer(signed, signed)
        if definition == "mean":
            form[1 : count + 1, 1 : count + 1] -= self.scatter(shares)
        r = float((form * self.between).sum())
        contribution = np.einsum("ij,ij->i", self.to_samples, form.repeat(self.sizes, axis=0))
        centred = contribution - self.mean_by_sample(contribution).repeat(self.sizes)
        return r, 2 * centred / (self.sizes - 1).repeat(self.sizes)


@dataclass(frozen=True)
class Change:
    """What one synthetic domain does to a few source images."""

    images: np.ndarray
    """Which images they are. Each must be among its fold's."""
    altered: np.ndarray
    """Their features after the change."""


class PairedFold(EnergyFold):
    """A fold of real sources, followed by synthetic domains that are known by their changes.

    A synthetic domain's embedding is that of the pooled sources, from all their images, plus the
    mean of φ(Tx) − φ(x) over a few. Which images those are then hardly matters, and a T that does
    nothing adds nothing. A change takes the place of a sample: its "points" are such differences,
    and its distance from y is ‖Tx − y‖ − ‖x − y‖.

    Pooling alone brings the sources nearer to most targets, and no augmentation gets the credit for
    that. The pool is a candidate for `nearest` from the start, and `mean` adds each change to every
    source in turn.
    """

    def __init__(self, real: EnergyFold, changes: Sequence[Change]) -> None:
        self.sources = len(real.sizes) - 1
        self.images = np.concatenate([real.images, *(change.images for change in changes)])
        self.sizes = np.append(real.sizes, [len(change.images) for change in changes]).astype(int)
        self.bias = np.pad(real.bias, (0, len(changes)))
        self.to_samples = real.to_samples
        self.ridge = real.ridge
        if changes:
            self._add(real, changes)

    def _add(self, real: EnergyFold, changes: Sequence[Change]) -> None:
        images = self.images[len(real.images) :]
        sizes = self.sizes[len(real.sizes) :]
        by_image = real.images.argsort()
        place = by_image[np.searchsorted(real.images, images, sorter=by_image)]
        altered = np.concatenate([change.altered for change in changes]) - real.centre
        altered = altered.astype(np.float32)
        moved = np.linalg.norm(altered - real.points[place], axis=1)

        distinct, original = np.unique(place, return_inverse=True)
        original_to_real = pairwise(real.points[distinct], real.points)[original]
        altered_to_real = pairwise(altered, real.points)
        to_real = altered_to_real - original_to_real
        to_altered = pairwise(altered, altered) - altered_to_real[:, place].T
        to_changes = to_altered - to_real[:, place]
        self.to_samples = np.block(
            [
                [real.to_samples, means_over_others(to_real.T, real.images, images, sizes)],
                [
                    means_over_others(to_real, images, real.images, real.sizes),
                    means_over_others(to_changes, images, images, sizes),
                ],
            ]
        )
        mean_moved = np.add.reduceat(moved, sizes.cumsum() - sizes) / sizes
        self.ridge = np.append(real.ridge, CHANGE_RIDGE * mean_moved / sizes)

    def terms(self, count: int) -> np.ndarray:
        terms = np.eye(count)
        terms[self.sources :, : self.sources] = 1 / self.sources
        return terms

    def candidates(self, count: int) -> np.ndarray:
        pool = self.masses(count) / self.sources
        return np.vstack([pool, np.eye(count)])

    def masses(self, count: int) -> np.ndarray:
        return (np.arange(count) < self.sources).astype(float)

    def scatter(self, shares: np.ndarray) -> np.ndarray:
        """The source and the change are drawn independently."""
        of_sources, of_changes = np.split(shares, [self.sources])
        return block_diag(super().scatter(of_sources), super().scatter(of_changes))


def means_over_others(
    values: np.ndarray, row_images: np.ndarray, column_images: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Each row's mean within each run of `sizes` columns, without those that show its image."""
    is_other = (row_images[:, None] != column_images).astype(np.float32)
    starts = sizes.cumsum() - sizes
    totals = np.add.reduceat(values * is_other, starts, axis=1)
    return (totals / np.add.reduceat(is_other, starts, axis=1)).astype(float)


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
                choices = [chooser.choose(count, definition) for count in counts]
                measured = [fold.measure(weights, definition) for weights in choices]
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
        # Each repeat draws other synthetic domains, which the images' influence knows nothing of.
        repeats = len(self.r)
        added = self.r[:, index] - self.r[:, 0]
        of_draws = added.var(ddof=1) / repeats if repeats > 1 else 0.0
        variance = squares.sum() + of_draws
        # Satterthwaite's degrees of freedom, which are few where a few images decide the result.
        instability = (squares**2).sum() / 3 + of_draws**2 / max(repeats - 1, 1)
        freedom = max(variance**2 / (instability or 1), 1)
        margin = float(stdtrit(freedom, 1 - 0.025 / among) * np.sqrt(variance))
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
