"""Student's t interval, for means over seeds and over repeats alike."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


def t_bounds(samples: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean of two or more samples along the first axis, and the ends of its 95% interval."""
    values = np.asarray(samples, dtype=np.float64)
    mean = values.mean(axis=0)
    standard_error = stats.sem(values)
    low, high = stats.t.interval(0.95, len(values) - 1)
    return mean, mean + low * standard_error, mean + high * standard_error
