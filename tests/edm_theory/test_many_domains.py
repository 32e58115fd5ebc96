"""Dozens of domains: the radius against real ones."""

import numpy as np
import pytest

from edm_theory.api import from_features, radius
from edm_theory.maths.radius import fit_exponent

SOURCES, TARGETS, ROWS = 16, 30, 40


@pytest.fixture
def many(npz):
    """Each domain moves three classes' clusters by its own shift. Sources are split by class."""

    def write(spread=1.0):
        rng, count = np.random.default_rng(0), SOURCES + TARGETS
        label = np.tile(np.arange(ROWS) % 4, count)
        shifts = spread * rng.normal(size=(count, 4)).repeat(ROWS, axis=0)
        is_source = np.arange(count * ROWS) < SOURCES * ROWS
        return npz(
            features=6 * np.eye(4)[label] + shifts + rng.normal(size=shifts.shape),
            label=label,
            domain=np.repeat([f"d{index:02}" for index in range(count)], ROWS),
            role=np.where(is_source, "source", "target"),
            split=np.where(
                is_source, np.tile(np.repeat(["train", "val"], [24, 16]), count), "test"
            ),
            head_weight=np.eye(4),
            head_bias=np.zeros(4),
        )

    return write


def test_real_domains_shorten_the_radius(edm_theory, many):
    found = edm_theory("radius", "--features", many(), "--real", "--repeats", 30, "--json")
    energy = found["energy"]["curves"]["real"]["r"]
    assert found["n"] == [1, 2, 4, 8, 16] and list(found["curves"]) == ["real"]
    assert energy == sorted(energy, reverse=True) and energy[-1] < energy[0] / 2
    assert found["energy"]["exponents"]["real"]["low"] > 0


def test_a_split_by_class_does_not_make_like_domains_seem_closer_than_zero(many):
    subject = from_features(many(spread=0), target="d20")
    found = radius(subject, real=True, definition="mean", estimator="energy", repeats=60)
    # Uncorrected it is −0.4. The target's own fixed counts leave a third of that.
    assert -0.2 < found.curves["real"].r[-1] < 0.05


def test_the_exponent_of_a_known_rate():
    n = [1, 2, 4, 8]
    r = 3 / np.sqrt(n) + np.random.default_rng(0).normal(0, 0.1, (200, 4))
    found = fit_exponent(n, r)
    assert found.low < 0.5 < found.high < found.low + 0.05
    assert fit_exponent(n, r - r.mean(axis=0)) is None
