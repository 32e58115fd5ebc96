"""The distance between every two domains, and from each domain to itself: its floor."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.spatial.distance import squareform

from edm_theory.maths.checks import check_repeats
from edm_theory.maths.intervals import t_bounds
from edm_train.errors import InputError
from edm_train.features.errors import UnavailableError

FEWEST_ROWS = 4

Metric = Callable[[np.ndarray, np.ndarray], float]
Embedding = Callable[[np.ndarray], np.ndarray]
"""From row numbers to what stands for those rows."""
Strata = Sequence[np.ndarray]
"""A domain's row numbers, in groups that are compared only with their like: one, or one a class."""


@dataclass(frozen=True)
class Sample:
    """The rows of each domain for one repeat."""

    first: list[Strata]
    second: list[Strata]
    """Disjoint from `first`, for the floor."""
    whole: list[Strata] | None
    """If given, these are compared between domains in place of `first`."""


@dataclass(frozen=True)
class Sampling:
    """How many rows of each stratum to take, so that every domain is compared at one size."""

    domains: list[Strata]
    sizes: list[int]
    whole: bool

    @classmethod
    def plan(cls, domains: Mapping[str, Strata], limit: int) -> "Sampling":
        """Equal domains within the limit are used whole. Otherwise a sample is at most half of
        the smallest domain, so that each floor has the same size as the distances."""
        if limit < FEWEST_ROWS:
            raise InputError(f"--max-samples must be at least {FEWEST_ROWS}; got {limit}.")
        counts = np.array([[len(rows) for rows in strata] for strata in domains.values()])
        for name, count in zip(domains, counts.min(axis=1), strict=True):
            check_rows(name, count)
        whole = bool((counts == counts[0]).all() and counts[0].sum() <= limit)
        sizes = counts[0] if whole else counts.min(axis=0) // 2
        if sizes.sum() > limit:
            sizes = np.maximum(sizes * limit // sizes.sum(), 1)
        return cls(list(domains.values()), sizes.tolist(), whole)

    @property
    def half_sizes(self) -> list[int]:
        return [size // 2 if self.whole else size for size in self.sizes]

    def draw(self, repeats: int, rng: np.random.Generator) -> Iterator[Sample]:
        check_repeats(repeats)
        for _ in range(repeats):
            pairs = [
                [
                    rng.choice(rows, (2, size), replace=False)
                    for rows, size in zip(strata, self.half_sizes, strict=True)
                ]
                for strata in self.domains
            ]
            yield Sample(
                first=[[pair[0] for pair in own] for own in pairs],
                second=[[pair[1] for pair in own] for own in pairs],
                whole=self.domains if self.whole else None,
            )


def check_rows(domain: str, count: int) -> None:
    if count < FEWEST_ROWS:
        raise UnavailableError(
            f"Domain '{domain}' has too few rows: {count}, where a distance and its floor need "
            f"{FEWEST_ROWS}. Add images, or leave that domain out."
        )


def by_shared_class(labels: Mapping[str, np.ndarray]) -> dict[str, Strata]:
    """Each domain's rows of every class that all domains have enough of."""
    candidates = np.unique(np.concatenate(list(labels.values())))
    shared = [
        label
        for label in candidates[candidates >= 0]
        if all(np.count_nonzero(own == label) >= FEWEST_ROWS for own in labels.values())
    ]
    if not shared:
        raise InputError(
            f"No class has {FEWEST_ROWS} labelled rows in every domain, so there is no "
            "class-conditional distance. Label every domain (in a features file, with the array "
            "'label'), or drop --class-conditional."
        )
    return {
        name: [np.flatnonzero(own == label) for label in shared] for name, own in labels.items()
    }


def label_shift(labels: Sequence[np.ndarray]) -> np.ndarray:
    """The total variation between every two domains' class shares."""
    known = [own[own >= 0] for own in labels]
    classes = max(own.max() for own in known) + 1
    shares = np.array([np.bincount(own, minlength=classes) / len(own) for own in known])
    return np.abs(shares[:, None] - shares).sum(axis=2) / 2


@dataclass(frozen=True)
class Matrix:
    """Means with 95% intervals, domains × domains. The diagonal holds the floors."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    at_floor_size: np.ndarray
    """The mean again, but between samples as small as the floors'."""


def sampled_matrix(
    samples: Iterable[Sample], points: Embedding, metric: Metric, fixed: bool = False
) -> Matrix:
    """The `metric` between the `points` of two domains' rows, averaged over strata and repeats.

    `fixed` says that the distance between whole domains never varies, so it is solved once.
    """

    def embed(strata: Strata) -> list[np.ndarray]:
        return [points(rows) for rows in strata]

    def between(first: list[np.ndarray], second: list[np.ndarray]) -> float:
        return float(np.mean([metric(x, y) for x, y in zip(first, second, strict=True)]))

    def pairwise(domains: list[list[np.ndarray]]) -> np.ndarray:
        return squareform([between(x, y) for x, y in combinations(domains, 2)])

    matrices, at_floor_size = [], []
    whole: np.ndarray | None = None
    for sample in samples:
        firsts = [embed(strata) for strata in sample.first]
        floors = np.diag([between(x, embed(y)) for x, y in zip(firsts, sample.second, strict=True)])
        at_floor_size.append(floors + pairwise(firsts))
        if sample.whole is not None and (whole is None or not fixed):
            whole = pairwise([embed(strata) for strata in sample.whole])
        matrices.append(at_floor_size[-1] if whole is None else floors + whole)
    return Matrix(*t_bounds(matrices), np.mean(at_floor_size, axis=0))


def bootstrapped_matrix(
    domains: Sequence[Strata], summary: Embedding, repeats: int, rng: np.random.Generator
) -> Matrix:
    """The Euclidean distance between whole domains' `summary` vectors, averaged over strata.

    The interval is ±1.96 bootstrap deviations; a floor is the mean distance between halves.
    """
    check_repeats(repeats)

    def pairwise(pick: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        points = np.array([[summary(pick(rows)) for rows in strata] for strata in domains])
        return np.linalg.norm(points[:, None] - points, axis=3).mean(axis=2)

    def between_halves(rows: np.ndarray) -> float:
        first, second = rng.choice(rows, (2, len(rows) // 2), replace=False)
        return float(np.linalg.norm(summary(first) - summary(second)))

    value = pairwise(lambda rows: rows)
    resampled = [pairwise(lambda rows: rng.choice(rows, len(rows))) for _ in range(repeats)]
    margin = 1.96 * np.std(resampled, axis=0, ddof=1)
    floor, low, high = t_bounds(
        [[np.mean([*map(between_halves, strata)]) for strata in domains] for _ in range(repeats)]
    )
    halved = [
        pairwise(lambda rows: rng.permutation(rows)[: len(rows) // 2]) for _ in range(repeats)
    ]
    return Matrix(
        value + np.diag(floor),
        value - margin + np.diag(low),
        value + margin + np.diag(high),
        np.mean(halved, axis=0) + np.diag(floor),
    )
