"""The interval of an average over targets."""

import numpy as np
import pytest
from scipy import stats

from edm_train.studies.results.means import mean_over_targets

OWN_SEEDS = [(11, 21), (12, 22), (13, 23), (14, 24)]
UNEVEN = [(11, 21), (12, 22, 32), (13, 23, 33, 43, 53), (14, 24, 34)]
SHARED = [(0, 1, 2)] * 4
MIXED = [(0, 1, *own) for own in OWN_SEEDS]
EQUAL = (1, 1, 1, 1)
UNEQUAL = (1, 1, 0.3, 4)
TRUE_GAINS = (-3, 0, 1, 10)


def coverage(seeds, deviations, correlation, studies=1000):
    """The share of simulated studies whose interval holds the true average."""
    rng = np.random.default_rng(0)
    covered = 0
    for _ in range(studies):
        of_seed = np.sqrt(correlation) * rng.normal(size=60)
        by_target = []
        for own, deviation, gain in zip(seeds, deviations, TRUE_GAINS, strict=True):
            noise = of_seed + np.sqrt(1 - correlation) * rng.normal(size=60)
            by_target.append({seed: gain + deviation * noise[seed] for seed in own})
        found = mean_over_targets(by_target)
        covered += found.low <= np.mean(TRUE_GAINS) <= found.high
    return covered / studies


@pytest.mark.parametrize("deviations", [EQUAL, UNEQUAL])
@pytest.mark.parametrize(
    ("seeds", "correlation"), [(OWN_SEEDS, 0), (UNEVEN, 0), (SHARED, 0.6), (MIXED, 0), (MIXED, 0.6)]
)
def test_the_interval_covers_the_true_average(seeds, correlation, deviations):
    assert 0.92 <= coverage(seeds, deviations, correlation) <= 0.995


def test_targets_that_share_no_seed_get_welchs_interval():
    first = {1: 0.3, 2: 0.9, 3: 0.4}
    second = {7: 2.0, 5: 5.0, 6: 1.0, 4: 9.0}
    # Half a sum is half the difference from the negated values.
    welch = stats.ttest_ind([*first.values()], -np.array([*second.values()]), equal_var=False)
    found = mean_over_targets([first, second])
    assert (2 * found.low, 2 * found.high) == pytest.approx(welch.confidence_interval())


def test_targets_that_share_every_seed_get_the_interval_of_each_seeds_mean():
    found = mean_over_targets([{0: 1, 1: 2, 2: 6}, {2: 10, 0: 3, 1: 8}])
    student = stats.ttest_1samp([2, 5, 8], 0)
    assert (found.low, found.high) == pytest.approx(student.confidence_interval())


def test_targets_without_spread_give_no_interval():
    found = mean_over_targets([{0: 0.5, 1: 0.5}, {2: 0.75, 3: 0.75}])
    assert (found.mean, found.standard_error, found.low) == (0.625, 0, None)
