"""Means over seeds, with their spread, and how a table shows them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from edm_train.base.intervals import stratified_error, t_margin
from edm_train.base.tables import TableCell

ROUNDING = 1e-12
"""A standard error below this is only floating-point rounding, and counts as none."""


@dataclass(frozen=True)
class SeedMean:
    """A mean over seeds. One seed gives no spread, so the last three are then None."""

    mean: float
    seeds: int
    """In an average over targets, those of the target that has the fewest."""
    most_seeds: int
    standard_error: float | None = None
    low: float | None = None
    """With `high`, a 95% t interval. Equal values give none, as it would have no width."""
    high: float | None = None


def mean_over_seeds(per_seed: Iterable[float]) -> SeedMean | None:
    return mean_over_targets([dict(enumerate(per_seed))])


def mean_over_targets(by_target: Sequence[Mapping[int, float]]) -> SeedMean | None:
    """The unweighted mean of the targets' means, each over its own seeds. None if one has none.

    The targets are fixed strata, so how much they differ from each other adds nothing to the error.
    """
    counts = [len(by_seed) for by_seed in by_target]
    if not counts or 0 in counts:
        return None
    mean = fmean(fmean(by_seed.values()) for by_seed in by_target)
    found = SeedMean(mean, seeds=min(counts), most_seeds=max(counts))
    # Targets differ severalfold in their spread, so one cannot borrow another's.
    if found.seeds == 1:
        return found
    error, degrees_of_freedom = stratified_error(by_target)
    if error < ROUNDING:
        return replace(found, standard_error=error)
    margin = t_margin(error, degrees_of_freedom)
    return replace(found, standard_error=error, low=mean - margin, high=mean + margin)


NOT_RUN = "not run"


def mean_entry(value: SeedMean | None) -> TableCell | str:
    """Mean ± standard error (seeds)."""
    if value is None:
        return NOT_RUN
    error = value.standard_error
    spread = "" if error is None else f" ± {100 * error:.2f}"
    text = f"{100 * value.mean:.2f}{spread} ({_seed_count(value)})"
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
    return TableCell(f"{mean}{interval} ({_seed_count(value)})", numbers | {" seeds": value.seeds})


def signed(number: float, digits: int = 2) -> str:
    return f"{number:+z.{digits}f}".replace("-", "−")


def _seed_count(value: SeedMean) -> str:
    if value.seeds == value.most_seeds:
        return str(value.seeds)
    return f"{value.seeds}–{value.most_seeds}"


def _in_percent(numbers: dict[str, float | None]) -> dict[str, float | None]:
    return {
        name: None if value is None else round(100 * value, 6) for name, value in numbers.items()
    }
