"""What `results` finds in a folder of runs. `--json` prints it, and `show.py` makes it tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from edm_train.base.errors import InputError, unknown, warn
from edm_train.studies.results import wording
from edm_train.studies.results.comparison import NO_TARGET, MethodComparison, Row, compare
from edm_train.studies.results.finding import read_results, unfinished_runs
from edm_train.studies.results.means import SeedMean
from edm_train.studies.results.rules import LEAVE_ONE_OUT, ORACLE, SOURCE_VALIDATION
from edm_train.studies.roles import Roles
from edm_train.studies.settings import SettingValues, departures, varying

ByColumn = dict[str, SeedMean | None]
Columns = Mapping[str, Sequence[str]]
"""By a column's name, the targets that it averages."""

AVERAGE = "average"
NEEDS = {
    LEAVE_ONE_OUT: 'It needs a run for every two domains too: target = ["each", "pairs"].',
    ORACLE: "It needs a labelled target.",
}


@dataclass(frozen=True)
class Choice:
    """How one cell's settings were selected. The fields are explained in `comparison.Cell`."""

    chosen: SettingValues
    candidates: list[SettingValues]
    compared_on: list[int]
    rule: str = SOURCE_VALIDATION
    by_trial: dict[int, SettingValues] = field(default_factory=dict)


@dataclass(frozen=True)
class RowSummary:
    name: str
    settings: SettingValues
    means: dict[str, ByColumn]
    """By metric, then by target or "average"."""
    baseline: str | None
    gains: dict[str, ByColumn]
    selection: dict[str, Choice]
    """By target, on the tuned settings that vary or depart from the preset."""


@dataclass(frozen=True)
class ProtocolSummary:
    """All the numbers of one protocol."""

    title: str
    protocol: SettingValues
    notes: list[str]
    rows: list[RowSummary]
    missing: dict[str, dict[str, list[int]]]
    partial: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """By metric and column, the domains that its numbers leave out."""
    targets: list[str] = field(default_factory=list)
    """The columns, without the average."""


@dataclass(frozen=True)
class ResultsReport:
    tables: list[ProtocolSummary]
    unfinished: dict[str, str]


def report(
    folder: Path,
    roles: Roles,
    metrics: Sequence[str] = (),
    baseline: str | None = None,
    rule: str = SOURCE_VALIDATION,
) -> ResultsReport:
    results = read_results(folder)
    unfinished = unfinished_runs(folder)
    if not (results or unfinished):
        raise InputError(f"There are no runs under {folder}. Give the folder of a sweep.")
    for metric in set(metrics) - wording.METRICS.keys():
        raise unknown("metric", metric, wording.METRICS)
    if results:
        roles.check(results)
    comparisons = compare(results, roles, rule)
    if results and not comparisons:
        raise InputError(f"No run under {folder} can be selected by {rule}. {NEEDS[rule]}")
    names = [row.name for comparison in comparisons for row in comparison.rows]
    if baseline and names and baseline not in names:
        raise unknown("row", baseline, names)
    return ResultsReport(
        tables=[_summary(comparison, comparisons, metrics, baseline) for comparison in comparisons],
        unfinished={str(run.relative_to(folder)): why for run, why in unfinished.items()},
    )


def _summary(
    comparison: MethodComparison,
    all_comparisons: list[MethodComparison],
    asked_metrics: Sequence[str],
    baseline: str | None,
) -> ProtocolSummary:
    runs = comparison.runs
    scored = [
        metric
        for metric in wording.METRICS
        if any(getattr(run, metric, None) is not None for run in runs)
    ]
    if absent := [metric for metric in asked_metrics if metric not in scored]:
        warn(f"{wording.heading(comparison)} has no {' or '.join(absent)}.")
    metrics = _metrics_to_show(asked_metrics, scored)
    columns = _columns(comparison.targets)
    notable = _notable_settings(comparison)

    rows = []
    for row in comparison.rows:
        base = _baseline(comparison, row, baseline)
        rows.append(
            RowSummary(
                name=row.name,
                settings=row.settings,
                means={metric: _means(row, metric, columns) for metric in metrics},
                baseline=base.name if base else None,
                gains={metric: _gains(row, base, metric, columns) for metric in metrics}
                if base
                else {},
                selection=_choices(row, notable, comparison.rule),
            )
        )

    notes = [
        wording.protocol_note(comparison, all_comparisons),
        wording.selection_note(comparison),
        *wording.hardware_notes(comparison),
    ]
    if scored == [wording.VALIDATION] and comparison.targets != [NO_TARGET]:
        notes.append(wording.UNSCORED)
    return ProtocolSummary(
        title=wording.distinct_heading(comparison, all_comparisons),
        protocol=comparison.protocol,
        notes=notes,
        rows=rows,
        missing=comparison.missing_seeds(),
        partial={metric: _left_out(comparison, metric, columns) for metric in metrics},
        targets=comparison.targets,
    )


def _metrics_to_show(asked: Sequence[str], scored: list[str]) -> list[str]:
    """Those asked for, or else the targets' scores, or else source validation in their place."""
    if available := [metric for metric in asked if metric in scored]:
        return available
    on_targets = [metric for metric in scored if metric != wording.VALIDATION]
    return on_targets or scored


def _columns(targets: list[str]) -> Columns:
    columns = {target: [target] for target in targets}
    if len(targets) > 1:
        # A domain may itself be called "average".
        name = f"{AVERAGE} of all" if AVERAGE in targets else AVERAGE
        columns[name] = targets
    return columns


def _means(row: Row, metric: str, columns: Columns) -> ByColumn:
    return {name: row.mean(attrgetter(metric), targets) for name, targets in columns.items()}


def _gains(row: Row, base: Row, metric: str, columns: Columns) -> ByColumn:
    measure = attrgetter(metric)
    return {name: row.gain_over(base, measure, targets) for name, targets in columns.items()}


def _left_out(comparison: MethodComparison, metric: str, columns: Columns) -> dict[str, list[str]]:
    left_out = {}
    for name, targets in columns.items():
        if omissions := wording.omissions(comparison, metric, targets):
            left_out[name] = omissions
    return left_out


def _notable_settings(comparison: MethodComparison) -> set[str]:
    """Those that differ between candidates, or that depart from the preset."""
    candidates = [settings for cell in comparison.cells for settings in cell.candidates]
    notable = set(varying(candidates))
    for run in comparison.runs:
        notable.update(departures(run.config))
    return notable


def _choices(row: Row, notable: set[str], rule: str) -> dict[str, Choice]:
    """By target. One whose chosen settings include nothing notable is left out."""

    def only_notable(settings: SettingValues) -> SettingValues:
        return {name: value for name, value in settings.items() if name in notable}

    choices = {}
    for target, cell in row.cells.items():
        choice = Choice(
            chosen=only_notable(cell.chosen),
            candidates=[only_notable(settings) for settings in cell.candidates],
            compared_on=cell.compared_on,
            rule=rule,
            by_trial={number: only_notable(trial.chosen) for number, trial in cell.trials.items()},
        )
        if choice.chosen or any(choice.by_trial.values()):
            choices[target] = choice
    return choices


def _baseline(comparison: MethodComparison, row: Row, named: str | None) -> Row | None:
    """The row that is named. If none is: the same method without augmentation, or else ERM."""
    if not named:
        if base := comparison.base_of(row):
            return base
        named = "erm"
    return next(
        (other for other in comparison.rows if other.name == named and other is not row), None
    )
