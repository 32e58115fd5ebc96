import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from edm_theory.maths.heads import HeadFitter, mean_loss, with_bias
from edm_theory.maths.transport import w1


def labelled(rng, count, width=5):
    labels = np.arange(count) % 3
    return 3 * np.eye(width)[labels] + rng.normal(size=(count, width)), labels


@pytest.mark.parametrize("width", [5, 100])
def test_a_head_is_scikit_learns_logistic_regression(width):
    rng = np.random.default_rng(0)
    features, labels = labelled(rng, 60, width)
    shares = rng.dirichlet(np.ones(60), size=2)
    heads = HeadFitter(3, penalty=0.05).fit_weighted(features, labels, shares)
    reference = LogisticRegression(C=20, fit_intercept=False, tol=1e-8)
    reference.fit(with_bias(features), labels, sample_weight=shares[1])
    assert heads[1] == pytest.approx(reference.coef_.T.ravel(), abs=2e-3)
    truth = reference.predict_proba(with_bias(features))[np.arange(60), labels]
    assert mean_loss(heads[1:], features, labels) == pytest.approx(1 - truth.mean(), abs=1e-3)


def test_heads_tell_apart_domains_that_differ_only_in_their_labels():
    rng = np.random.default_rng(0)
    (first, labels), (second, _) = labelled(rng, 150), labelled(rng, 150)
    fitter = HeadFitter.scaled_to(first, 3)
    heads = fitter.fit(first, labels, rng)
    floor = w1(heads, fitter.fit(second, labels, rng))
    assert w1(heads, fitter.fit(second, (labels + 1) % 3, rng)) > 3 * floor > 0


def test_the_penalty_is_scaled_without_copying_the_features():
    features = np.full((4000, 250), 2, dtype=np.float32)
    tracemalloc.start()
    penalty = HeadFitter.scaled_to(features, 2).penalty
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert penalty == pytest.approx(1.001) and peak < features.nbytes
