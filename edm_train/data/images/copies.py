"""Finding copies of an image: resized, recompressed, slightly cropped, mirrored or turned.

A perceptual hash alone takes distinct digits or solar cells for copies, and misses crops. So the
lowest cosine coefficients, which such a hash rounds to bits, only propose candidates. Each is laid
over the image, and is a copy if what then differs is small beside how much other images differ.
"""

import re
from collections.abc import Iterator

import numpy as np
from PIL import Image
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from edm_train.base.cache import cached, digest
from edm_train.base.console import track
from edm_train.data.catalog import Catalog

SIDE = 32
"""Of a thumbnail, in pixels. Runs store their thumbnails, so it cannot change."""
SHAPE = (SIDE + 1, SIDE)
"""A thumbnail is a square of grey values, and one more row for its colours."""
ORIENTATIONS = 8
"""A square can lie in four rotations, each mirrored or not."""
BATCH_SIZE = 256
"""Images that are handled at once, which bounds the memory."""

# The search for candidates. These numbers were set by hand.
FREQUENCIES = 8
"""An outline keeps this many of the lowest frequencies along each side."""
IMAGES_PER_CELL = 256
"""The index has one cell for this many images."""
CELLS_PER_IMAGE = 8
"""Each image is listed in this many of its nearest cells, so a search need only look in one."""
NEIGHBOURS = 32
"""The most candidates that an image gets."""
LEAST_COSINE = 0.75
"""An image whose outline is less similar than this is no candidate."""
MOST_FAILURES = 3
"""An image's search ends once so many of its candidates have proved not to be copies."""

# How close a copy must be. These numbers were set by hand too.
TYPICAL_SAMPLE = 256
"""About this many images, evenly spaced, stand for the whole data set."""
CLOSER_THAN_TYPICAL = 10
"""A copy is this many times as close to its original as the data's other images are."""
CLOSER_THAN_LOOK_ALIKES = 5
"""It is also this many times as close as the farthest of the original's neighbours."""
NOISE = 0.04
"""A difference that noise explains. It passes the test against look-alikes however close those
are, since in a long burst of shots every neighbour is itself a copy."""
ROUNDING = 0.003
"""Where most images are the same up to this difference, none is another's copy."""
SAME_COLOUR = 12
"""The most that the mean chroma of a copy differs, out of 255."""

# Laying one image over another. These numbers were set by hand too.
PYRAMID = ((16, 1.5), (16, 1.5), (SIDE, 0.8))
"""For each step, from coarse to fine: the points along a side, and the blur in pixels."""
MARGIN = 0.06
"""The share of each edge that is not compared."""
MOST_WARP = 0.22
"""The largest shift or stretch, as a share of the side."""
LEAST_CONTRAST = 0.3
"""A step is divided by the fitted contrast, but by no less than this."""
RIDGE = 1e-3
"""Keeps the regression solvable for a blank image."""

ROBOFLOW = re.compile(r"([^/\\]+)\.rf\.[0-9a-f]{32}\.\w+$")
VERSION = 2
"""Of the cached answers: raise it with any change to the method."""


def thumbnail(image: Image.Image) -> np.ndarray:
    """All that is kept of an RGB image to recognise its copies.

    The first rows are its grey values. The last holds Cb and Cr on a grid of 4×4.
    """
    small = image.resize((SIDE, SIDE), Image.Resampling.LANCZOS, reducing_gap=3).convert("YCbCr")
    greys = np.asarray(small)[..., 0]
    colours = np.asarray(small.resize((4, 4), Image.Resampling.BOX))[..., 1:]
    return np.vstack([greys, colours.reshape(1, SIDE)])


def copy_sets(thumbnails: np.ndarray) -> np.ndarray:
    """A number for each image, which its copies share. Recoloured ones count."""
    return cached(digest("copies", VERSION, thumbnails), lambda: _link_copies(thumbnails, 0)[0])


