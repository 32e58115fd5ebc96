import numpy as np
import pytest
from scipy import stats

from edm_theory.maths.energy import energy_distance, energy_matrix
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


def test_the_matrix_holds_each_pairs_distance():
    domains = np.split(np.random.default_rng(0).normal(size=(20, 3)), [2, 9, 12])
    expected = [[energy_distance(x, y) * (x is not y) for x in domains] for y in domains]
    assert energy_matrix(domains) == pytest.approx(np.array(expected), abs=1e-6)
