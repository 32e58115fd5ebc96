"""What `results` reports on a folder of runs, as numbers and as tables."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from edm_train.base.errors import InputError, unknown, warn
from edm_train.base.tables import Entry, Table
from edm_train.studies.results import wording
from edm_train.studies.results.comparison import (
    LEAVE_ONE_OUT,
    NO_TARGET,
    ORACLE,
    SOURCE_VALIDATION,
    MethodComparison,
    Row,
    compare,
    spell,
    varying,
)
from edm_train.studies.results.finding import read_results, unfinished_runs
from edm_train.studies.results.means import SeedMean, gain_entry, mean_entry
from edm_train.studies.results.wording import VALIDATION, column_heading, coverage_notes, omissions
from edm_train.studies.settings import Roles, SettingValues, departures

ByColumn = dict[str, SeedMean | None]
AVERAGE = "average"
NOT_SCORED = "no score"
NEEDS = {
    LEAVE_ONE_OUT: 'It needs a run for every two domains too: target = ["each", "pairs"].',
    ORACLE: "It needs a labelled target.",
}


@dataclass(frozen=True)
class Choice:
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
    results, unfinished = read_results(folder), unfinished_runs(folder)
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
    tables = [_summary(own, comparisons, metrics, baseline) for own in comparisons]
    return ResultsReport(
        tables, {str(run.relative_to(folder)): why for run, why in unfinished.items()}
    )


def _summary(
    comparison: MethodComparison,
    every: list[MethodComparison],
    metrics: Sequence[str],
    baseline: str | None,
) -> ProtocolSummary:
    targets, runs = comparison.targets, comparison.runs
    columns = {target: [target] for target in targets}
    if len(targets) > 1:
        columns[f"{AVERAGE} of all" if AVERAGE in targets else AVERAGE] = targets
    scored = [m for m in wording.METRICS if any(getattr(run, m, None) is not None for run in runs)]
    # Source validation is the last metric, and stands in when no target has labels.
    shown = [m for m in metrics if m in scored] or scored[:-1] or scored
    if absent := [metric for metric in metrics if metric not in scored]:
        warn(f"{wording.heading(comparison)} has no {' or '.join(absent)}.")
    measures = {metric: attrgetter(metric) for metric in shown}
    cells = [cell for row in comparison.rows for cell in row.cells.values()]
    notable = set(varying([settings for cell in cells for settings in cell.candidates]))
    notable = notable.union(*(departures(run.config) for run in runs))

    def brief(settings: SettingValues) -> SettingValues:
        return {name: value for name, value in settings.items() if name in notable}

    lines = []
    for row in comparison.rows:
        base = _baseline(comparison, row, baseline)
        means, gains = {}, {}
        for metric, measure in measures.items():
            means[metric] = {name: row.mean(measure, over) for name, over in columns.items()}
            if base:
                gains[metric] = {n: row.gain_over(base, measure, o) for n, o in columns.items()}
        selection = {
            target: Choice(
                brief(cell.chosen),
                list(map(brief, cell.candidates)),
                cell.compared_on,
                comparison.rule,
                {trial: brief(own.chosen) for trial, own in cell.trials.items()},
            )
            for target, cell in row.cells.items()
            if any(brief(own.chosen) for own in (cell, *cell.trials.values()))
        }
        base_name = base.name if base else None
        lines.append(RowSummary(row.name, row.settings, means, base_name, gains, selection))
    title = wording.heading(comparison)
    alike = [other for other in every if wording.heading(other) == title]
    if len(alike) > 1:
        title += f", protocol {alike.index(comparison) + 1} of {len(alike)}"
    notes = [wording.protocol_note(comparison, every), wording.selection_note(comparison)]
    notes += wording.hardware_notes(comparison)
    if scored == [VALIDATION] and targets != [NO_TARGET]:
        notes.append(wording.UNSCORED)
    partial = {
        metric: {
            n: gaps for n, over in columns.items() if (gaps := omissions(comparison, metric, over))
        }
        for metric in shown
    }
    missing = wording.gaps(comparison)
    return ProtocolSummary(title, comparison.protocol, notes, lines, missing, partial, targets)


def _baseline(comparison: MethodComparison, row: Row, named: str | None) -> Row | None:
    """Unless one is named: the row's own method without augmentation, or else plain ERM."""
    base = None if named else comparison.base_of(row)
    others = [other for other in comparison.rows if other.name == (named or "erm")]
    return base or next((other for other in others if other is not row), None)


def sheets_of(report: ResultsReport) -> list[Table]:
    sheets = [sheet for table in report.tables for sheet in _tables(table)]
    if report.unfinished:
        sheets.append(Table("Unfinished runs", ["run", "state"], list(report.unfinished.items())))
    return sheets


def _tables(table: ProtocolSummary) -> Iterator[Table]:
    for metric in table.rows[0].means:
        yield from _score_tables(table, metric)
    chosen = [
        [row.name, target, " ".join(spell(settings)), _how_chosen(choice, trial)]
        for row in table.rows
        for target, choice in row.selection.items()
        for trial, settings in _winners(choice)
    ]
    if chosen:
        yield Table(f"Settings: {table.title}", ["method", "target", "settings", "chosen"], chosen)
    missing = [
        [name, "; ".join(f"{t}: {wording.seeds_in_words(seeds)}" for t, seeds in absent.items())]
        for name, absent in table.missing.items()
    ]
    if missing:
        yield Table(f"Missing runs: {table.title}", ["method", "lacks"], missing)


def _score_tables(table: ProtocolSummary, metric: str) -> Iterator[Table]:
    """The means, and the paired differences if any row has a baseline."""
    title, left_out = f"{wording.METRICS[metric]}: {table.title}", table.partial.get(metric, {})
    columns = table.rows[0].means[metric]
    shown = [name for name in columns if any(row.means[metric][name] for row in table.rows)]
    head = [
        column_heading(name, metric, name not in table.targets, name in left_out and name in shown)
        for name in columns
    ]
    notes = [*coverage_notes(left_out, shown)]

    def cells(
        values: ByColumn, entry: Callable[[SeedMean | None], Entry | str]
    ) -> list[Entry | str]:
        return [
            entry(v) if n in shown or n not in left_out else NOT_SCORED for n, v in values.items()
        ]

    means = [[row.name, *cells(row.means[metric], mean_entry)] for row in table.rows]
    yield Table(title, ["method", *head], means, [*notes, *table.notes, wording.MEANS])
    paired = [(row.name, row.baseline, row.gains[metric]) for row in table.rows if row.baseline]
    if paired:
        rows = [[name, base, *cells(gains, gain_entry)] for name, base, gains in paired]
        every = [gain for *_, gains in paired for gain in gains.values() if gain]
        equal = any(gain.seeds > 1 and gain.low is None for gain in every)
        notes.append(wording.GAINS)
        if equal:
            notes.append(wording.EQUAL_GAINS)
        yield Table(f"Paired differences. {title}", ["method", "against", *head], rows, notes)


def _winners(choice: Choice) -> Sequence[tuple[int | None, SettingValues]]:
    return [*choice.by_trial.items()] if choice.by_trial else [(None, choice.chosen)]


def _how_chosen(choice: Choice, trial: int | None) -> str:
    by = wording.SELECTED_BY[choice.rule]
    if trial is not None:
        return f"in trial {trial}, by {by} accuracy"
    if len(choice.candidates) == 1:
        return "the only candidate"
    seeds = choice.compared_on
    on = wording.seeds_in_words(seeds) if seeds else "different seeds"
    return f"best of {len(choice.candidates)} by {by}, on {on}"
