import numpy as np
import pytest

from edm_train.data.partition import Part
from edm_train.inference.scores import (
    auroc,
    chance_level,
    h_score,
    is_near_chance,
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
    result = score(logits, Part("t", "test", np.arange(8), labels, unknown), "ab", threshold=0.7)
    assert (result.images, result.scored_images, result.accuracy) == (8, 4, 3 / 4)
    assert result.class_accuracy == {"a": 1, "b": 1 / 2}
    assert result.h_score == pytest.approx(2 * (2 / 4) * (1 / 3) / (2 / 4 + 1 / 3))
    # The eighth of ten thresholds from 0.55 to 0.95, 0.861, keeps two and rejects all three.
    assert result.h_score_oracle == pytest.approx(2 * (2 / 4) / (2 / 4 + 1))
    assert result.auroc == pytest.approx((3 + 3 + 1 + 2) / 12)


def test_an_image_at_the_threshold_is_accepted():
    right, at = np.array([True]), np.array([0.5])
    assert h_score(right, at, np.array([0.5, 0.4]), 0.5) == pytest.approx(2 / 3)
    assert h_score(~right, at, at, 0.5) == 0


def test_auroc_counts_ties_as_half():
    known, unknown = np.random.default_rng(0).integers(5, size=(2, 30))
    wins = (known[:, None] > unknown) + (known[:, None] == unknown) / 2
    assert auroc(known, unknown) == pytest.approx(wins.mean())


def test_the_threshold_rejects_a_twentieth_of_validation():
    assert rejection_threshold(logits_for(np.linspace(0.5, 0.9, 21))) == pytest.approx(0.52)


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
