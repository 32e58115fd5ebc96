"""The report of `results`, as tables."""

from collections.abc import Callable, Iterator

from edm_train.base.tables import Table, TableCell
from edm_train.studies.results import wording
from edm_train.studies.results.means import SeedMean, gain_entry, mean_entry
from edm_train.studies.results.report import ByColumn, Choice, ProtocolSummary, ResultsReport
from edm_train.studies.settings import spell

NOT_SCORED = "no score"


def tables_of(report: ResultsReport) -> list[Table]:
    tables: list[Table] = []
    for summary in report.tables:
        for metric in summary.rows[0].means:
            tables += _score_tables(summary, metric)
        tables += [table for table in (_chosen_settings(summary), _missing(summary)) if table.rows]
    if report.unfinished:
        tables.append(Table("Unfinished runs", ["run", "state"], list(report.unfinished.items())))
    return tables


def _score_tables(summary: ProtocolSummary, metric: str) -> Iterator[Table]:
    """The means, and the paired differences if any row has a baseline."""
    title = f"{wording.METRICS[metric]}: {summary.title}"
    columns = summary.rows[0].means[metric]
    left_out = summary.partial.get(metric, {})
    filled = [name for name in columns if any(row.means[metric][name] for row in summary.rows)]
    unscored = [name for name in left_out if name not in filled]
    headings = [
        wording.column_heading(
            name,
            metric,
            is_average=name not in summary.targets,
            is_partial=name in left_out and name in filled,
        )
        for name in columns
    ]
    coverage = list(wording.coverage_notes(left_out, filled))

    def cells(
        values: ByColumn, entry: Callable[[SeedMean | None], TableCell | str]
    ) -> list[TableCell | str]:
        return [NOT_SCORED if name in unscored else entry(mean) for name, mean in values.items()]

    means = [[row.name, *cells(row.means[metric], mean_entry)] for row in summary.rows]
    yield Table(title, ["method", *headings], means, [*coverage, *summary.notes, wording.MEANS])

    differences = []
    gains: list[SeedMean] = []
    for row in summary.rows:
        if row.baseline:
            differences.append([row.name, row.baseline, *cells(row.gains[metric], gain_entry)])
            gains += [gain for gain in row.gains[metric].values() if gain]
    if not differences:
        return
    notes = [*coverage, wording.GAINS]
    if any(gain.seeds > 1 and gain.low is None for gain in gains):
        notes.append(wording.EQUAL_GAINS)
    headings = ["method", "against", *headings]
    yield Table(f"Paired differences. {title}", headings, differences, notes)


def _chosen_settings(summary: ProtocolSummary) -> Table:
    rows = []
    for row in summary.rows:
        for target, choice in row.selection.items():
            for trial, settings in choice.by_trial.items() or [(None, choice.chosen)]:
                spelled = " ".join(spell(settings))
                rows.append([row.name, target, spelled, _how_chosen(choice, trial)])
    return Table(f"Settings: {summary.title}", ["method", "target", "settings", "chosen"], rows)


def _how_chosen(choice: Choice, trial: int | None) -> str:
    rule = wording.SELECTED_BY[choice.rule]
    if trial is not None:
        return f"in trial {trial}, by {rule} accuracy"
    if len(choice.candidates) == 1:
        return "the only candidate"
    seeds = wording.seeds_in_words(choice.compared_on) if choice.compared_on else "different seeds"
    return f"best of {len(choice.candidates)} by {rule}, on {seeds}"


def _missing(summary: ProtocolSummary) -> Table:
    rows = []
    for name, absent in summary.missing.items():
        lacks = [f"{target}: {wording.seeds_in_words(seeds)}" for target, seeds in absent.items()]
        rows.append([name, "; ".join(lacks)])
    return Table(f"Missing runs: {summary.title}", ["method", "lacks"], rows)
