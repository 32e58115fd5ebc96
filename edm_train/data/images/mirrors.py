"""Finding classes that are mirror images of each other, such as left and right knees.

A random flip gives such an image the wrong label. To find them, a linear classifier is fitted to
the thumbnails, and is shown held-out ones both as they are and mirrored.
"""

import numpy as np

from edm_train.data.images.copies import SIDE

MOST_PER_CLASS = 200
MOST_IMAGES = 10_000
"""These two bound the time. Set by hand."""
FOLDS = 5
GRID = 8
"""Brightness is averaged over this many cells a side."""
DIRECTIONS = 16
"""Edges are counted in this many directions, wherever in the picture they lie."""
RIDGE = 0.1
"""The penalty for each image, on standardised features. Set by hand."""
LEAST_SWAPPED = 1 / 3
"""Mirroring must turn this share of each of two classes into the other. Set by hand."""
STANDARD_ERRORS = 3
"""It must also be this far from chance, since every pair of classes is tried."""


def mirrored_classes(thumbnails: np.ndarray, labels: np.ndarray) -> list[tuple[int, int]]:
    """The pairs of labels that mirroring turns into each other."""
    classes = int(labels.max()) + 1
    rng = np.random.default_rng(0)
    per_class = min(MOST_PER_CLASS, MOST_IMAGES // classes)
    drawn = [rng.permutation(np.flatnonzero(labels == c))[:per_class] for c in range(classes)]
    rows = np.concatenate(drawn)
    labels = labels[rows]
    greys = thumbnails[rows, :SIDE].astype(np.float32)
    colours = thumbnails[rows, SIDE].reshape(-1, 4, 4, 2).astype(np.float32)
    plain = _features(greys, colours)
    mirrored = _features(greys[:, :, ::-1], colours[:, :, ::-1])

    # Entry (a, b) counts the images of class a that become, or cease to be, class b when mirrored.
    gained, lost = np.zeros((2, classes, classes))
    as_they_are, when_mirrored = _held_out_classes(plain, mirrored, labels)
    has_changed = as_they_are != when_mirrored
    np.add.at(gained, (labels[has_changed], when_mirrored[has_changed]), 1)
    np.add.at(lost, (labels[has_changed], as_they_are[has_changed]), 1)

    net = gained - lost
    is_large = net > LEAST_SWAPPED * np.bincount(labels, minlength=classes)[:, None]
    # McNemar's test, on both directions of a pair together.
    changes = gained + lost
    is_certain = net + net.T > STANDARD_ERRORS * np.sqrt(changes + changes.T)
    first, second = np.nonzero(np.triu(is_large & is_large.T & is_certain, k=1))
    return list(zip(first.tolist(), second.tolist(), strict=True))


def _features(greys: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Where each picture is bright, where it is coloured, and which way its edges face."""
    count = len(greys)
    cells = greys.reshape(count, GRID, SIDE // GRID, GRID, -1).mean(axis=(2, 4)).reshape(count, -1)
    down, across = np.gradient(greys, axis=(1, 2))
    directions = np.rint(np.arctan2(down, across) * DIRECTIONS / (2 * np.pi)) % DIRECTIONS
    energy = down**2 + across**2
    edges = np.stack([(energy * (directions == d)).sum(axis=(1, 2)) for d in range(DIRECTIONS)], 1)
    edges /= edges.sum(axis=1, keepdims=True).clip(min=1)
    return np.hstack([cells, colours.reshape(count, -1), np.sqrt(edges)]).astype(float)


def _held_out_classes(plain: np.ndarray, mirrored: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each image's class, plain and mirrored, by ridge regression on the other folds' images."""
    both = (np.stack([plain, mirrored]) - plain.mean(axis=0)) / plain.std(axis=0).clip(min=1e-3)
    one_hot = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    # Scaled so that a rare class weighs as much as a common one.
    wanted = (one_hot - one_hot.mean(axis=0)) / one_hot.mean(axis=0).clip(min=1e-9)
    folds = np.arange(len(labels)) % FOLDS
    found = np.zeros((2, len(labels)), int)
    for fold in range(FOLDS):
        fitted = both[0, folds != fold]
        gram = fitted.T @ fitted + RIDGE * len(labels) * np.eye(fitted.shape[1])
        weights = np.linalg.solve(gram, fitted.T @ wanted[folds != fold])
        found[:, folds == fold] = (both[:, folds == fold] @ weights).argmax(axis=2)
    return found
