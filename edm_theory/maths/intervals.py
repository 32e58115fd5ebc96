"""95% intervals for means over repeats."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from edm_theory.maths.checks import check_repeats
from edm_train import intervals


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        """Equal repeats say nothing of the spread, so they show no interval."""
        if math.isclose(self.low, self.high):
            return format(self.mean, spec)
        return f"{self.mean:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def t_bounds(repeats: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean along the first axis, and the ends of its Student's t interval.

    Repeats that resample one set of images say how well the mean is known for those images.
    They do not say how it would move with other images or another training run.
    """
    check_repeats(len(np.asarray(repeats)))
    return intervals.t_bounds(repeats)


def t_interval(repeats: ArrayLike) -> Interval:
    return Interval(*map(float, t_bounds(repeats)))
