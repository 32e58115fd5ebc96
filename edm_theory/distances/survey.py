"""Choosing the domains, sampling them and measuring the distance between every two.

In the matrices here, the diagonal holds the floors: the distances between two disjoint samples of
one domain.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform

from edm_theory.distances.options import FEWEST_ROWS, DistancesOptions, Estimator
from edm_theory.distances.results import DistanceNumbers, SamplingPlan, SetAside
from edm_theory.maths.checks import check_varies
from edm_theory.maths.energy import energy_distance, energy_matrix
from edm_theory.maths.heads import HeadFitter
from edm_theory.maths.transport import sinkhorn_divergence, sliced_w1, w1
from edm_theory.radius.draws import held_out_bias
from edm_theory.radius.options import Space
from edm_train.base.console import track
from edm_train.base.errors import InputError
from edm_train.base.intervals import t_bounds
from edm_train.base.randomness import stream
from edm_train.features.subject import Subject
from edm_train.styles import pooled_style

Rows = Mapping[str, np.ndarray]
"""The rows of each domain that takes part."""
Strata = list[np.ndarray]
"""A domain's rows, in groups that are compared only with their like: one, or one for each class."""

# All of these were set by hand.
DEFAULT_REPEATS = {"features": 5, "heads": 5, "style": 100}
"""A repeat in style space costs almost nothing."""
SMALL_SHARE = 1 / 4
"""A domain with less than this share of the usual number of rows is set aside."""
ENOUGH_ROWS = {"features": 80, "heads": 80, "style": 16}
"""A domain this large always stays. Style space uses domains whole, so it needs fewer."""
FEWEST_MEASURED_APART = 20
"""A target that was set aside is measured in a matrix of its own, if it has this many rows."""
MOST_DOMAINS_APART = 20
"""Among more domains than this, a further matrix for each small target is not made."""
RELATIVE_EPSILON = 0.02
"""Sinkhorn's ε, as a share of the points' spread."""
SPREAD_ROWS = 200
"""That spread is estimated from this many rows of each domain."""
CHECKED_ROWS = 10_000
"""At most this many rows are looked at, to see whether the images differ at all."""


