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
SHAPE = (SIDE + 1, SIDE)
LOWEST = 8
"""Frequencies along each side that propose candidates."""
NEIGHBOURS = 32
CELL, SPILL = 256, 8
"""The search has a cell for every 256 images, and lists each image in its 8 nearest cells."""
TRIES = 3
"""An image's search ends once so many of its candidates have proved not to be copies."""
LEAST_COSINE = 0.75
ROUNDING = 0.003
"""Where most images are the same up to this difference, none is another's copy."""
SAME_COLOUR = 12
"""The most that the mean chroma of a copy differs, out of 255."""
ROBOFLOW = re.compile(r"([^/\\]+)\.rf\.[0-9a-f]{32}\.\w+$")
VERSION = 2
"""Of the cached answers: raise it with any change to the method."""


def thumbnail(image: Image.Image) -> np.ndarray:
    """All that is kept of an RGB image to know its copies: its greys, above a row of colours."""
    small = image.resize((SIDE, SIDE), Image.Resampling.LANCZOS, reducing_gap=3).convert("YCbCr")
    colours = np.asarray(small.resize((4, 4), Image.Resampling.BOX))[..., 1:]
    return np.vstack([np.asarray(small)[..., 0], colours.reshape(1, SIDE)])


def copy_sets(thumbnails: np.ndarray) -> np.ndarray:
    """A number for each image, which its copies share. Recoloured ones count."""
    return cached(digest("copies", VERSION, thumbnails), lambda: _linked(thumbnails, 0))


