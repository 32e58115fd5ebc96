"""Dozens of domains: real ones in the radius, a guarantee for a new one, and short output."""

import numpy as np
import pytest
from edm_theory.maths.real_radius import fit_exponent

from edm_theory.api import distances, from_features, radius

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
    pairs = np.array(distances(subject, estimator="energy", repeats=10).distance)[
        :SOURCES, :SOURCES
    ]
    assert abs(pairs.mean()) < 0.1


def test_the_exponent_of_a_known_rate():
    n = [1, 2, 4, 8]
    r = 3 / np.sqrt(n) + np.random.default_rng(0).normal(0, 0.1, (200, 4))
    found = fit_exponent(n, r)
    assert found.low < 0.5 < found.high < found.low + 0.05
    assert fit_exponent(n, r - r.mean(axis=0)) is None


def test_the_bound_certifies_a_new_domain(edm_theory, many):
    flags = "--features", many(), "--repeats", 2
    found = edm_theory("bound", *flags, "--json")["new_domain"]
    arrays = np.load(flags[1])
    wrong = (arrays["features"].argmax(1) != arrays["label"])[SOURCES * ROWS :].reshape(TARGETS, -1)
    assert (found["domains"], found["measured"]) == (TARGETS, pytest.approx(wrong.mean()))
    assert found["tail_bound"] == wrong.mean(axis=1).max()
    assert found["measured"] < found["bound"] < found["measured"] + 0.12
    printed = edm_theory("bound", *flags, "--epsilon", 0.05)
    assert "needs 59 held-out ones: 29 more" in printed and len(printed.splitlines()) < 50


def test_output_stays_short(edm_theory, many, monkeypatch):
    monkeypatch.setattr("edm_theory.reporting.build.draw", lambda *panels: [])
    assert len(edm_theory("distances", "--features", many(), "--repeats", 2).splitlines()) < 25
    printed = edm_theory("report", "--features", many(), "--repeats", 2)
    assert "on average over 30 targets" in printed and len(printed.splitlines()) < 35


def test_the_energy_distance_stands_beside_w1(edm_theory, many):
    flags = (
        "--features",
        many(spread=4),
        "--sources",
        "d00",
        "d01",
        "--target",
        "d20",
        "--repeats",
        40,
        "--json",
    )
    both, alone = (edm_theory("distances", *flags, *f) for f in ((), ("--estimator", "energy")))
    assert both["energy"]["distance"] == alone["distance"]
    assert 0 < alone["distance"][0][2] / 2 < both["distance"][0][2]
