"""Finding copies of an image."""

import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

SIDE = 32
SHAPE = (SIDE + 1, SIDE)


def thumbnail(image: Image.Image) -> np.ndarray:
    """All that is kept of an RGB image to know its copies: its greys, above a row of colours."""
    small = image.resize((SIDE, SIDE), Image.Resampling.LANCZOS, reducing_gap=3).convert("YCbCr")
    colours = np.asarray(small.resize((4, 4), Image.Resampling.BOX))[..., 1:]
    return np.vstack([np.asarray(small)[..., 0], colours.reshape(1, SIDE)])


def copy_sets(thumbnails: np.ndarray) -> np.ndarray:
    """A number for each image, which its copies share."""
    return np.unique(thumbnails, axis=0, return_inverse=True)[1].ravel()


def has_copy(thumbnails: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which of the images are copies of a `known` one."""
    sets = copy_sets(np.concatenate([known, thumbnails]))
    return np.isin(sets[len(known) :], sets[: len(known)])


def joined(sets: np.ndarray, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The numbers of `sets`, after joining the sets of those `rows` that have equal keys."""
    _, first, same = np.unique(keys, return_index=True, return_inverse=True)
    return _components(len(sets), sets[rows], sets[rows[first[same]]])[sets]


def _components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(links, directed=False)[1]
