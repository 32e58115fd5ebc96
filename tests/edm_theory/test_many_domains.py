"""Dozens of domains: the radius against real ones."""

import numpy as np

from edm_theory.api import from_features, radius
from edm_theory.maths.radius import fit_exponent

SOURCES = 16
TARGETS = 30


def test_real_domains_shorten_the_radius(edm_theory, sites):
    file = sites(SOURCES, TARGETS)
    found = edm_theory("radius", "--features", file, "--real", "--repeats", 30, "--json")
    energy = found["curves"]["real"]["r"]
    assert found["n"] == [1, 2, 4, 8, 16] and list(found["wasserstein"]["curves"]) == ["real"]
    assert energy == sorted(energy, reverse=True) and energy[-1] < energy[0] / 2
    assert found["exponents"]["real"]["low"] > 0


def test_a_split_by_class_does_not_make_like_domains_seem_closer_than_zero(sites):
    subject = from_features(sites(SOURCES, TARGETS, spread=0), target="d20")
    found = radius(subject, real=True, definition="mean", estimator="energy", repeats=60)
    # Uncorrected it is −0.4. The target's own fixed counts leave a third of that.
    assert -0.2 < found.curves["real"].r[-1] < 0.05


def test_the_exponent_of_a_known_rate():
    n = [1, 2, 4, 8]
    r = 3 / np.sqrt(n) + np.random.default_rng(0).normal(0, 0.1, (200, 4))
    found = fit_exponent(n, r)
    assert found.low < 0.5 < found.high < found.low + 0.05
    assert fit_exponent(n, r - r.mean(axis=0)) is None
