import numpy as np
import pytest
from scipy.stats import binom, binomtest

from edm_train.data.partition import Part
from edm_train.run.scores import (
    Rejection,
    auroc,
    chance_level,
    classes_never_right,
    exact_interval,
    h_score,
    is_near_chance,
    margin,
    rejection_threshold,
    score,
)


def logits_for(first_class_probabilities):
    p = np.array(first_class_probabilities)
    return np.log(np.column_stack([p, 1 - p]))


def test_open_set_scores_by_hand():
    # Known: right at 0.95, 0.9 and 0.62, wrong at 0.8. Unknown: 0.55, 0.75 and 0.85.
    logits = logits_for([0.95, 0.1, 0.62, 0.8, 0.55, 0.25, 0.85, 0.99])
    labels = np.array([0, 1, 0, 1, -1, -1, -1, -1])
    unknown = np.array([0, 0, 0, 0, 1, 1, 1, 0], bool)  # The last image has no label at all.
    result = score(logits, Part("t", "test", np.arange(8), labels, unknown), "ab", Rejection(0.7))
    assert (result.images, result.scored_images, result.accuracy) == (8, 4, 3 / 4)
    assert result.class_accuracy == {"a": 1, "b": 1 / 2}
    assert result.h_score == pytest.approx(2 * (2 / 4) * (1 / 3) / (2 / 4 + 1 / 3))
    # The eighth of ten thresholds from 0.55 to 0.95, 0.861, keeps two and rejects all three.
    assert result.h_score_oracle == pytest.approx(2 * (2 / 4) / (2 / 4 + 1))
    assert result.auroc == pytest.approx((3 + 3 + 1 + 2) / 12)
    assert (result.known_accuracy, result.unknown_accuracy) == (2 / 4, 1 / 3)


def test_the_margin_tells_an_image_like_two_classes_from_one_like_none():
    logits = np.array([[6.0, 6, 0], [1, 0, 0]])
    assert margin(logits + 7) == pytest.approx([2, 2 / 3])
    assert Rejection(1, margin).rejects(logits).tolist() == [False, True]
    assert Rejection(0.55).rejects(logits).tolist() == [True, False]
    assert not Rejection().rejects(logits).any()


def test_an_image_at_the_threshold_is_accepted():
    right, at = np.array([True]), np.array([0.5])
    assert h_score(right, at, np.array([0.5, 0.4]), 0.5) == pytest.approx(2 / 3)
    assert h_score(~right, at, at, 0.5) == 0


def test_auroc_counts_ties_as_half():
    known, unknown = np.random.default_rng(0).integers(5, size=(2, 30))
    wins = (known[:, None] > unknown) + (known[:, None] == unknown) / 2
    assert auroc(known, unknown) == pytest.approx(wins.mean())


def test_the_threshold_rejects_a_twentieth_of_validation():
    assert rejection_threshold(np.linspace(0.5, 0.9, 21)) == pytest.approx(0.52)


def test_chance_is_the_best_single_class_with_domains_weighed_evenly():
    large, small = np.array([0] * 60 + [1] * 40), np.array([1, 1, 1, 2])
    assert chance_level([large, small], classes=4) == pytest.approx((0.4 + 0.75) / 2)


@pytest.mark.parametrize(
    ("accuracy", "chance", "near"),
    [
        (0.159, 0.104, True),  # A collapsed DANN on digits.
        (0.25, 0.104, False),
        (0.9, 0.9, True),  # Nine images in ten are of one class.
        (0.95, 0.9, False),
        (0.05, 0.006, False),  # A short run on hundreds of classes.
    ],
)
def test_near_chance_allows_for_the_number_and_balance_of_classes(accuracy, chance, near):
    assert is_near_chance(accuracy, chance) == near


def part_of(labels, unknown=()):
    rows = np.arange(len(labels))
    return Part("t", "test", rows, np.array(labels), np.isin(rows, unknown))


def test_counts_balanced_accuracy_and_confusions_by_hand():
    result = score(np.eye(4)[[0, 0, 0, 1, 0, 2, 1]], part_of([0, 0, 0, 0, 1, 2, 2]), "abcd")
    assert (result.correct_images, result.scored_images) == (4, 7)
    assert result.balanced_accuracy == pytest.approx((3 / 4 + 0 + 1 / 2) / 3)
    assert result.confusion == {"a": {"a": 3, "b": 1}, "b": {"a": 1}, "c": {"b": 1, "c": 1}}
    assert result.accuracy_interval == pytest.approx(tuple(binomtest(4, 7).proportion_ci()))


@pytest.mark.parametrize("total", [1, 2, 5, 30])
def test_intervals_cover_the_truth_however_few_the_images(total):
    low, high = np.array([exact_interval(right, total) for right in range(total + 1)]).T
    for truth in np.linspace(0, 1, 101):
        covering = np.flatnonzero((low <= truth) & (truth <= high))
        assert binom.pmf(covering, total, truth).sum() >= 0.95


def test_a_class_is_never_right_only_if_no_domain_gets_it():
    first = score(np.eye(3)[[0, 0, 0]], part_of([0, 1, 2]), "abc")
    second = score(np.eye(3)[[1, 0]], part_of([1, 2]), "abc")
    assert classes_never_right([first, second]) == {"c": 2}


def test_a_domain_of_unknown_classes_alone_has_their_accuracy():
    result = score(logits_for([0.6, 0.9, 0.5]), part_of([-1] * 3, [0, 1, 2]), "ab", Rejection(0.7))
    assert (result.accuracy, result.h_score, result.unknown_accuracy) == (None, None, 2 / 3)
