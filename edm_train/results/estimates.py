"""Means over seeds, with their spread."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from scipy.special import stdtrit


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds. One seed gives no spread, so the last three are then None."""

    mean: float
    seeds: int
    standard_error: float | None = None
    low: float | None = None
    """With `high`, Student's 95% interval."""
    high: float | None = None


def estimate(per_seed: Iterable[float]) -> Estimate | None:
    values = list(per_seed)
    if len(values) < 2:
        return Estimate(values[0], 1) if values else None
    mean, error = statistics.fmean(values), statistics.stdev(values) / len(values) ** 0.5
    margin = float(stdtrit(len(values) - 1, 0.975)) * error
    return Estimate(mean, len(values), error, mean - margin, mean + margin)
