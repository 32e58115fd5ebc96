"""The energy distance, 2E‖X − Y‖ − E‖X − X′‖ − E‖Y − Y′‖ (Székely and Rizzo 2013).

Each mean is taken over pairs of different images, so the estimate is unbiased: it has no floor, and
for like domains it falls on either side of zero. Half of the true value is a lower bound on W1.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from edm_theory.maths.transport import point_sets
from edm_train.base.errors import InputError


def energy_distance(x: ArrayLike, y: ArrayLike) -> float:
    """Between independent samples of n × d and m × d."""
    first, second = point_sets(x, y)
    if min(len(first), len(second)) < 2:
        raise InputError("An energy distance needs at least two rows of each sample.")
    return float(2 * pairwise(first, second).mean()) - spread(first) - spread(second)


def energy_matrix(samples: Sequence[np.ndarray]) -> np.ndarray:
    """Between every two independent samples, of any sizes."""
    sizes = np.array([*map(len, samples)])
    points = np.vstack(samples, dtype=float)
    starts = sizes.cumsum() - sizes
    means = np.zeros((len(sizes), len(sizes)))
    for n, end in enumerate(sizes.cumsum()):
        to_earlier = pairwise(points[:end], points[starts[n] : end]).mean(axis=1)
        totals = np.add.reduceat(to_earlier, starts[: n + 1])
        means[n, : n + 1] = means[: n + 1, n] = totals / sizes[: n + 1]
    spreads = means.diagonal() * sizes / (sizes - 1)  # Without each point's distance to itself.
    return (2 * means - spreads - spreads[:, None]) * (1 - np.eye(len(sizes)))


def spread(points: np.ndarray) -> float:
    """E‖X − X′‖, from n × d."""
    distances = pairwise(points.astype(float), points.astype(float))
    return float((distances.sum() - distances.trace()) / (len(points) * (len(points) - 1)))


def pairwise(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """‖x_i − y_j‖, in the arrays' own precision."""
    centre = y.mean(axis=0)  # Far from the origin, the squares would cancel.
    x, y = x - centre, y - centre
    squares = (x * x).sum(axis=1)[:, None] + (y * y).sum(axis=1) - 2 * x @ y.T
    return np.sqrt(squares.clip(min=0, out=squares), out=squares)


def stratification_bias(points: np.ndarray, labels: np.ndarray) -> float:
    """How far the mean distance within a sample with fixed class counts overstates E‖X − X′‖.

    Two independent draws share a class with probability Σp², but two rows of such a sample do so
    less often, by (1 − Σp²)/(n − 1). Left in, this makes small domains seem too close.
    """
    distances = pairwise(points.astype(float), points.astype(float))
    is_same_class = labels[:, None] == labels
    is_classmate = is_same_class & ~np.eye(len(labels), dtype=bool)
    if not is_classmate.any() or is_same_class.all():
        return 0.0
    same_if_independent = is_same_class.mean()
    same_in_sample = is_classmate.sum() / (len(labels) * (len(labels) - 1))
    farther_between_classes = distances[~is_same_class].mean() - distances[is_classmate].mean()
    return float((same_if_independent - same_in_sample) * farther_between_classes)
