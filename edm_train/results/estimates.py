"""Means over seeds, with their spread."""

from collections.abc import Iterable
from dataclasses import dataclass

from scipy.stats import sem

from edm_train.intervals import t_bounds

ROUNDING = 1e-12


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds. One seed gives no spread, so the last three are then None."""

    mean: float
    seeds: int
    standard_error: float | None = None
    low: float | None = None
    """With `high`, Student's 95% interval. Equal values give none, as it would have no width."""
    high: float | None = None


def estimate(per_seed: Iterable[float]) -> Estimate | None:
    values = list(per_seed)
    if len(values) < 2:
        return Estimate(values[0], 1) if values else None
    mean, low, high = map(float, t_bounds(values))
    error = float(sem(values))
    if max(values) - min(values) < ROUNDING:
        return Estimate(mean, len(values), error)
    return Estimate(mean, len(values), error, low, high)
