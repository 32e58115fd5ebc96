"""Tables, built a column at a time. A column is either published or measured, never both."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from analysis.paper.evidence import (
    CITATION,
    Evidence,
    data_title,
    label,
    plain_row,
    records,
    row_label,
)
from edm_train.base.tables import Entry, Table
from edm_train.data.benchmarks import BENCHMARKS
from edm_train.studies.results import wording
from edm_train.studies.results.comparison import MethodComparison
from edm_train.studies.results.means import NOT_RUN, gain_entry, mean_entry, signed

AVERAGE = "avg"
UNPUBLISHED = "–"
RANKS = "Bold is a column's best, and underlined its second best."
ONE_SEED = "A cell of one seed shows that the method trains. It ranks nothing, whatever its mark."


@dataclass(frozen=True)
class Column:
    title: str
    cells: dict[str, Entry | str]
    """By the row's label."""
    absent: str = NOT_RUN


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
        found = sorted({target for own in self.comparisons for target in own.targets})
        return found + [AVERAGE] * (len(found) > 1)

    def published(self, metric: str, target: str, title: str = "") -> Column:
        values = self._published(metric, target)
        cells = {label(*key): Entry(f"{v:.2f}", {"": v}) for key, v in values.items()}
        return ranked(Column(title or target, {**cells}, UNPUBLISHED))

    def published_gain(self, metric: str, target: str) -> Column:
        values = self._published(metric, target)
        gains = {
            label(method, augment): round(value - values[method, "none"], 2)
            for (method, augment), value in values.items()
            if augment != "none"
        }
        cells = {name: Entry(signed(gain), {"": gain}) for name, gain in gains.items()}
        return Column(target, {**cells}, UNPUBLISHED)

    def scores(self, comparison: MethodComparison, metric: str, target: str) -> Column:
        over, measure = self.own_names(comparison, target), attrgetter(metric)
        cells = {row_label(row): mean_entry(row.mean(measure, over)) for row in comparison.rows}
        return ranked(Column(target, cells))

    def gains(self, comparison: MethodComparison, metric: str, target: str) -> Column:
        over, measure, cells = self.own_names(comparison, target), attrgetter(metric), {}
        for row in comparison.rows:
            if row.settings["augment"] != "none":
                base = comparison.base_of(row)
                gain = row.gain_over(base, measure, over) if base else None
                cells[row_label(row)] = gain_entry(gain)
            elif row.settings["method"] != "erm" and (erm := plain_row(comparison, "erm", "none")):
                gain = row.gain_over(erm, measure, over)
                cells[f"{row_label(row)} against ERM"] = gain_entry(gain)
        return Column(target, cells)

    def measured(self, metric: str, target: str, title: str) -> list[Column]:
        """A column for each protocol. A row that only another protocol has is no gap in it."""
        columns = {self.evidence.name(c): self.scores(c, metric, target) for c in self.comparisons}
        rows = {name: UNPUBLISHED for column in columns.values() for name in column.cells}
        return [Column(f"Ours ({name}), {title}", rows | c.cells) for name, c in columns.items()]

    def note(self, comparison: MethodComparison) -> str:
        return f"{self.evidence.protocol(comparison)} {wording.selection_note(comparison)}"

    def notes(self) -> list[str]:
        notes = [f"Ours ({self.evidence.name(own)}). {self.note(own)}" for own in self.comparisons]
        return notes or [f"Ours: {data_title(self.data)} was not run."]

    def _published(self, metric: str, target: str) -> dict[tuple[str, str], float]:
        every = self.evidence.published
        wanted = [self.data, self.setting, metric, target]
        own = every[(every[["dataset", "setting", "metric", "target"]] == wanted).all(axis=1)]
        return {(cell.method, cell.augment): cell.value for cell in own.itertuples()}

    def own_names(self, comparison: MethodComparison, target: str) -> list[str]:
        """What this copy of the data calls the domains of a column."""
        benchmark = BENCHMARKS.get(self.data)
        own = {benchmark.domain_named(t): t for t in comparison.targets} if benchmark else {}
        names = self.targets[:-1] if target == AVERAGE else [target]
        return [own.get(name, name) for name in names]


def published_note(blocks: Iterable[ColumnGroup]) -> str:
    presets = {records(own)[0].preset for block in blocks for own in block.comparisons}
    note = f"Published: {CITATION}, ResNet-18 at 224 px, with no spread or seeds stated."
    reduced = " Presets other than paper are other protocols, and reproduce no published figure."
    return note + reduced * bool(presets - {"paper"})


def ranked(column: Column) -> Column:
    """Cells that print alike share a rank. A lone cell is the best of nothing."""
    entries = {name: cell for name, cell in column.cells.items() if isinstance(cell, Entry)}
    values = {name: round(cell.numbers[""] or 0, 2) for name, cell in entries.items()}
    ranks = dict(zip(sorted(set(values.values()), reverse=True), (1, 2), strict=False))
    marked = {name: replace(cell, rank=ranks.get(values[name])) for name, cell in entries.items()}
    return replace(column, cells=column.cells | marked) if len(entries) > 1 else column


def sheet(
    title: str, columns: Sequence[Column], notes: Sequence[str], corner: str = "Method"
) -> Table:
    """Rows come in the order in which the columns first name them. Empty columns are left out."""
    empty = NOT_RUN, UNPUBLISHED
    columns = [c for c in columns if any(cell not in empty for cell in c.cells.values())]
    names = dict.fromkeys(name for column in columns for name in column.cells)
    rows: list[list[Entry | str]] = [
        [name, *(column.cells.get(name, column.absent) for column in columns)] for name in names
    ]
    entries = [cell for row in rows for cell in row if isinstance(cell, Entry)]
    marks = [RANKS] * any(entry.rank for entry in entries)
    caution = [ONE_SEED] * any(entry.numbers.get(" seeds") == 1 for entry in entries)
    head = [corner, *(column.title for column in columns)]
    return Table(title, head, rows, [*notes, *marks, *caution])
