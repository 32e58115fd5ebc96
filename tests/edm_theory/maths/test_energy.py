from itertools import product

import numpy as np
import pytest
from scipy import stats

from edm_theory.maths.energy import energy_distance, energy_form, mean_distances
from edm_theory.maths.transport import w1


def test_it_agrees_with_scipy_on_a_line_and_half_of_it_is_below_w1():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=1500), rng.normal(2, 3, 1200)
    found = energy_distance(x[:, None], y[:, None])
    assert found == pytest.approx(stats.energy_distance(x, y) ** 2, abs=0.01)
    assert found / 2 < stats.wasserstein_distance(x, y)


def test_like_domains_give_zero_where_w1_has_a_floor_even_far_from_the_origin():
    samples = np.random.default_rng(0).normal(size=(200, 2, 10, 64))
    values = [energy_distance(*pair) for pair in samples]
    assert abs(np.mean(values)) < 3 * stats.sem(values) < 0.01 * w1(*samples[0])
    assert energy_distance(*samples[0] + np.eye(64)[0] * 1e9) == pytest.approx(values[0], abs=1e-5)


def test_the_form_is_the_plain_sum_over_pairs_of_different_images(monkeypatch):
    monkeypatch.setattr("edm_theory.maths.energy.BLOCK_ROWS", 8)
    rng = np.random.default_rng(0)
    target, domains = rng.normal(size=(6, 3)), rng.normal(size=(5, 4, 3))
    images = np.array([rng.permutation(6)[:4] for _ in range(5)])

    def mean(x, y, x_ids, y_ids):
        pairs = product(zip(x, x_ids, strict=True), zip(y, y_ids, strict=True))
        return np.mean([np.linalg.norm(a - b) for (a, i), (b, j) in pairs if i != j])

    ids = -1 - np.arange(6)
    to = [mean(target, domains[n], ids, images[n]) for n in range(5)]
    expected = [
        to[n] + to[k] - mean(domains[n], domains[k], images[n], images[k])
        for n, k in product(range(5), repeat=2)
    ] - mean(target, target, ids, ids)
    assert energy_form(target, domains, images).ravel() == pytest.approx(expected)
    first = mean_distances(domains[:2], images[:2])
    assert energy_form(target, domains, images, first).ravel() == pytest.approx(expected)
