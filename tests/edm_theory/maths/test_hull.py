import numpy as np
import pytest
from scipy.optimize import linprog

from edm_theory.maths.hull import GAP, convex_hull, mixture_hulls
from edm_theory.maths.transport import euclidean_cost
from edm_train.errors import RunError

TRIANGLE = np.array([[0.0, 0.0], [2.0, 0.0], [0.0, 2.0]])


@pytest.mark.parametrize(
    ("target", "distance", "weights"),
    [
        ([0.5, 0.5], 0, [0.5, 0.25, 0.25]),
        ([2, 2], np.sqrt(2), [0, 0.5, 0.5]),
        ([5, -4], 5, [0, 1, 0]),
        ([0.5, -300], 300, [0.75, 0.25, 0]),
    ],
)
def test_distance_to_a_triangle(target, distance, weights):
    hull = convex_hull(np.array(target), TRIANGLE)
    assert hull.distance == pytest.approx(distance, abs=1e-9)
    assert hull.weights == pytest.approx(weights, abs=1e-9)


def test_distance_from_the_origin_to_a_simplex_with_repeated_corners():
    assert convex_hull(np.zeros(6), np.tile(np.eye(6), (5, 1))).distance == pytest.approx(6**-0.5)


def cost_to(target, domains):
    return euclidean_cost(target, np.vstack(domains)).reshape(len(target), len(domains), -1)


def test_a_target_that_is_a_mixture_is_at_zero_with_its_own_weights():
    domains = np.random.default_rng(0).normal(size=(3, 10, 4))
    (hull,) = mixture_hulls(cost_to(np.vstack(domains[[0, 0, 0, 2]]), domains), [3])
    assert hull.distance == pytest.approx(0, abs=1e-6)
    assert hull.weights == pytest.approx([0.75, 0, 0.25], abs=1e-6)


def by_one_linear_program(cost):
    """The plan and the weights as the variables of one problem."""
    rows, count, size = cost.shape
    leaving = np.hstack([np.kron(np.eye(rows), np.ones(count * size)), np.zeros((rows, count))])
    arriving = np.hstack(
        [np.tile(np.eye(count * size), rows), -np.repeat(np.eye(count), size, axis=0) / size]
    )
    totals = np.r_[np.full(rows, 1 / rows), np.zeros(count * size)]
    objective = np.r_[cost.ravel(), np.zeros(count)]
    return linprog(objective, A_eq=np.vstack([leaving, arriving]), b_eq=totals).fun


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_cutting_planes_bracket_the_true_minimum(scale):
    rng = np.random.default_rng(1)
    domains = rng.normal(size=(6, 8, 3)) + rng.normal(size=(6, 1, 3))
    cost = cost_to(rng.normal(size=(20, 3)), domains)
    for count, hull in zip([2, 3, 6], mixture_hulls(cost * scale, [2, 3, 6]), strict=True):
        truth = by_one_linear_program(cost[:, :count]) * scale
        assert hull.gap <= GAP and len(hull.weights) == count
        assert hull.distance * (1 - hull.gap - 1e-6) <= truth <= hull.distance * (1 + 1e-6)
    with pytest.raises(RunError, match="did not converge"):
        mixture_hulls(cost, [6], max_solves=1)
