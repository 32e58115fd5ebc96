"""95% intervals for means over repeats."""

import math
from dataclasses import dataclass

from numpy.typing import ArrayLike

from edm_train.base.intervals import t_bounds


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


def t_interval(repeats: ArrayLike) -> Interval:
    """The mean, and the ends of its Student's t interval.

    Repeats that resample one set of images say how well the mean is known for those images.
    They do not say how it would move with other images or another training run.
    """
    return Interval(*map(float, t_bounds(repeats)))
