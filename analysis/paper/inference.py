"""Statistics for paired runs: how many seeds an effect takes, and correlation within groups."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist, variance

import numpy as np
from scipy import stats

POWER = 0.8
"""The conventional probability with which a study should detect its effect."""
NORMAL_95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Correlation:
    """Pearson's, with Fisher's 95% interval."""

    value: float
    low: float
    high: float
    runs: int


def paired_deviation(rows: Sequence[Mapping[int, float]]) -> float | None:
    """The standard deviation over seeds of a difference between two rows, pooled over all pairs.

    Each row maps seeds to scores. One pair of rows on three seeds would give the deviation only
    to within a factor of twelve.
    """
    variances = []
    degrees_of_freedom = []
    for first, second in combinations(rows, 2):
        differences = [first[seed] - second[seed] for seed in first if seed in second]
        if len(differences) > 1:
            variances.append(variance(differences))
            degrees_of_freedom.append(len(differences) - 1)
    if not variances:
        return None
    return math.sqrt(np.average(variances, weights=degrees_of_freedom))


def deviation_of_average(by_target: Sequence[Sequence[Mapping[int, float]]]) -> float | None:
    """That of a paired difference averaged over targets, were each given a seed of its own."""
    deviations = [paired_deviation(rows) for rows in by_target]
    known = [deviation for deviation in deviations if deviation is not None]
    if len(known) < len(by_target):
        return None
    return math.hypot(*known) / len(known)


def seeds_needed(deviation: float, effect: float) -> int:
    """The fewest seeds with which a paired t test at 5% detects `effect` four times in five."""
    if deviation == 0:
        return 2

    def power(seeds: int) -> float:
        """Given the effect, the t statistic has a noncentral t distribution."""
        noncentrality = effect / deviation * math.sqrt(seeds)
        critical_value = stats.t.ppf(0.975, seeds - 1)
        return stats.nct.sf(critical_value, seeds - 1, noncentrality)

    # A z test, which knows the deviation, needs fewer seeds. The search starts from its number.
    for_z_test = ((NORMAL_95 + NormalDist().inv_cdf(POWER)) * deviation / effect) ** 2
    seeds = max(int(for_z_test), 2)
    while power(seeds) < POWER:
        seeds += 1
    return seeds


def centred(points: Sequence[tuple[float, float]]) -> np.ndarray:
    return np.array(points) - np.mean(points, axis=0)


def correlation_within(groups: Sequence[Sequence[tuple[float, float]]]) -> Correlation | None:
    """Of x and y, each less its group's mean. None if too few points vary to give an interval."""
    groups = [group for group in groups if len(group) > 1]
    runs = sum(map(len, groups))
    # Fisher's z has the variance 1 / (runs − 3) in one group. Each further group's mean costs one.
    degrees_of_freedom = runs - len(groups) - 2
    if degrees_of_freedom < 1:
        return None
    x_range, y_range = np.sum([np.ptp(group, axis=0) for group in groups], axis=0)
    if x_range == 0 or y_range == 0:
        return None
    x, y = np.concatenate([centred(group) for group in groups]).T
    value = float(np.corrcoef(x, y)[0, 1])
    # The ends are tanh(atanh(value) ± z). The addition formula for tanh keeps them finite at ±1.
    margin = math.tanh(NORMAL_95 / math.sqrt(degrees_of_freedom))
    low = (value - margin) / (1 - value * margin)
    high = (value + margin) / (1 + value * margin)
    return Correlation(value, low, high, runs)
