"""Seeded simulations of the bounds that claim a probability."""

import numpy as np
import pytest
from scipy.stats import binom

from edm_theory.maths.few_labels import error_interval, estimate_error
from edm_theory.maths.new_domain import new_domain_certificate
from edm_train.errors import InputError

TRIALS = 300
FEWEST_HELD = binom.ppf(0.01, TRIALS, 0.95)
"""A true 95% falls below this once in a hundred simulations."""


@pytest.mark.parametrize("error", [0.03, 0.4])
@pytest.mark.parametrize("judge", ["perfect", "misses some", "random", "contrary"])
def test_fifty_labels_cover_the_error_with_any_judge(error, judge):
    rng = np.random.default_rng(0)
    wrong = rng.random(200) < error
    suspect = {
        "perfect": wrong,
        "misses some": wrong & (rng.random(200) < 0.8),
        "random": rng.random(200) < 0.3,
        "contrary": ~wrong,
    }[judge]
    samples = [rng.permutation(200)[:50] for _ in range(TRIALS)]
    low, high = np.transpose([error_interval(suspect, own, wrong[own]) for own in samples])
    assert np.sum((low <= wrong.mean() + 1e-9) & (wrong.mean() <= high + 1e-9)) >= FEWEST_HELD
    assert np.mean(high - low) < 0.27
    misses = [estimate_error(1.0 * suspect, own, wrong[own]) - wrong.mean() for own in samples]
    alone = [wrong[own].mean() - wrong.mean() for own in samples]
    most = 0.7 if judge == "perfect" else 1.02
    assert np.abs(misses).mean() <= most * np.abs(alone).mean()


@pytest.mark.parametrize(
    ("draw", "mean", "ninth_decile"),
    [
        (lambda rng: rng.uniform(0, 0.1, 60), 0.05, 0.09),
        (lambda rng: 1.0 * (rng.random(60) < 0.06), 0.06, 0),
        (lambda rng: rng.random(60), 0.5, 0.9),
    ],
    ids=["all small", "a few total failures", "any error"],
)
def test_the_guarantee_for_a_new_domain_holds(draw, mean, ninth_decile):
    rng = np.random.default_rng(0)
    found = [new_domain_certificate(draw(rng)) for _ in range(TRIALS)]
    assert sum(own.bound >= mean for own in found) >= FEWEST_HELD
    assert sum(own.tail_bound >= ninth_decile for own in found) >= FEWEST_HELD
    assert np.mean([own.bound for own in found]) < mean + 0.15


def test_a_hundred_domains_certify_within_four_points_and_the_tail_needs_29():
    errors = np.random.default_rng(0).binomial(120, 0.04, 100) / 120
    assert new_domain_certificate(errors).bound < errors.mean() + 0.04
    assert new_domain_certificate(errors[:28]).tail_bound is None
    assert new_domain_certificate(errors[:29]).tail_bound == errors[:29].max()
    with pytest.raises(InputError, match="between 0 and 1"):
        new_domain_certificate([0.1, np.nan])
