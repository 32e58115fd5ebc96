"""What each column of a table covers, and what it leaves out."""

from collections.abc import Iterator, Mapping, Sequence

from edm_train.results.comparison import NO_TARGET, Comparison, target_of
from edm_train.runs.result import Result

VALIDATION = "val_accuracy"


def unscored(run: Result, metric: str) -> list[str]:
    """The run's targets that take no part in this metric."""
    if getattr(run, metric, None) is None:
        return list(run.targets)
    field = metric.removeprefix("target_")
    scores = run.target_scores.items()
    return [name for name, score in scores if getattr(score, field, None) is None]


def omissions(comparison: Comparison, metric: str, targets: Sequence[str]) -> list[str]:
    """What a mean over `targets` leaves out. Several targets stand for the whole data set."""
    runs = [run for run in comparison.runs if target_of(run) in targets]
    gaps = {}
    if metric != VALIDATION:
        gaps["not scored"] = {name for run in runs for name in unscored(run, metric)}
    if len(targets) > 1:
        held_out = {name for run in runs for name in run.targets}
        gaps["never held out"] = {name for run in runs for name in run.sources} - held_out
    return [f"{', '.join(sorted(names))} ({why})" for why, names in gaps.items() if names]


def column_heading(column: str, metric: str, is_average: bool, is_partial: bool) -> str:
    if metric == VALIDATION and not is_average:
        return "all sources" if column == NO_TARGET else f"sources ({column} held out)"
    return column + " (partial)" * is_partial


def coverage_notes(left_out: Mapping[str, Sequence[str]], shown: Sequence[str]) -> Iterator[str]:
    """One sentence for each column with gaps. `shown` lists the columns that hold a number."""
    for column, gaps in left_out.items():
        verb = "is partial: it leaves out" if column in shown else "is empty: it would need"
        yield f"The column {column} {verb} {' and '.join(gaps)}."
