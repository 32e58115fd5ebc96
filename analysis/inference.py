"""What paired runs can tell: their noise, the seeds that an effect takes, and correlations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, count
from statistics import NormalDist, variance

import numpy as np
from scipy import stats

POWER = 0.8
NORMAL_95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Correlation:
    """Pearson's, with Fisher's 95% interval."""

    value: float
    low: float
    high: float
    runs: int


def paired_deviation(rows: Sequence[Mapping[int, float]]) -> float | None:
    """The deviation over seeds of a difference between two rows, pooled over all pairs of rows.

    One pair on three seeds would give it only to within a factor of twelve.
    """
    pairs = [[a[seed] - b[seed] for seed in a if seed in b] for a, b in combinations(rows, 2)]
    if not (pairs := [pair for pair in pairs if len(pair) > 1]):
        return None
    freedom = [len(pair) - 1 for pair in pairs]
    return math.sqrt(np.average([variance(pair) for pair in pairs], weights=freedom))


def seeds_needed(deviation: float, effect: float) -> int:
    """The fewest seeds with which a paired 95% t interval shows `effect` four times in five."""

    def power(seeds: int) -> float:
        shift = effect / deviation * math.sqrt(seeds)
        return stats.nct.sf(stats.t.ppf(0.975, seeds - 1), seeds - 1, shift)

    if deviation == 0:
        return 2
    if_known = ((NORMAL_95 + NormalDist().inv_cdf(POWER)) * deviation / effect) ** 2
    return next(seeds for seeds in count(max(int(if_known), 2)) if power(seeds) >= POWER)


def centred(points: Sequence[tuple[float, float]]) -> np.ndarray:
    return np.array(points) - np.mean(points, axis=0)


def correlation_within(groups: Sequence[Sequence[tuple[float, float]]]) -> Correlation | None:
    """Of x and y, each less its group's mean. None if too few points vary to give an interval."""
    groups = [group for group in groups if len(group) > 1]
    runs = sum(map(len, groups))
    freedom = runs - len(groups) - 2
    if freedom < 1 or not np.all(sum(np.ptp(group, axis=0) for group in groups)):
        return None
    value = float(np.corrcoef(np.concatenate([centred(group) for group in groups]).T)[0, 1])
    # tanh(atanh(value) ± margin), in a form that stays finite at ±1.
    margin = math.tanh(NORMAL_95 / math.sqrt(freedom))
    low, high = ((value + step) / (1 + value * step) for step in (-margin, margin))
    return Correlation(value, low, high, runs)