class Metric:
    """One distance between samples of rows, with the settings that all of a matrix must share."""

    def __init__(
        self,
        subject: Subject,
        space: Space,
        estimator: Estimator,
        domains: list[Strata],
        rng: np.random.Generator,
    ) -> None:
        self.subject = subject
        self.space = space
        self.estimator = estimator
        self.rng = rng
        column = "style" if space == "style" else "features"
        self.vectors = subject.require(column)
        domain_rows = [np.concatenate(strata) for strata in domains]
        used = np.concatenate(domain_rows)
        check_varies(column, self.vectors[used[:: 1 + len(used) // CHECKED_ROWS]])
        self.fitter = self._head_fitter(used) if space == "heads" else None
        self.epsilon = self._epsilon(domain_rows) if estimator == "sinkhorn" else None

    def _head_fitter(self, used: np.ndarray) -> HeadFitter:
        """One penalty for every domain, so that their heads can be compared."""
        of_sources = np.intersect1d(used, self.subject.held_out())
        features = self.vectors[of_sources if len(of_sources) else used]
        return HeadFitter.scaled_to(features, len(self.subject.classes))

    def _epsilon(self, domain_rows: list[np.ndarray]) -> float:
        """One ε for the whole matrix, so that its entries can be compared."""
        samples = [self.points(self.rng.permutation(rows)[:SPREAD_ROWS]) for rows in domain_rows]
        variance = np.vstack(samples).var(axis=0, dtype=np.float64).sum()
        spread = float(np.sqrt(variance)) or 1.0
        return RELATIVE_EPSILON * spread

    def points(self, rows: np.ndarray) -> np.ndarray:
        """What these rows are in the space: one style, a set of heads, or their features."""
        if self.space == "style":
            return pooled_style(self.vectors[rows])
        if self.fitter:
            return self.fitter.fit(self.vectors[rows], self.subject.label[rows], self.rng)
        return self.vectors[rows]

    def distance(self, x: np.ndarray, y: np.ndarray) -> float:
        if self.space == "style":
            return math.dist(x, y)
        if self.epsilon is not None:
            return sinkhorn_divergence(x, y, self.epsilon)
        if self.estimator == "sliced":
            # New directions every time, so that the intervals cover their choice.
            return sliced_w1(x, y, seed=int(self.rng.integers(2**31)))
        return energy_distance(x, y) if self.estimator == "energy" else w1(x, y)

    def matrix(self, samples: list[Strata], second: list[Strata] | None = None) -> np.ndarray:
        """Between every two domains' samples, averaged over the strata.

        The diagonal holds the distance to each domain's `second` sample, or else zero.
        """
        matrices = []
        for stratum in range(len(samples[0])):
            points = [self.points(strata[stratum]) for strata in samples]
            if self.estimator == "energy":
                matrix = energy_matrix(points)
            else:
                matrix = squareform([self.distance(x, y) for x, y in combinations(points, 2)])
            if second:
                second_points = [self.points(strata[stratum]) for strata in second]
                np.fill_diagonal(matrix, [*map(self.distance, points, second_points)])
            matrices.append(matrix)
        return np.mean(matrices, axis=0)


@dataclass(frozen=True)
class Survey:
    subject: Subject
    options: DistancesOptions

    @property
    def repeats(self) -> int:
        return self.options.repeats or DEFAULT_REPEATS[self.options.space]

    @property
    def takes_all_rows(self) -> bool:
        """Training changes neither an image's style nor a frozen encoder's features of it."""
        return self.options.space == "style" or self.subject.frozen

    @property
    def reads_labels(self) -> bool:
        return self.options.space == "heads" or self.options.class_conditional

    def choose_domains(self) -> tuple[dict[str, np.ndarray], dict[str, SetAside]]:
        """The rows of each domain to compare, and why each of the others is set aside.

        All are sampled to one size, so a very small domain would shrink every other's sample.
        """
        subject = self.subject
        candidates = {}
        set_aside = {}
        for name in subject.sources + subject.targets:
            rows = subject.rows(name) if self.takes_all_rows else subject.held_out(name)
            if self.reads_labels:
                rows = rows[subject.label[rows] >= 0]
                if not len(rows):
                    set_aside[name] = SetAside("no_labels", 0)
                    continue
            candidates[name] = rows

        usual = self._usual_size({name: len(rows) for name, rows in candidates.items()})
        enough = min(ENOUGH_ROWS[self.options.space], SMALL_SHARE * usual)
        for name, rows in candidates.items():
            if len(rows) < FEWEST_ROWS:
                set_aside[name] = SetAside("too_few_rows", len(rows))
            elif len(rows) < enough:
                set_aside[name] = SetAside("far_smaller", len(rows), usual)
        chosen = {name: rows for name, rows in candidates.items() if name not in set_aside}
        return chosen, set_aside

    def _usual_size(self, sizes: Mapping[str, int]) -> int:
        """The size of the second largest domain, or of the largest source if that is less.

        So neither one huge domain nor some large targets can push all the sources aside.
        """
        second_largest = max(sorted(sizes.values())[:-1], default=0)
        source_sizes = [sizes.get(name, 0) for name in self.subject.sources]
        return min(second_largest, max(source_sizes, default=second_largest))

    def measure(self, rows: Rows, set_aside: dict[str, SetAside]) -> DistanceNumbers:
        """All that the options ask for, from the result of `choose_domains`."""
        options = self.options
        estimator = options.estimator or "exact"
        numbers = replace(self.between(rows, estimator), set_aside_reasons=set_aside)
        if options.space != "features" or estimator == "energy":
            return numbers
        if options.estimator is None:
            numbers = replace(numbers, energy=self.between(rows, "energy"))
        if options.class_conditional or len(rows) > MOST_DOMAINS_APART:
            return numbers
        small_targets = {}
        for name in self.subject.targets:
            if name in set_aside and len(self.subject.held_out(name)) >= FEWEST_MEASURED_APART:
                with_target = self.between({**rows, name: self.subject.held_out(name)}, estimator)
                to_others = with_target.in_floors[-1][:-1]
                small_targets[name] = dict(zip(rows, to_others, strict=True))
        return replace(numbers, small_targets_in_floors=small_targets)

    def between(self, rows: Rows, estimator: Estimator) -> DistanceNumbers:
        """One matrix, by one estimator."""
        space = self.options.space
        names = list(rows)
        domains = self._stratify(rows)
        counts = np.array([[len(stratum) for stratum in strata] for strata in domains])
        halves = self._half_sizes(counts, estimator)
        plan = self._plan(names, counts, estimator)

        rng = stream(self.options.seed, "distances")
        metric = Metric(self.subject, space, estimator, domains, rng)
        of_halves = np.array(
            [metric.matrix(first, second) for first, second in self._halve(domains, halves, rng)]
        )
        floors = of_halves * np.eye(len(names))
        is_deterministic = plan.code == "whole" and space == "features" and estimator != "sliced"
        if plan.code == "bootstrap":
            # The first is zero on the diagonal and the second off it, so the sum joins them.
            between_domains = self._bootstrap(metric, domains, rng)
            within_domains = np.array(t_bounds(floors))
            mean, low, high = between_domains + within_domains
        elif plan.code == "whole":
            # The floors fill the zero diagonals. A single matrix is broadcast over the repeats.
            count = 1 if is_deterministic else self.repeats
            wholes = np.array([metric.matrix(domains) for _ in range(count)])
            mean, low, high = t_bounds(floors + wholes)
        else:
            mean, low, high = t_bounds(of_halves)

        if estimator != "energy":
            # These distances are not negative, so an interval ends at zero or at the estimate.
            low = low.clip(min=np.minimum(mean, 0))
        elif not (self.options.class_conditional or self.takes_all_rows):
            bias = np.array([held_out_bias(self.subject, name) for name in names])
            # Each domain's bias lowers its distances to the others, and cancels in its floor.
            correction = bias[:, None] + bias - 2 * np.diag(bias)
            mean, low, high = (matrix + correction for matrix in (mean, low, high))

        off_diagonal = 1 - np.eye(len(names))
        floor = mean.diagonal()
        # Each distance as a multiple of its two domains' mean floor. It comes from the halves,
        # not from `mean`, so that distance and floor are of samples of the same size.
        between_halves = of_halves.mean(axis=0) * off_diagonal
        floor_of_pair = (floor[:, None] + floor) / 2
        with np.errstate(divide="ignore", invalid="ignore"):
            in_floors = between_halves / floor_of_pair

        def by_name(values: np.ndarray) -> dict[str, Any]:
            return dict(zip(names, values.tolist(), strict=True))

        kind = "exact" if is_deterministic and estimator == "exact" else "estimate"
        return DistanceNumbers(
            space=space,
            estimator=estimator,
            epsilon=metric.epsilon,
            kind=f"{kind}, oracle" if self.reads_labels else kind,
            domains=names,
            targets=[name for name in self.subject.targets if name in rows],
            distance=(mean * off_diagonal).tolist(),
            low=(low * off_diagonal).tolist(),
            high=(high * off_diagonal).tolist(),
            floor=by_name(floor),
            floor_low=by_name(low.diagonal()),
            floor_high=by_name(high.diagonal()),
            in_floors=[] if estimator == "energy" else in_floors.tolist(),
            samples=by_name((halves if plan.code == "halves" else counts).sum(axis=1)),
            floor_samples=by_name(halves.sum(axis=1)),
            sampling_plan=plan,
            label_shift_oracle=self._label_shift(rows) if self.options.class_conditional else None,
        )

    def _stratify(self, rows: Rows) -> list[Strata]:
        if not self.options.class_conditional:
            return [[domain] for domain in rows.values()]
        shared_classes = np.flatnonzero(self._class_counts(rows).min(axis=0) >= FEWEST_ROWS)
        if not len(shared_classes):
            raise InputError(
                f"No class has {FEWEST_ROWS} labelled rows in every domain. Label more, or drop "
                "`class_conditional`."
            )
        labels = self.subject.label
        return [
            [domain[labels[domain] == label] for label in shared_classes]
            for domain in rows.values()
        ]

    def _class_counts(self, rows: Rows) -> np.ndarray:
        """Domains × classes"""
        labels = self.subject.label
        return np.array(
            [np.bincount(labels[domain], minlength=labels.max() + 1) for domain in rows.values()]
        )

    def _label_shift(self, rows: Rows) -> list[list[float]]:
        """The total variation distance between every two domains' class shares."""
        counts = self._class_counts(rows)
        shares = counts / counts.sum(axis=1, keepdims=True)
        return squareform(pdist(shares, "cityblock") / 2).tolist()

    def _half_sizes(self, counts: np.ndarray, estimator: Estimator) -> np.ndarray:
        """The size of each of two disjoint samples. Like `counts`, it is domains × strata."""
        halves = counts // 2
        if self.options.space == "style":
            return halves
        if estimator != "energy":  # W1 depends on the samples' size, so all get the least.
            halves[:] = halves.min(axis=0)
        # Where a domain would exceed `max_samples`, all its strata shrink in proportion.
        totals = halves.sum(axis=1, keepdims=True)
        shrunk = halves * totals.clip(max=self.options.max_samples) // totals
        return np.maximum(shrunk, FEWEST_ROWS // 2)

    def _plan(self, names: list[str], counts: np.ndarray, estimator: Estimator) -> SamplingPlan:
        shared_classes = counts.shape[1] if self.options.class_conditional else None
        if self.options.space == "style":
            return SamplingPlan("bootstrap", self.repeats, shared_classes=shared_classes)
        have_one_size = (counts == counts[0]).all()
        if have_one_size and counts[0].sum() <= self.options.max_samples:
            return SamplingPlan("whole", self.repeats, shared_classes=shared_classes)
        limited_by = None if estimator == "energy" else names[counts.sum(axis=1).argmin()]
        return SamplingPlan("halves", self.repeats, limited_by, shared_classes)

    def _halve(
        self, domains: list[Strata], sizes: np.ndarray, rng: np.random.Generator
    ) -> Iterator[tuple[list[Strata], list[Strata]]]:
        """For each repeat, two disjoint samples of every domain."""
        for _ in track(range(self.repeats), "Distances", self.repeats):
            first = []
            second = []
            for strata, stratum_sizes in zip(domains, sizes, strict=True):
                pairs = [
                    rng.choice(stratum, (2, size), replace=False)
                    for stratum, size in zip(strata, stratum_sizes, strict=True)
                ]
                first.append([pair[0] for pair in pairs])
                second.append([pair[1] for pair in pairs])
            yield first, second

    def _bootstrap(
        self, metric: Metric, domains: list[Strata], rng: np.random.Generator
    ) -> np.ndarray:
        """The matrix of the whole domains, and the ends of its normal 95% bootstrap interval."""
        matrices = []
        for _ in range(self.repeats):
            resampled = [[rng.choice(rows, len(rows)) for rows in strata] for strata in domains]
            matrices.append(metric.matrix(resampled))
        margin = 1.96 * np.std(matrices, axis=0, ddof=1)
        whole = metric.matrix(domains)
        return np.array([whole, whole - margin, whole + margin])
