"""95% intervals for means over repeats."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from edm_theory.maths.checks import check_repeats


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def t_bounds(repeats: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean along the first axis, and the ends of its Student's t interval.

    Repeats that resample one set of images say how well the mean is known for those images.
    They do not say how it would move with other images or another training run.
    """
    values = np.asarray(repeats, dtype=np.float64)
    check_repeats(len(values))
    mean = values.mean(axis=0)
    margin = stdtrit(len(values) - 1, 0.975) * values.std(axis=0, ddof=1) / np.sqrt(len(values))
    return mean, mean - margin, mean + margin


def t_interval(repeats: ArrayLike) -> Interval:
    return Interval(*map(float, t_bounds(repeats)))
