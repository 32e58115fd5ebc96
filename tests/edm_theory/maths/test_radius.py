from itertools import product

import numpy as np
import pytest
from scipy.optimize import linprog

from edm_theory.maths.cross_fitting import EnergyEstimate
from edm_theory.maths.energy_folds import Change, EnergyFold, PairedFold
from edm_theory.maths.radius import (
    GAP,
    Reach,
    convex_hull,
    distance_to_points,
    distance_to_span,
    doublings,
    mixture_hulls,
)
from edm_theory.maths.transport import euclidean_cost
from edm_train.base.errors import RunError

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


@pytest.mark.parametrize(("definition", "expected"), [("hull", 2), ("nearest", 2), ("mean", 4)])
def test_each_definition_on_known_points(definition, expected):
    points = np.array([[-4.0, 0], [4, 0], [0, 1]])
    assert distance_to_points(np.array([0.0, 3]), points, definition) == pytest.approx(expected)


def test_counts_double_and_end_at_the_largest():
    assert [doublings(k) for k in (0, 1, 4, 6)] == [[0], [0, 1], [0, 1, 2, 4], [0, 1, 2, 4, 6]]


@pytest.mark.parametrize(("definition", "expected"), [("hull", 7), ("nearest", 7), ("mean", 5)])
def test_the_choice_is_made_on_one_fold_and_measured_on_the_other(definition, expected):
    # The second source looks best on fold A, at 1, but lies at 7 on fold B.
    reach = Reach(np.zeros((2, 1, 1)), np.array([2.0, 3, 1, 7]).reshape(2, 2, 1, 1))
    assert reach.along([2], definition)[0] == [expected]


def test_the_energy_distance_is_the_plain_sum_over_pairs_of_different_images():
    rng = np.random.default_rng(0)
    sizes = 300, 4, 7
    samples = [1e6 + rng.normal(size=(size, 3)) for size in sizes]
    images = [100 + np.arange(300), np.arange(4), np.arange(7)]

    def mean(n, k):
        distances = np.linalg.norm(samples[n][:, None] - samples[k], axis=2)
        return distances[images[n][:, None] != images[k]].mean()

    signed = -1, 0.3, 0.7
    expected = -sum(signed[n] * signed[k] * mean(n, k) for n, k in product(range(3), repeat=2))
    found = EnergyFold(samples, np.concatenate(images)).distance(np.array(signed[1:]), "hull")
    assert found == pytest.approx(expected, abs=0.02)


def test_the_weights_of_a_mixture_are_recovered():
    rng = np.random.default_rng(0)
    centres = 10 * np.eye(3)
    target = centres[np.repeat([0, 1], [150, 50])] + rng.normal(size=(200, 3))
    fold = EnergyFold([target, *centres[:, None] + rng.normal(size=(3, 200, 3))], np.arange(800))
    assert fold.choose(3, "hull") == pytest.approx([0.75, 0.25, 0], abs=0.03)


@pytest.mark.parametrize("shift", [0, 1.5])
def test_the_interval_covers_the_truth_although_repeats_share_their_images(shift):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 200_000, 4))
    far, near = (np.linalg.norm(x - y + [by, 0, 0, 0], axis=1).mean() for by in (shift, 0))

    def interval():
        points = rng.normal(size=(80, 4)) + np.repeat([[shift, 0, 0, 0], [0, 0, 0, 0]], 40, axis=0)
        splits = (rng.permuted(np.arange(80).reshape(2, 40), axis=1) for _ in range(4))
        folds = [
            [EnergyFold(points[rows], rows.ravel()) for rows in np.hsplit(s, 2)] for s in splits
        ]
        return EnergyEstimate.of(folds, [1], "hull").interval()

    found = [interval() for _ in range(150)]
    assert np.mean([each.low <= 2 * (far - near) <= each.high for each in found]) >= 0.92
    clear = np.mean([each.low > 0 for each in found])
    assert clear > 0.9 if shift else clear < 0.025


def test_the_span_reaches_beyond_the_hull_but_not_out_of_its_plane():
    points = np.pad(TRIANGLE, ((0, 0), (0, 1))) + 7
    assert distance_to_span(np.array([-50.0, 90, 10]), points) == pytest.approx(3)
    assert distance_to_span(np.array([7.0, 7, 11]), points[:1]) == pytest.approx(4)


def test_the_paired_distance_is_the_plain_sum_over_pairs_of_different_images():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(30, 3))
    images = rng.permutation(30)
    target, first, second = np.split(np.arange(30), [12, 20])
    altered = [np.array([13, 21, 25]), np.array([21, 14])]
    changes = [Change(images[rows], rng.normal(size=(len(rows), 3))) for rows in altered]
    fold = PairedFold(
        EnergyFold([points[rows] for rows in (target, first, second)], images), changes
    )

    # The synthetic domains have weights 0.3 and 0.4, and each source is half of their pool.
    real = (-1, target), (0.1 + 0.35, first), (0.2 + 0.35, second)
    terms = [(weight, points[rows], rows) for weight, rows in real]
    for weight, rows, change in zip((0.3, 0.4), altered, changes, strict=True):
        terms += [(weight, change.altered, rows), (-weight, points[rows], rows)]
    expected = 0
    for (a, x, x_rows), (b, y, y_rows) in product(terms, repeat=2):
        distances = np.linalg.norm(x[:, None] - y, axis=2)
        is_other = x_rows[:, None] != y_rows
        by_row, by_column = (distances.mean(axis, where=is_other).mean() for axis in (1, 0))
        expected -= a * b * (by_row + by_column) / 2
    found = fold.distance(np.array([0.1, 0.2, 0.3, 0.4]), "hull")
    assert found == pytest.approx(expected, abs=1e-5)
