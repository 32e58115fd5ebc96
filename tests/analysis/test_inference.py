import numpy as np
import pytest
from scipy import stats

from analysis.paper.inference import correlation_within, paired_deviation, seeds_needed


@pytest.mark.parametrize(("effect", "seeds"), [(0.2, 199), (0.5, 34), (1, 10), (2, 5), (50, 2)])
def test_seeds_needed_match_the_usual_power_tables(effect, seeds):
    assert seeds_needed(3, 3 * effect) == seeds


def test_without_noise_two_seeds_do():
    assert seeds_needed(0, 1) == 2


def test_the_deviation_ignores_what_a_seed_or_a_row_adds_to_all_its_runs():
    assert paired_deviation([{0: 1, 1: 5}, {0: 11, 1: 15}]) == 0
    # Variances of 2 on one degree of freedom, 0 on one, and 1 on two.
    rows = [{0: 0, 1: 0}, {0: 0, 1: 2, 2: 1}, {0: 0, 1: 0, 2: 0}]
    assert paired_deviation(rows) == pytest.approx(1)
    assert paired_deviation([{0: 1, 1: 2}, {0: 3, 2: 4}]) is None


def test_one_group_gives_pearsons_correlation_and_fishers_interval():
    points = np.random.default_rng(0).normal(size=(12, 2))
    found, reference = correlation_within([points]), stats.pearsonr(*points.T)
    assert found.value == pytest.approx(reference.statistic)
    assert (found.low, found.high) == pytest.approx(reference.confidence_interval())


def test_a_trend_between_groups_is_no_correlation_within_them():
    falling = np.array([(0, 2), (1, 1), (2, 0)])
    found = correlation_within([falling, falling + 100, [(7, 7)]])
    assert (found.value, found.high, found.runs) == pytest.approx((-1, -1, 6))


def test_the_interval_covers_the_truth_as_often_as_it_says():
    rng, trials, covered = np.random.default_rng(0), 2_000, 0
    for _ in range(trials):
        groups = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], size=(4, 3))
        found = correlation_within(groups + rng.normal(scale=5, size=(4, 1, 2)))
        covered += found.low < 0.5 < found.high
    assert covered / trials == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize(
    "groups", [[], [[(0, 1), (1, 3), (2, 4)]], [[(0.1, y) for y in range(6)], [(0.7, 0), (0.7, 1)]]]
)
def test_too_few_points_or_no_variation_give_no_correlation(groups):
    assert correlation_within(groups) is None
