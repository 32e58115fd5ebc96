"""Tables, built a column at a time. A column is either published or measured, never both."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from analysis.paper.evidence import PUBLISHED_PIXELS, Evidence, plain_row, preset_name
from analysis.paper.labels import CITATION, data_title, label, row_label
from edm_train.base.tables import Table, TableCell
from edm_train.data.benchmarks import BENCHMARKS
from edm_train.studies.results import wording
from edm_train.studies.results.comparison import MethodComparison
from edm_train.studies.results.means import NOT_RUN, gain_entry, mean_entry, signed

AVERAGE = "avg"
UNPUBLISHED = "–"
RANKS = "Bold is a column's best, and underlined its second best."
ONE_SEED = "A cell of one seed shows that the method trains. It ranks nothing."


@dataclass(frozen=True)
class Column:
    title: str
    cells: dict[str, TableCell | str]
    """By the row's label."""
    absent: str = NOT_RUN
    """What stands in a row that has no cell here."""

    @property
    def is_empty(self) -> bool:
        return all(cell in (NOT_RUN, UNPUBLISHED) for cell in self.cells.values())


@dataclass(frozen=True)
class ColumnGroup:
    """The columns for one data set in one setting."""

    evidence: Evidence
    data: str
    setting: str

    @property
    def comparisons(self) -> list[MethodComparison]:
        return self.evidence.on(self.data, self.setting)

    @property
    def targets(self) -> list[str]:
        """A benchmark's domains, so that no average leaves one out; otherwise those run."""
        if self.data in BENCHMARKS:
            return [*BENCHMARKS[self.data].domains, AVERAGE]
        found = sorted({target for comparison in self.comparisons for target in comparison.targets})
        return [*found, AVERAGE] if len(found) > 1 else found

    def domains_of(self, comparison: MethodComparison, column: str) -> list[str]:
        """The domains that a column averages, as this copy of the data spells them."""
        names = self.targets[:-1] if column == AVERAGE else [column]
        if self.data not in BENCHMARKS:
            return names
        benchmark = BENCHMARKS[self.data]
        spellings = {benchmark.domain_named(target): target for target in comparison.targets}
        return [spellings.get(name, name) for name in names]

    def published_values(self, metric: str, target: str) -> dict[tuple[str, str], float]:
        """By method and augmentation."""
        published = self.evidence.published
        keys = published[["dataset", "setting", "metric", "target"]]
        is_wanted = (keys == [self.data, self.setting, metric, target]).all(axis=1)
        return {
            (cell.method, cell.augment): cell.value for cell in published[is_wanted].itertuples()
        }

    def published(self, metric: str, target: str, title: str = "") -> Column:
        return ranked(published_column(title or target, self.published_values(metric, target)))

    def published_gain(self, metric: str, target: str) -> Column:
        values = self.published_values(metric, target)
        cells: dict[str, TableCell | str] = {}
        for (method, augment), value in values.items():
            if augment != "none":
                gain = round(value - values[method, "none"], 2)
                cells[label(method, augment)] = TableCell(signed(gain), {"": gain})
        return Column(target, cells, UNPUBLISHED)

    def scores(self, comparison: MethodComparison, metric: str, target: str) -> Column:
        domains = self.domains_of(comparison, target)
        measure = attrgetter(metric)
        cells = {row_label(row): mean_entry(row.mean(measure, domains)) for row in comparison.rows}
        return ranked(Column(target, cells))

    def gains(self, comparison: MethodComparison, metric: str, target: str) -> Column:
        """Of each augmented row over its method alone, and of each other method over ERM."""
        domains = self.domains_of(comparison, target)
        measure = attrgetter(metric)
        erm = plain_row(comparison, "erm", "none")
        cells = {}
        for row in comparison.rows:
            if row.settings["augment"] != "none":
                base = comparison.base_of(row)
                gain = row.gain_over(base, measure, domains) if base else None
                cells[row_label(row)] = gain_entry(gain)
            elif erm and row.settings["method"] != "erm":
                gain = row.gain_over(erm, measure, domains)
                cells[f"{row_label(row)} against ERM"] = gain_entry(gain)
        return Column(target, cells)

    def measured(self, metric: str, target: str, title: str) -> list[Column]:
        """A column for each protocol."""
        return [
            replace(
                self.scores(comparison, metric, target),
                title=f"Ours ({self.evidence.name(comparison)}), {title}",
            )
            for comparison in self.comparisons
        ]

    def note(self, comparison: MethodComparison) -> str:
        return f"{self.evidence.protocol(comparison)} {wording.selection_note(comparison)}"

    def notes(self) -> list[str]:
        notes = [
            f"Ours ({self.evidence.name(comparison)}). {self.note(comparison)}"
            for comparison in self.comparisons
        ]
        return notes or [f"Ours: {data_title(self.data)} was not run at {PUBLISHED_PIXELS} px."]


def published_column(title: str, values: dict[tuple[str, str], float]) -> Column:
    cells: dict[str, TableCell | str] = {
        label(method, augment): TableCell(f"{value:.2f}", {"": value})
        for (method, augment), value in values.items()
    }
    return Column(title, cells, UNPUBLISHED)


def published_note(groups: Iterable[ColumnGroup]) -> str:
    comparisons = [comparison for group in groups for comparison in group.comparisons]
    note = f"Published: {CITATION}, ResNet-18 at 224 px, with no spread or seeds stated."
    if any(preset_name(comparison) != "paper" for comparison in comparisons):
        note += " Only the paper preset, at its full length, reproduces a published figure."
    return note


def ranked(column: Column) -> Column:
    """Mark the best and the second best. Cells that print alike share a rank."""
    entries = {name: cell for name, cell in column.cells.items() if isinstance(cell, TableCell)}
    if len(entries) < 2:
        return column
    values = {name: round(cell.numbers[""] or 0, 2) for name, cell in entries.items()}
    best_two = sorted(set(values.values()), reverse=True)[:2]
    ranks = {value: rank for rank, value in enumerate(best_two, 1)}
    marked = {name: replace(cell, rank=ranks.get(values[name])) for name, cell in entries.items()}
    return replace(column, cells=column.cells | marked)


def sheet(
    title: str, columns: Sequence[Column], notes: Sequence[str], corner: str = "Method"
) -> Table:
    """Rows come in the order in which the columns first name them. Empty columns are left out."""
    columns = [column for column in columns if not column.is_empty]
    names = dict.fromkeys(name for column in columns for name in column.cells)
    rows: list[list[TableCell | str]] = [
        [name, *(column.cells.get(name, column.absent) for column in columns)] for name in names
    ]
    entries = [cell for row in rows for cell in row if isinstance(cell, TableCell)]
    notes = list(notes)
    if any(entry.rank for entry in entries):
        notes.append(RANKS)
    if any(entry.numbers.get(" seeds") == 1 for entry in entries):
        notes.append(ONE_SEED)
    return Table(title, [corner, *(column.title for column in columns)], rows, notes)
