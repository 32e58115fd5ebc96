import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance

from edm_theory.maths.transport import (
    euclidean_cost,
    sinkhorn_divergence,
    sliced_w1,
    solve,
    w1,
)
from edm_train.base.errors import InputError, RunError


@pytest.fixture
def cloud():
    return np.random.default_rng(0).normal(size=(60, 8))


def test_a_shift_costs_its_length_not_its_square(cloud):
    assert w1(cloud, cloud + np.array([3, 4, 0, 0, 0, 0, 0, 0])) == pytest.approx(5)


def test_unequal_samples_on_a_line_match_the_closed_form(cloud):
    x, y = cloud[:, :1], 2 * cloud[:37, 1:2] + 1
    expected = wasserstein_distance(x[:, 0], y[:, 0])
    assert w1(x, y) == pytest.approx(expected)
    assert sliced_w1(x, y) == pytest.approx(expected)


def test_equal_samples_match_the_best_assignment(cloud):
    cost = cdist(cloud[:30], cloud[30:])
    assert w1(cloud[:30], cloud[30:]) == pytest.approx(cost[linear_sum_assignment(cost)].mean())


def test_float32_rows_far_from_the_origin_are_at_zero_from_their_copy():
    x = (np.random.default_rng(0).normal(size=(50, 512)) + 1000).astype(np.float32)
    assert w1(x, x.copy()) < 1e-5


def test_weights_are_normalised_and_may_be_zero():
    assert solve([[1.0, 5.0, 9.0]], None, [3, 1, 0]).cost == pytest.approx(2)


def test_sliced_distance_of_a_shift_in_the_plane_is_two_over_pi_of_it(cloud):
    plane = cloud[:, :2]
    assert sliced_w1(plane, plane + np.array([3, 4]), 4000) == pytest.approx(10 / np.pi, rel=0.03)


def test_sinkhorn_is_debiased_and_approaches_w1(cloud):
    other = cloud[::-1] * 1.5 + 2
    exact = w1(cloud, other)
    assert sinkhorn_divergence(cloud, cloud, 1.0) == pytest.approx(0, abs=1e-9)
    errors = [abs(sinkhorn_divergence(cloud, other, eps) - exact) for eps in (1.0, 0.1, 0.02)]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 0.01 * exact


def test_sinkhorn_between_two_points_is_their_distance():
    assert sinkhorn_divergence([[0.0, 0.0]], [[3.0, 4.0]], 1e-3) == pytest.approx(5)


@pytest.mark.filterwarnings("ignore:numItermax")
def test_a_capped_simplex_raises(cloud):
    with pytest.raises(RunError, match="did not converge"):
        solve(euclidean_cost(cloud[:30], cloud[30:]), max_iterations=5)


@pytest.mark.parametrize(("epsilon", "iterations"), [(0.05, 1), (1e-6, 500)])
def test_a_capped_or_underflowing_sinkhorn_raises(cloud, epsilon, iterations):
    with pytest.raises(RunError, match="did not converge"):
        sinkhorn_divergence(cloud[:20], cloud[20:], epsilon, iterations)


@pytest.mark.parametrize("metric", [w1, sliced_w1, lambda x, y: sinkhorn_divergence(x, y, 1.0)])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.full((5, 8), np.nan), "NaN"),
        (np.full((5, 8), np.inf), "infinity"),
        (np.ones((5, 7)), "8 values with rows of 7"),
        (np.ones((0, 8)), "not empty"),
        (np.ones(8), "rows × columns"),
    ],
)
def test_bad_samples_are_refused(cloud, metric, bad, message):
    with pytest.raises(InputError, match=message):
        metric(cloud, bad)


@pytest.mark.parametrize("weights", [[1, -1], [0, 0], [1], [1, np.nan]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(InputError, match="2 finite weights"):
        solve(np.ones((2, 2)), weights)


@pytest.mark.parametrize("huge", [1e7, 1e10, -1e15, 1e30])
@pytest.mark.parametrize("rows", [slice(1), slice(20), slice(None)])
def test_a_huge_coordinate_that_both_samples_share_changes_nothing(huge, rows):
    x, y = np.random.default_rng(0).normal(size=(2, 50, 8))
    x[rows, 0] = y[rows, 0] = huge
    cost = cdist(x, y)
    assert w1(x, y) == pytest.approx(cost[linear_sum_assignment(cost)].mean(), rel=1e-6)
