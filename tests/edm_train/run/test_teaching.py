import numpy as np
import pytest

from edm_train.networks.head_problem import HeadProblem
from edm_train.run.teaching import review

CLASSES = ["a", "b", "c"]


def sources_and_site(site_labels, sources=300):
    """The site's first two classes differ along an axis on which the sources do not."""
    rng = np.random.default_rng(0)
    labels = np.append(np.arange(sources) % 3, site_labels)
    taught = np.arange(len(labels)) >= sources
    features = np.eye(40)[labels + 3 * taught] + 0.1 * rng.normal(size=(len(labels), 40))
    return features, labels, taught


def problem(features, labels, taught):
    return HeadProblem(
        features=features, labels=labels, domains=taught, is_taught=taught, classes=3
    )


def test_a_round_counts_its_new_labels_before_and_after():
    features, labels, taught = sources_and_site(np.arange(30) % 2)
    before = np.append(np.full(10, -1), np.zeros(20, int))
    found = review(problem(features, labels, taught), CLASSES, before, changed=0.4)
    assert (found.labels, found.right, found.unlabelled_classes) == (30, 30, ["c"])
    assert (found.new_labels, found.new_right_before, found.new_right) == (20, 10, 20)
    assert found.more_helps
    assert not review(problem(features, labels, taught), CLASSES, before, changed=0.01).more_helps


def test_labels_that_can_only_be_memorised_gain_nothing():
    features, labels, taught = sources_and_site(np.arange(60) % 2, sources=30)
    features = np.hstack([features, 3 * np.eye(len(labels))])
    labels[taught] = np.random.default_rng(1).integers(2, size=60)
    found = review(problem(features, labels, taught), CLASSES, np.full(taught.sum(), -1), None)
    assert found.right / 60 == pytest.approx(0.5, abs=0.2)


def test_a_label_is_not_judged_by_its_own_copies():
    groups = np.arange(120) // 3
    features, labels, taught = sources_and_site(np.zeros(120, int), sources=30)
    features = np.hstack([features, np.pad(3 * np.eye(40)[groups], [(30, 0), (0, 0)])])
    labels[taught] = groups % 2
    found = review(
        problem(features, labels, taught), CLASSES, np.full(taught.sum(), -1), None, groups
    )
    assert found.right / 120 < 0.7