def has_copy(thumbnails: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which of the images are copies of a `known` one, in about its colours."""
    if not (len(thumbnails) and len(known)):
        return np.zeros(len(thumbnails), bool)
    both = np.concatenate([known, thumbnails])
    sets = cached(digest("copies", VERSION, both, len(known)), lambda: _linked(both, len(known)))
    return sets[len(known) :] == sets[0]


def originals(catalog: Catalog, rows: np.ndarray) -> np.ndarray:
    """A key for each row, which Roboflow's variants of one image share.

    They may be rotated or padded beyond recognition, but they keep the original's name.
    """
    keys = []
    for row in rows.tolist():
        named = ROBOFLOW.search(catalog.names[row])
        keys.append(f"{catalog.domain[row]} {catalog.label[row]} {named[1]}" if named else str(row))
    return np.array(keys)


def merge_sets(sets: np.ndarray, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The numbers of `sets`, after joining the sets of those `rows` that have equal keys."""
    _, first, same = np.unique(keys, return_index=True, return_inverse=True)
    return _merged(sets, rows, rows[first[same]])


def _merged(sets: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shape = (len(sets) + 1,) * 2
    links = coo_array((np.ones(len(first), bool), (sets[first], sets[second])), shape=shape)
    return connected_components(links, directed=False)[1][sets]


def _linked(thumbnails: np.ndarray, known: int) -> np.ndarray:
    """Sets of copies. Any first `known` images are one set, and the only ones that are searched."""
    rows = np.arange(known, len(thumbnails))
    sets = np.concatenate([np.zeros(known, int), rows])
    if len(thumbnails) < 2:
        return sets
    outlines = np.concatenate([*map(_outlines, _batches(thumbnails))])
    others, turns, limits = _candidates(outlines[known:], outlines[: known or None])
    chroma = thumbnails[:, SIDE].reshape(len(sets), -1, 2).mean(axis=1)
    tries = np.zeros(len(rows), int)
    for other, turn in zip(others.T, turns.T, strict=True):
        tried = (other >= 0) & (tries < TRIES) & (sets[rows] != sets[other])
        if known:
            tried &= np.abs(chroma[rows] - chroma[other]).max(axis=1) < SAME_COLOUR
        is_copy = np.zeros(len(rows), bool)
        for own in track(_batches(np.flatnonzero(tried)), "Comparing batches of look-alikes", None):
            first, second = _spectra(thumbnails[rows[own]]), _spectra(thumbnails[other[own]])
            is_copy[own] = _difference(_turned(first, turn[own]), second) < limits[own]
        tries += tried & ~is_copy
        sets = _merged(sets, rows[is_copy], other[is_copy])
    return sets


def _candidates(new: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each new outline: the likeliest known ones (then -1), the turns that match them, and the
    largest difference that makes a copy."""
    others = np.full((len(new), NEIGHBOURS), -1, np.int32)
    turns, limits = np.zeros_like(others, np.int8), np.zeros(len(new))
    queries, keys, flat = _unoriented(new), _unoriented(known), known.reshape(len(known), -1)
    centres, typical = keys[::CELL], flat[:: max(len(flat) // CELL, 1)]
    rank = min(max(len(typical) // 7, 5), len(typical))  # Beyond an image and a few copies of it.
    homes = np.concatenate([(some @ centres.T).argmax(axis=1) for some in _batches(queries)])
    cells = np.concatenate([_largest(some @ centres.T, SPILL) for some in _batches(keys)])
    for cell in track(np.unique(homes), "Looking for copies", len(np.unique(homes))):
        pool = np.flatnonzero(cells == cell) // cells.shape[1]
        for own in _batches(np.flatnonzero(homes == cell)) if len(pool) else ():
            near = pool[_largest(queries[own] @ keys[pool].T, NEIGHBOURS)]
            turned = np.stack([_turned(new[own], np.full(len(own), t)) for t in range(8)], axis=1)
            turned = turned.reshape(len(own), 8, -1)
            by_turn = turned @ flat[near].transpose(0, 2, 1)
            order = np.arange(len(own))[:, None], np.argsort(-by_turn.max(axis=1), axis=1)
            likely = np.where(by_turn.max(axis=1) > LEAST_COSINE, near, -1)
            others[own, : near.shape[1]] = likely[order]
            turns[own, : near.shape[1]] = by_turn.argmax(axis=1)[order]
            # A copy is ten times as close as most images. Among many look-alikes it is also five
            # times as close as those, or else differs by no more than noise: a long burst.
            most = np.sort((turned @ typical.T).max(axis=1), axis=1)[:, -rank]
            alike = (keys[near] @ queries[own, :, None]).min(axis=(1, 2))
            to_most, to_alike = np.sqrt(np.abs(2 - 2 * np.stack([most, alike])))
            limits[own] = np.minimum(to_most / 10 - ROUNDING, np.maximum(to_alike / 5, 0.04))
    return others, turns, limits


def _batches(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + CELL] for start in range(0, len(rows), CELL))


def _largest(scores: np.ndarray, count: int) -> np.ndarray:
    count = min(count, scores.shape[1])
    return np.argpartition(scores, -count, axis=1)[:, -count:].copy()


def _spectra(thumbnails: np.ndarray, window: np.ndarray | float = 1.0) -> np.ndarray:
    """The cosine coefficients of the greys, less their mean."""
    grey, weights = thumbnails[:, :SIDE].astype(np.float32), np.broadcast_to(window, (SIDE, SIDE))
    grey -= (grey * weights).sum(axis=(1, 2), keepdims=True) / weights.sum()
    return dctn(grey * window, axes=(1, 2), norm="ortho")


def _outlines(thumbnails: np.ndarray) -> np.ndarray:
    """Low frequencies at unit length. The edges, which a crop changes most, count least."""
    taper = np.sin(np.pi * (np.arange(SIDE, dtype=np.float32) + 0.5) / SIDE)
    emphasis = np.hypot(*np.indices((LOWEST, LOWEST), np.float32)) ** 0.5
    low = _spectra(thumbnails, np.outer(taper, taper))[:, :LOWEST, :LOWEST] * emphasis
    # A blank image has no outline, and so no copy but an identical file.
    return low / np.maximum(np.linalg.norm(low, axis=(1, 2), keepdims=True), SIDE / 2)


def _unoriented(outlines: np.ndarray) -> np.ndarray:
    """Mirroring an image only changes signs, and a quarter turn also transposes."""
    size, across = np.abs(outlines), np.abs(outlines).transpose(0, 2, 1)
    both = np.where(np.tri(LOWEST, dtype=bool), np.maximum(size, across), np.minimum(size, across))
    return both.reshape(len(outlines), -1)


def _turned(spectra: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """The three bits of each turn mirror left to right, mirror top to bottom, and transpose."""
    signs, turns = np.resize(np.array([1, -1], np.float32), spectra.shape[-1]), turns[:, None, None]
    spectra = np.where(turns & 1, spectra * signs, spectra)
    spectra = np.where(turns & 2, spectra * signs[:, None], spectra)
    return np.where(turns & 4, spectra.transpose(0, 2, 1), spectra)


def _difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For pairs of spectra: the share of the first's deviation that the second leaves unexplained.

    Gauss-Newton steps (Lucas and Kanade, 1981) find the shift and stretch along each axis, while a
    regression allows for brightness, contrast, sharpness and a slight tilt.
    """
    count, margin, warp = len(first), 0.06, np.zeros((len(first), 2, 2), np.float32)
    for size, pixels in ((16, 1.5), (16, 1.5), (SIDE, 0.8)):  # From coarse to fine.
        grid = np.linspace(margin - 0.5, 0.5 - margin, size, dtype=np.float32)
        waves = np.pi * np.arange(size, dtype=np.float32)
        scale, squares = np.sqrt(np.sign(waves) + 1), (waves**2 + waves[:, None] ** 2) / SIDE**2
        blur = np.exp(-squares * pixels**2 / 2)
        fixed, moved = np.cos((grid[:, None] + 0.5) * waves) * scale, second[:, :size, :size] * blur
        places = 0.5 + grid * (1 + warp[..., :1]) + warp[..., 1:]
        angles, inside = places[..., None] * waves, np.abs(places - 0.5) < 0.51 - margin
        (down, right), (d_down, d_right) = (
            (basis[:, 0], basis[:, 1].transpose(0, 2, 1))
            for basis in (np.cos(angles) * scale, -np.sin(angles) * scale * waves)
        )
        dy, dx = d_down @ moved @ right, down @ moved @ d_right
        terms = [dy * grid[:, None], dy, dx * grid, dx, down @ moved @ right]
        terms += [down @ (moved * squares) @ right, dy * grid - dx * grid[:, None]]
        terms += [np.ones_like(dx), fixed @ (first[:, :size, :size] * blur) @ fixed.T]
        overlap = inside[:, 0, :, None] & inside[:, 1, None, :]
        columns = (np.stack(terms, axis=1) * overlap[:, None]).reshape(count, len(terms), -1)
        sums = (columns @ columns.transpose(0, 2, 1)).astype(float)
        fit = np.linalg.solve(sums[:, :-1, :-1] + 1e-3 * np.eye(len(terms) - 1), sums[:, :-1, -1:])
        step = (fit[:, :4] / np.maximum(fit[:, 4:5], 0.3)).reshape(count, 2, 2)
        warp = np.clip(warp + step, -0.22, 0.22).astype(np.float32)
    unexplained = sums[:, -1, -1] - (fit * sums[:, :-1, -1:]).sum(axis=(1, 2))
    variance = sums[:, -1, -1] - sums[:, -2, -1] ** 2 / sums[:, -2, -2]
    return np.sqrt(np.abs(unexplained) / np.maximum(variance, 1e-6))
