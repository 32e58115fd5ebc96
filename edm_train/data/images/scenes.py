"""Telling the copies of one picture from different pictures of one scene.

Two frames from a fixed camera can be as close as a picture and its recompressed copy, so no
comparison of a pair tells them apart. Their number does: a picture is saved again a few times,
and a scene is photographed again and again.
"""

from typing import NamedTuple

import numpy as np

from edm_train.data.images.copies import ORIENTATIONS, copy_sets, orientations_to, originals_of

MOST_COPIES = 4
"""More different files than this that look alike, the same way up, show a scene. Set by hand."""


class LookAlikes(NamedTuple):
    """For each new image, how it resembles a known one. At most one of the two holds."""

    is_copy: np.ndarray
    is_of_scene: np.ndarray


def is_of_scene(sets: np.ndarray, thumbnails: np.ndarray) -> np.ndarray:
    """For each image, whether its set of look-alikes is too large to be copies of one picture.

    A camera does not mirror or turn its pictures, so each orientation is counted by itself.
    Images with the same thumbnail count once.
    """
    rows = np.flatnonzero(np.bincount(sets)[sets] > MOST_COPIES)
    if not len(rows):
        return np.zeros(len(sets), bool)
    _, distinct = np.unique(thumbnails[rows].reshape(len(rows), -1), axis=0, return_index=True)
    rows = rows[distinct]
    _, first, numbers = np.unique(sets[rows], return_index=True, return_inverse=True)
    orientations = orientations_to(thumbnails[rows], thumbnails[rows[first[numbers]]])
    counts = np.zeros((sets.max() + 1, ORIENTATIONS), int)
    np.add.at(counts, (sets[rows], orientations), 1)
    return counts.max(axis=1)[sets] > MOST_COPIES


def has_several_labels(sets: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each image, whether its set holds different labels. A negative label is none."""
    set_of_pair, _ = np.unique(np.stack([sets, labels])[:, labels >= 0], axis=1)
    return np.bincount(set_of_pair, minlength=sets.max() + 1)[sets] > 1


def look_alikes(
    thumbnails: np.ndarray, labels: np.ndarray, known: np.ndarray, known_labels: np.ndarray
) -> LookAlikes:
    """Which images are copies of `known` ones, and which are new pictures of their scenes.

    Look-alikes are different pictures if there are many of them, or if their labels differ.
    """
    originals = originals_of(thumbnails, known)
    is_alike = originals >= 0
    is_copy = is_alike.copy()
    if is_alike.any():
        alike = thumbnails[is_alike]
        known_sets = copy_sets(known)
        sets = np.append(known_sets, known_sets[originals[is_alike]])
        differs = is_of_scene(sets, np.concatenate([known, alike]))
        differs |= has_several_labels(sets, np.append(known_labels, labels[is_alike]))
        is_unchanged = (alike == known[originals[is_alike]]).all(axis=(1, 2))
        is_copy[is_alike] = is_unchanged | ~differs[len(known) :]
    return LookAlikes(is_copy, is_alike & ~is_copy)