def has_copy(thumbnails: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which of the images are copies of a `known` one, in about its colours."""
    return originals_of(thumbnails, known) >= 0


def originals_of(thumbnails: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each image, the `known` one that it is a copy of, or −1."""
    if not (len(thumbnails) and len(known)):
        return np.full(len(thumbnails), -1)
    both = np.concatenate([known, thumbnails])
    key = digest("originals", VERSION, both, len(known))
    return cached(key, lambda: _link_copies(both, len(known))[1])[len(known) :]


def orientations_to(thumbnails: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The orientation in which each image is most like the other of its pair."""
    orientations = []
    for first, second in zip(_batches(thumbnails), _batches(others), strict=True):
        wanted = _outlines(second).reshape(len(second), -1, 1)
        cosines = _in_every_orientation(_outlines(first)) @ wanted
        # A symmetric picture fits in several orientations, and then the first of them is taken.
        fits = cosines[..., 0] >= cosines.max(axis=1) - NOISE
        orientations.append(fits.argmax(axis=1))
    return np.concatenate(orientations)


def roboflow_keys(catalog: Catalog, rows: np.ndarray) -> np.ndarray:
    """A key for each row, which Roboflow's variants of one image share.

    They may be rotated or padded beyond recognition, but they keep the original's name.
    """
    keys = []
    for row in rows.tolist():
        named = ROBOFLOW.search(catalog.names[row])
        keys.append(f"{catalog.domain[row]} {catalog.label[row]} {named[1]}" if named else str(row))
    return np.array(keys)


def merge_sets(sets: np.ndarray, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each image's set number, after merging the sets of any of `rows` that have equal keys."""
    _, first_with_key, key_numbers = np.unique(keys, return_index=True, return_inverse=True)
    return _merge_pairs(sets, rows, rows[first_with_key[key_numbers]])


def _merge_pairs(sets: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each image's set number, after merging the sets of the rows `first[i]` and `second[i]`."""
    shape = (len(sets) + 1,) * 2
    links = coo_array((np.ones(len(first), bool), (sets[first], sets[second])), shape=shape)
    _, merged = connected_components(links, directed=False)
    return merged[sets]


def _link_copies(thumbnails: np.ndarray, known_count: int) -> tuple[np.ndarray, np.ndarray]:
    """A set number for each image, which its copies share, and the image that it was linked to.

    If `known_count` is not 0, that many images at the start are taken as one set, and the rest are
    compared only with those. Otherwise every image is compared with all the others.
    """
    rows = np.arange(known_count, len(thumbnails))
    sets = np.concatenate([np.zeros(known_count, int), rows])
    links = np.full(len(thumbnails), -1)
    if len(thumbnails) < 2:
        return sets, links
    outlines = np.concatenate([_outlines(batch) for batch in _batches(thumbnails)])
    searched = outlines[:known_count] if known_count else outlines
    candidates, orientations, limits = _candidates(outlines[known_count:], searched)
    mean_chroma = thumbnails[:, SIDE].reshape(len(sets), -1, 2).mean(axis=1)

    # Try every image's best candidate, then its second best, and so on.
    failures = np.zeros(len(rows), int)
    for candidate, orientation in zip(candidates.T, orientations.T, strict=True):
        is_tried = (candidate >= 0) & (failures < MOST_FAILURES) & (sets[rows] != sets[candidate])
        if known_count:
            colour_gap = np.abs(mean_chroma[rows] - mean_chroma[candidate]).max(axis=1)
            is_tried &= colour_gap < SAME_COLOUR
        is_copy = np.zeros(len(rows), bool)
        batches = _batches(np.flatnonzero(is_tried))
        for batch in track(batches, "Comparing batches of look-alikes", None):
            images = _oriented(_spectra(thumbnails[rows[batch]]), orientation[batch])
            look_alikes = _spectra(thumbnails[candidate[batch]])
            is_copy[batch] = _difference(images, look_alikes) < limits[batch]
        failures += is_tried & ~is_copy
        sets = _merge_pairs(sets, rows[is_copy], candidate[is_copy])
        links[rows[is_copy]] = candidate[is_copy]
    return sets, links


def _candidates(new: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each new outline, the known ones that it may be a copy of.

    This is an approximate nearest-neighbour search with an inverted file: the known outlines are
    listed in cells, and a new one is compared only with those in its nearest cell.

    Returns the candidates (n×NEIGHBOURS, best first, padded with −1), the orientation in which the
    new image matches each, and for each new image the largest difference that makes a copy.
    """
    candidates = np.full((len(new), NEIGHBOURS), -1, np.int32)
    orientations = np.zeros_like(candidates, np.int8)
    limits = np.zeros(len(new))

    queries = _unoriented(new)
    keys = _unoriented(known)
    centres = keys[::IMAGES_PER_CELL]
    query_cells = np.concatenate([(part @ centres.T).argmax(axis=1) for part in _batches(queries)])
    key_cells = np.concatenate(
        [_largest(part @ centres.T, CELLS_PER_IMAGE) for part in _batches(keys)]
    )
    known_vectors = known.reshape(len(known), -1)
    typical = known_vectors[:: max(len(known) // TYPICAL_SAMPLE, 1)]

    cells = np.unique(query_cells)
    for cell in track(cells, "Looking for copies", len(cells)):
        members, _ = np.nonzero(key_cells == cell)
        if not len(members):
            continue
        for batch in _batches(np.flatnonzero(query_cells == cell)):
            neighbours = members[_largest(queries[batch] @ keys[members].T, NEIGHBOURS)]
            oriented = _in_every_orientation(new[batch])
            # Batch × orientations × neighbours.
            cosines = oriented @ known_vectors[neighbours].transpose(0, 2, 1)
            best_cosines = cosines.max(axis=1)
            likely = np.where(best_cosines > LEAST_COSINE, neighbours, -1)
            best_first = np.argsort(-best_cosines, axis=1)
            count = neighbours.shape[1]
            candidates[batch, :count] = np.take_along_axis(likely, best_first, 1)
            orientations[batch, :count] = np.take_along_axis(cosines.argmax(axis=1), best_first, 1)
            limits[batch] = _copy_limits(
                typical_cosines=(oriented @ typical.T).max(axis=1),
                neighbour_cosines=(keys[neighbours] @ queries[batch, :, None])[..., 0],
            )
    return candidates, orientations, limits


def _copy_limits(typical_cosines: np.ndarray, neighbour_cosines: np.ndarray) -> np.ndarray:
    """For each image, the largest difference at which another image is its copy.

    The limit is relative, since in some data sets all images look much the same. A copy must be
    far closer than the data's typical images are, and than the image's look-alikes.
    """
    # The closest of the typical images may be the image itself and its copies. Pass over those:
    # take the one that is a seventh of the way down, or at least the fifth closest.
    count = typical_cosines.shape[1]
    rank = min(max(count // 7, 5), count)
    typical_distance = _distance(np.sort(typical_cosines, axis=1)[:, -rank])
    look_alike_distance = _distance(neighbour_cosines.min(axis=1))

    typical_limit = typical_distance / CLOSER_THAN_TYPICAL - ROUNDING
    look_alike_limit = np.maximum(look_alike_distance / CLOSER_THAN_LOOK_ALIKES, NOISE)
    return np.minimum(typical_limit, look_alike_limit)


def _distance(cosines: np.ndarray) -> np.ndarray:
    """The Euclidean distance between unit vectors that have these cosines."""
    return np.sqrt(np.abs(2 - 2 * cosines))


def _batches(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + BATCH_SIZE] for start in range(0, len(rows), BATCH_SIZE))


def _largest(scores: np.ndarray, count: int) -> np.ndarray:
    """The columns of each row's `count` largest scores, in no order."""
    count = min(count, scores.shape[1])
    return np.argpartition(scores, -count, axis=1)[:, -count:].copy()


def _spectra(thumbnails: np.ndarray, window: np.ndarray | float = 1.0) -> np.ndarray:
    """The discrete cosine transform of the grey values, less their mean, under a window."""
    grey = thumbnails[:, :SIDE].astype(np.float32)
    weights = np.broadcast_to(window, (SIDE, SIDE))
    grey -= (grey * weights).sum(axis=(1, 2), keepdims=True) / weights.sum()
    return dctn(grey * window, axes=(1, 2), norm="ortho")


def _outlines(thumbnails: np.ndarray) -> np.ndarray:
    """Each image's outline: the low frequencies of its spectrum, scaled to unit length."""
    # A sine window, so that the edges, which a crop changes most, count least.
    taper = np.sin(np.pi * (np.arange(SIDE, dtype=np.float32) + 0.5) / SIDE)
    spectra = _spectra(thumbnails, np.outer(taper, taper))
    # The lowest frequencies are the strongest in most images, so higher ones get more weight.
    along_y, along_x = np.indices((FREQUENCIES, FREQUENCIES), np.float32)
    emphasis = np.hypot(along_y, along_x) ** 0.5
    outlines = spectra[:, :FREQUENCIES, :FREQUENCIES] * emphasis
    # A blank image's outline stays near zero, so it has no copy but an identical file.
    lengths = np.linalg.norm(outlines, axis=(1, 2), keepdims=True)
    return outlines / np.maximum(lengths, SIDE / 2)


def _unoriented(outlines: np.ndarray) -> np.ndarray:
    """Vectors that are the same for an image in any orientation.

    Mirroring only changes the signs of coefficients, so those are dropped. A quarter turn also
    transposes them, so of each pair across the diagonal the larger is put below it.
    """
    sizes = np.abs(outlines)
    transposed = sizes.transpose(0, 2, 1)
    is_below = np.tri(FREQUENCIES, dtype=bool)
    ordered = np.where(is_below, np.maximum(sizes, transposed), np.minimum(sizes, transposed))
    return ordered.reshape(len(outlines), -1)


def _oriented(spectra: np.ndarray, orientations: np.ndarray) -> np.ndarray:
    """Each spectrum in its orientation, a number of three bits.

    The bits mirror left to right, mirror top to bottom, and transpose.
    """
    signs = np.resize(np.array([1, -1], np.float32), spectra.shape[-1])
    bits = orientations[:, None, None]
    spectra = np.where(bits & 1, spectra * signs, spectra)
    spectra = np.where(bits & 2, spectra * signs[:, None], spectra)
    return np.where(bits & 4, spectra.transpose(0, 2, 1), spectra)


def _in_every_orientation(outlines: np.ndarray) -> np.ndarray:
    """As vectors: images × orientations × coefficients."""
    count = len(outlines)
    oriented = [_oriented(outlines, np.full(count, bits)) for bits in range(ORIENTATIONS)]
    return np.stack(oriented, axis=1).reshape(count, ORIENTATIONS, -1)


def _difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For pairs of spectra: the share of the first's deviation that the second leaves unexplained.

    That is √(1 − R²) of a regression of the first image on the second. Gauss-Newton steps (Lucas
    and Kanade, 1981) find the shift and stretch along each axis, while the regression allows for
    brightness, contrast, sharpness and a slight tilt.
    """
    count = len(first)
    warp = np.zeros((count, 2, 2), np.float32)  # For y and for x: the stretch, and the shift.
    for size, blur_pixels in PYRAMID:
        terms = _regression_terms(first, second, warp, size, blur_pixels)
        # Least squares by the normal equations. The last term is the response.
        products = (terms @ terms.transpose(0, 2, 1)).astype(float)
        gram = products[:, :-1, :-1]
        with_response = products[:, :-1, -1:]
        coefficients = np.linalg.solve(gram + RIDGE * np.eye(gram.shape[1]), with_response)
        contrast = np.maximum(coefficients[:, 4:5], LEAST_CONTRAST)
        step = (coefficients[:, :4] / contrast).reshape(count, 2, 2)
        warp = np.clip(warp + step, -MOST_WARP, MOST_WARP).astype(np.float32)

    # The last term but one is constant, so its products are plain sums.
    sum_of_squares = products[:, -1, -1]
    sum_of_values = products[:, -2, -1]
    point_count = products[:, -2, -2]
    unexplained = sum_of_squares - (coefficients * with_response).sum(axis=(1, 2))
    total = sum_of_squares - sum_of_values**2 / point_count
    return np.sqrt(np.abs(unexplained) / np.maximum(total, 1e-6))


def _regression_terms(
    first: np.ndarray, second: np.ndarray, warp: np.ndarray, size: int, blur_pixels: float
) -> np.ndarray:
    """Pairs × terms × points of a size×size grid. Points where the two do not overlap are zero.

    A spectrum is a sum of cosines, so an image and its slopes can be evaluated at any point, as
    `basis along y @ spectrum @ basis along x`. The second image is evaluated on the warped grid.
    """
    grid = np.linspace(MARGIN - 0.5, 0.5 - MARGIN, size, dtype=np.float32)  # 0 is the centre.
    frequencies = np.pi * np.arange(size, dtype=np.float32)
    norms = np.sqrt(np.sign(frequencies) + 1)  # 1 for the constant, and √2 for the other cosines.
    squared_frequencies = (frequencies**2 + frequencies[:, None] ** 2) / SIDE**2
    gaussian_blur = np.exp(-squared_frequencies * blur_pixels**2 / 2)

    basis = np.cos((grid[:, None] + 0.5) * frequencies) * norms
    first_image = basis @ (first[:, :size, :size] * gaussian_blur) @ basis.T

    positions = 0.5 + grid * (1 + warp[..., :1]) + warp[..., 1:]
    angles = positions[..., None] * frequencies
    warped_basis = np.cos(angles) * norms
    slope_basis = -np.sin(angles) * norms * frequencies
    along_y = warped_basis[:, 0]
    along_x = warped_basis[:, 1].transpose(0, 2, 1)
    spectrum = second[:, :size, :size] * gaussian_blur
    slope_y = slope_basis[:, 0] @ spectrum @ along_x
    slope_x = along_y @ spectrum @ slope_basis[:, 1].transpose(0, 2, 1)

    terms = [
        slope_y * grid[:, None],  # Stretch along y.
        slope_y,  # Shift along y.
        slope_x * grid,  # Stretch along x.
        slope_x,  # Shift along x.
        along_y @ spectrum @ along_x,  # Contrast: the second image itself.
        along_y @ (spectrum * squared_frequencies) @ along_x,  # Sharpness: its Laplacian.
        slope_y * grid - slope_x * grid[:, None],  # Tilt.
        np.ones_like(slope_x),  # Brightness.
        first_image,  # The response.
    ]
    # A little more than the grid's extent, so that its outermost points are inside at the start.
    is_inside = np.abs(positions - 0.5) < 0.51 - MARGIN
    overlap = is_inside[:, 0, :, None] & is_inside[:, 1, None, :]
    return (np.stack(terms, axis=1) * overlap[:, None]).reshape(len(first), len(terms), -1)
