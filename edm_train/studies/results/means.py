"""Means over seeds, with their spread, and how a table shows them."""

from collections.abc import Iterable
from dataclasses import dataclass

from scipy.stats import sem

from edm_train.base.intervals import t_bounds
from edm_train.base.tables import TableCell

ROUNDING = 1e-12
"""Values closer than this differ only by floating-point rounding, and count as equal."""


@dataclass(frozen=True)
class SeedMean:
    """A mean over seeds. One seed gives no spread, so the last three are then None."""

    mean: float
    seeds: int
    standard_error: float | None = None
    low: float | None = None
    """With `high`, Student's 95% interval. Equal values give none, as it would have no width."""
    high: float | None = None


def mean_over_seeds(per_seed: Iterable[float]) -> SeedMean | None:
    values = list(per_seed)
    if not values:
        return None
    if len(values) == 1:
        return SeedMean(values[0], seeds=1)
    mean, low, high = map(float, t_bounds(values))
    error = float(sem(values))
    if max(values) - min(values) < ROUNDING:
        return SeedMean(mean, len(values), error)
    return SeedMean(mean, len(values), error, low, high)


NOT_RUN = "not run"


def mean_entry(value: SeedMean | None) -> TableCell | str:
    """Mean ± standard error (seeds)."""
    if value is None:
        return NOT_RUN
    error = value.standard_error
    spread = "" if error is None else f" ± {100 * error:.2f}"
    text = f"{100 * value.mean:.2f}{spread} ({value.seeds})"
    numbers = _in_percent({"": value.mean, " standard error": error})
    return TableCell(text, numbers | {" seeds": value.seeds})


def gain_entry(value: SeedMean | None, digits: int = 2) -> TableCell | str:
    """Mean difference [95% interval] (pairs of runs)."""
    if value is None:
        return NOT_RUN
    numbers = _in_percent({"": value.mean, " low": value.low, " high": value.high})
    shown = [signed(number, digits) for number in numbers.values() if number is not None]
    mean, *ends = shown
    interval = f" [{', '.join(ends)}]" if ends else ""
    return TableCell(f"{mean}{interval} ({value.seeds})", numbers | {" seeds": value.seeds})


def signed(number: float, digits: int = 2) -> str:
    return f"{number:+z.{digits}f}".replace("-", "−")


def _in_percent(numbers: dict[str, float | None]) -> dict[str, float | None]:
    return {
        name: None if value is None else round(100 * value, 6) for name, value in numbers.items()
    }
