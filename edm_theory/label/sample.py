"""Which images to label: a simple random sample that can be recognised when it comes back."""

from collections.abc import Collection

import numpy as np

from edm_theory.label.files import has_files, image_files
from edm_train.errors import InputError
from edm_train.features.subject import Subject
from edm_train.randomness import stream

SEEDS = range(100)


def pick_images(
    subject: Subject, count: int = 50, *, target: str | None = None, seed: int = 0
) -> np.ndarray:
    """Rows of the target, in random order, so that stopping early still leaves a random sample.

    The sample depends on the images' contents alone, so it serves any model. A larger one starts
    with the smaller. Of a partly labelled target, it holds only images without a label.
    """
    if count < 1 or seed not in SEEDS:
        raise InputError(f"--count must be 1 or more, and --seed from 0 to {SEEDS[-1]}.")
    rows = unlabelled_rows(subject, subject.pick_target(target))
    return _shuffled(_by_content(subject, rows), seed)[:count]


def unlabelled_rows(subject: Subject, target: str) -> np.ndarray:
    """A fully labelled target counts as having no label, since its labels are the oracle's."""
    rows = subject.rows(target)
    missing = subject.label[rows] < 0
    return rows[missing] if missing.any() else rows


def were_picked(subject: Subject, labelled: Collection[int], among: np.ndarray) -> bool:
    """Whether `labelled` is the start of some seed's sample of those rows, with none skipped."""
    if not has_files(subject):
        return False
    rows, wanted = _by_content(subject, among), set(labelled)
    return any(set(_shuffled(rows, seed)[: len(wanted)].tolist()) == wanted for seed in SEEDS)


def _by_content(subject: Subject, rows: np.ndarray) -> np.ndarray:
    files = image_files(subject)
    return np.array(sorted(rows.tolist(), key=lambda row: files[row].digest))


def _shuffled(rows: np.ndarray, seed: int) -> np.ndarray:
    # NumPy promises raw bits, unlike shuffles, never to change: `were_picked` relies on that.
    return rows[stream(seed, "to label").bit_generator.random_raw(len(rows)).argsort()]
