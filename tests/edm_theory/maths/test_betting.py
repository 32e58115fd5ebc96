"""Seeded simulations of people who look after every few labels, and stop when it suits them."""

import numpy as np
import pytest
from scipy.stats import binom

from edm_theory.maths.betting import LearnThenTest, evidence, interval, lower_bound


def most_misses(trials, delta):
    """A true δ exceeds this once in a hundred simulations."""
    return binom.ppf(0.99, trials, delta)


@pytest.mark.parametrize("accuracy", [0.1, 0.5, 0.7, 0.9, 0.98])
def test_the_truth_is_refuted_with_chance_under_delta_however_often_one_looks(accuracy):
    # Exactly: the chance of each count of right answers, among the paths not yet refuted.
    chances, fewest = np.ones(1), 0
    for count in range(1, 601):
        chances = np.convolve(chances, [1 - accuracy, accuracy])
        while fewest <= count and evidence(fewest, count, accuracy) < np.log(20):
            fewest += 1
        chances[fewest:] = 0
    assert 0.02 < 1 - chances.sum() <= 0.05


def test_the_bound_is_where_the_evidence_suffices_and_narrows_with_labels():
    low = lower_bound(51, 60, 0.05)
    assert evidence(51, 60, low) == pytest.approx(np.log(20))
    widths = [np.ptp(interval(7 * tens, 3 * tens, 0, 0.05)) for tens in (2, 6, 20, 200)]
    assert widths == sorted(widths, reverse=True)
    assert widths[1] < 0.35 and widths[3] < 0.08
    assert interval(0, 0, 0, 0.05) == interval(0, 0, 9, 0.05) == (0, 1)


def test_unanswered_images_may_be_right_or_wrong():
    assert interval(70, 0, 30, 0.05) == (interval(70, 30, 0, 0.05)[0], 1)


@pytest.mark.parametrize(
    "chance_right",
    [
        lambda confidence: np.full_like(confidence, 0.899),
        lambda confidence: confidence,
        lambda confidence: np.where(confidence > 0.95, 0.6, 0.93),
    ],
    ids=["just short everywhere", "calibrated", "wrong where it is surest"],
)
def test_a_threshold_keeps_its_promise_though_one_labels_until_it_passes(chance_right):
    rng, trials, misses = np.random.default_rng(0), 40, 0
    site = 1 - 0.5 * rng.random(4000) ** 2
    test = LearnThenTest(site, 0.05)
    truth = [chance_right(site)[site >= threshold].mean() for threshold in test.thresholds]
    for _ in range(trials):
        confidence = rng.choice(site, 300)
        is_right = rng.random(300) < chance_right(confidence)
        looks = (test.counts(confidence[:n], is_right[:n]) for n in range(20, 301, 20))
        passed = {test.widest(counts, 0.9) for counts in looks} - {None}
        misses += any(truth[index] < 0.9 for index in passed)
    assert misses <= most_misses(trials, 0.05)


@pytest.mark.parametrize(("accuracy", "too_few", "enough"), [(0.9, 28, 40), (0.95, 58, 80)])
def test_a_model_that_makes_no_mistake_needs_this_many_labels(accuracy, too_few, enough):
    test = LearnThenTest(np.full(100, 0.99), 0.045)
    assert test.widest(np.full((20, 2), too_few), accuracy) is None
    assert test.thresholds[test.widest(np.full((20, 2), enough), accuracy)] == 0
