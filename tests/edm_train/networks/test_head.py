import numpy as np
import pytest
from scipy.special import softmax

from edm_train.networks.head import (
    choose_penalty,
    class_folds,
    fit_head,
    fit_temperature,
    held_out_logits,
)


def blobs(count=300, classes=3, noise=1.0, seed=0):
    labels = np.arange(count) % classes
    centres = np.random.default_rng(0).normal(size=(classes, 8))
    return centres[labels] + noise * np.random.default_rng(seed + 1).normal(size=(count, 8)), labels


def test_the_head_is_scikit_learns_whatever_the_features_scale():
    from sklearn.linear_model import LogisticRegression

    features, labels = blobs()
    weights = np.linspace(0.2, 2, len(labels))
    centred = features - np.average(features, 0, weights)
    unit = centred / np.sqrt(np.average((centred**2).sum(1), weights=weights))
    unit = np.column_stack([unit, np.ones(len(unit))])
    reference = LogisticRegression(C=0.5, fit_intercept=False, tol=1e-8).fit(unit, labels, weights)
    moved = 40 * features + 100
    head = fit_head(moved, labels, 3, weights, penalty=2)
    np.testing.assert_allclose(head.probabilities(moved), reference.predict_proba(unit), atol=3e-3)


@pytest.mark.parametrize("present", [1, 3])
def test_a_class_without_images_is_never_the_answer(present):
    features, labels = blobs(classes=present)
    probabilities = fit_head(features, labels, 5).probabilities(features)
    assert 0 < probabilities[:, present:].max() < 0.05


def test_held_out_logits_cannot_recall_random_labels():
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(200, 400)), rng.integers(2, size=200)
    folds = np.where(np.arange(200) < 20, -1, class_folds(labels))
    logits = held_out_logits(features, labels, 2, folds, penalty=0.01)
    assert np.isnan(logits[:20]).all()
    assert np.mean(logits[20:].argmax(1) == labels[20:]) < 0.62


def test_the_penalty_falls_only_where_left_out_sources_gain():
    features, labels = blobs(600, classes=60, noise=0.1)
    sources, weights = np.arange(600) // 300, np.ones(600)
    assert choose_penalty(*blobs(600), 3, sources, weights) == 1
    # One direction that says nothing of the class now holds nearly all the variance.
    features = np.column_stack([features, np.random.default_rng(5).normal(0, 100, 600)])
    penalty = choose_penalty(features, labels, 60, sources, weights)
    answers = fit_head(features, labels, 60, penalty=penalty).logits(features).argmax(1)
    assert np.mean(answers == labels) > 0.95


def test_the_temperature_undoes_a_known_scaling():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(5_000, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    assert fit_temperature(logits / 50, labels) == pytest.approx(0.02, rel=0.05)


@pytest.mark.parametrize("count", [8, 98])
def test_no_mistakes_support_only_as_much_confidence_as_their_number(count):
    labels = np.arange(count) % 2
    logits = np.eye(2)[labels]
    confidence = softmax(logits / fit_temperature(logits, labels), axis=1).max(1)
    np.testing.assert_allclose(confidence, (count + 1) / (count + 2), atol=1e-3)
