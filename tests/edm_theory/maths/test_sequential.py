import numpy as np
import pytest

from edm_theory.maths.sequential import SequentialTest, attempt_level, longest_horizon

TRIALS = 20_000
"""A rate of 5% then has a standard error of 0.15 points, so 7% is far outside the tests' limit."""


def passed(test, true_accuracy, rng):
    is_wrong = rng.random((TRIALS, len(test.allowed))) > true_accuracy
    return np.array([test.passes(labels) for labels in is_wrong])


def test_the_labels_that_90_percent_takes():
    test = SequentialTest(0.9, longest_horizon(0.9))
    assert [test.labels_to_pass(mistakes) for mistakes in range(4)] == [36, 59, 78, 94]
    assert [test.outlook(truth).median_labels for truth in (0.97, 0.95)] == [59, 125]


@pytest.mark.parametrize("accuracy, horizon", [(0.9, 150), (0.9, 45), (0.7, 150), (0.95, 300)])
def test_a_model_that_just_misses_the_accuracy_passes_under_5_percent_of_the_time(
    accuracy, horizon
):
    test = SequentialTest(accuracy, horizon)
    exact = test.outlook(accuracy).probability
    assert 0.025 < exact <= attempt_level(1)
    assert passed(test, accuracy, np.random.default_rng(0)).mean() == pytest.approx(exact, abs=5e-3)


def test_ten_attempts_together_pass_no_more_often():
    rng = np.random.default_rng(0)
    attempts = [passed(SequentialTest(0.9, 150, number), 0.9, rng) for number in range(1, 11)]
    assert np.any(attempts, axis=0).mean() < 0.055
    assert sum(map(attempt_level, range(1, 10_000))) <= 0.05


def test_the_outlook_goes_on_from_the_labels_so_far():
    test = SequentialTest(0.9, 150)
    assert test.outlook(1, labels=40, mistakes=1).median_labels == 59 - 40
    assert test.outlook(1, labels=40, mistakes=15).probability == 0


def test_the_power_is_the_outlook_for_many_accuracies_at_once():
    test = SequentialTest(0.9, 80)
    accuracies = [0, 0.9, 0.96, 1]
    expected = [test.outlook(accuracy).probability for accuracy in accuracies]
    assert test.power(np.array(accuracies)) == pytest.approx(expected)
