"""95% intervals for means over repeats."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from edm_train import intervals
from edm_train.errors import InputError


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
    if len(np.asarray(repeats)) < 2:
        raise InputError("An interval needs at least 2 repeats. Raise `repeats`.")
    return intervals.t_bounds(repeats)


def t_interval(repeats: ArrayLike) -> Interval:
    return Interval(*map(float, t_bounds(repeats)))
