"""What the energy distance must add back, where held-out images were drawn class by class."""

import numpy as np

from edm_theory.maths.energy import stratification_bias
from edm_train.features.subject import Subject

MOST_ROWS = 1_000
"""The bias falls as one over the rows, so beyond these it is left alone."""


def held_out_bias(subject: Subject, domain: str) -> float:
    """Zero unless every class gave up the same share of its images, as in `fit`'s own split."""
    rows, held_out = subject.rows(domain), subject.held_out(domain)
    if not 1 < len(held_out) < min(len(rows), MOST_ROWS) or (subject.label[rows] < 0).any():
        return 0.0
    totals = np.bincount(subject.label[rows])
    counts = np.bincount(subject.label[held_out], minlength=len(totals))
    if np.abs(counts - totals * len(held_out) / len(rows)).max() > 1.5:
        return 0.0
    return stratification_bias(subject.column("features", held_out), subject.label[held_out])
