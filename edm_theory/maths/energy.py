"""The energy distance, 2E‖X − Y‖ − E‖X − X′‖ − E‖Y − Y′‖ (Székely and Rizzo 2013).

Each mean is taken over pairs of different images, so the estimate is unbiased: it has no floor, and
for like domains it falls on either side of zero. Half of the true value is a lower bound on W1.
"""

import numpy as np
from numpy.typing import ArrayLike

from edm_theory.maths.transport import point_sets
from edm_train.errors import InputError

BLOCK_ROWS = 256


def energy_distance(x: ArrayLike, y: ArrayLike) -> float:
    """Between independent samples of n × d and m × d."""
    first, second = point_sets(x, y)
    if min(len(first), len(second)) < 2:
        raise InputError("An energy distance needs at least two rows of each sample.")
    return float(energy_form(first, second[None])[0, 0])


def energy_matrix(domains: np.ndarray) -> np.ndarray:
    """Between every two of N × m × d independent samples."""
    means = mean_distances(domains)
    return 2 * means - means.diagonal() - means.diagonal()[:, None]


def energy_form(
    target: np.ndarray,
    domains: np.ndarray,
    images: np.ndarray | None = None,
    between: np.ndarray | None = None,
) -> np.ndarray:
    """The N × N matrix G for which wᵀGw estimates the distance from the target to Σ w_n D_n.

    G_nk = E‖T − D_n‖ + E‖T − D_k‖ − E‖D_n − D_k‖ − E‖T − T′‖, for a target of t × d, domains of
    N × m × d and weights that sum to one. `images` and `between` are as in `mean_distances`.
    """
    centre = target.mean(axis=0, dtype=np.float64)  # Far from the origin, squares would cancel.
    points = domains.reshape(-1, target.shape[1]) - centre
    to_target = _distances(points, target - centre).reshape(len(domains), -1).mean(axis=1)
    between = mean_distances(domains, images, between)
    return to_target[:, None] + to_target - between - spread(target)


def mean_distances(
    domains: np.ndarray, images: np.ndarray | None = None, between: np.ndarray | None = None
) -> np.ndarray:
    """E‖D_n − D_k‖ for every two of N × m × d domains.

    `images` (N × m) says which image each point is a view of; by default they all differ.
    `between` is this matrix for the first few domains, if it is known already.
    """
    count, size, width = domains.shape
    images = np.arange(count * size).reshape(count, size) if images is None else images
    points = domains - domains[0].mean(axis=0, dtype=np.float64)
    known = np.empty((0, 0)) if between is None else between
    means = np.pad(known, (0, count - len(known)))
    step = max(BLOCK_ROWS // size, 1)
    for n in range(len(known), count, step):
        own, rest = slice(n, n + step), slice(n + step)
        distances = _distances(points[own].reshape(-1, width), points[rest].reshape(-1, width))
        differ = images[own, :, None, None] != images[rest]
        totals = (distances.reshape(differ.shape) * differ).sum((1, 3))
        means[own, rest] = totals / differ.sum((1, 3))
        means[rest, own] = means[own, rest].T
    return means


def spread(points: np.ndarray) -> float:
    """E‖X − X′‖, from n × d."""
    centred = points - points.mean(axis=0, dtype=np.float64)
    distances = _distances(centred, centred)
    return float((distances.sum() - distances.trace()) / (len(points) * (len(points) - 1)))


def _distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    squares = np.einsum("ij,ij->i", x, x)[:, None] + np.einsum("ij,ij->i", y, y) - 2 * (x @ y.T)
    return np.sqrt(squares.clip(min=0, out=squares), out=squares)


def stratification_bias(points: np.ndarray, labels: np.ndarray) -> float:
    """How far the mean distance within a sample with fixed class counts overstates E‖X − X′‖.

    Two independent draws share a class with chance Σp², but two rows of such a sample do so less
    often, by (1 − Σp²)/(n − 1). Left in, this makes small domains seem closer than they are.
    """
    centred = points - points.mean(axis=0, dtype=np.float64)
    distances, alike = _distances(centred, centred), labels[:, None] == labels
    pairs = alike & ~np.eye(len(labels), dtype=bool)
    if not pairs.any() or alike.all():
        return 0.0
    gap = distances[~alike].mean() - distances[pairs].mean()
    return float((alike.mean() - pairs.sum() / (len(labels) * (len(labels) - 1))) * gap)
