"""The controlled study: ERM under each augmentation, and what such paired runs can tell."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from analysis.paper.columns import Column, ColumnGroup, sheet
from analysis.paper.evidence import Evidence, by_seed, plain_row, records_of
from analysis.paper.inference import Correlation, correlation_within
from analysis.paper.labels import data_title, label
from analysis.paper.records import RunRecord
from edm_train.base.tables import Table, TableCell
from edm_train.studies.results.comparison import AUGMENT_ORDER, Measure, MethodComparison, Row
from edm_train.studies.results.means import NOT_RUN, SeedMean, mean_over_seeds, signed

CONTRASTS = [
    *(("edm", control) for control in ("none", "double", "jitter", "inter")),
    *(("edm-wide", control) for control in ("none", "double", "edm")),
]
WIDE_CAVEAT = (
    "edm-wide is not in the paper, and was designed after seeing the styles of PACS's targets."
)
CORRELATIONS = (
    "Pearson's correlation [95% interval] (runs) over ERM's runs on one target, after each seed's "
    "mean is taken out. The interval is Fisher's, and speaks of these augmentations only."
)
UNDEFINED = "undefined"


@dataclass(frozen=True)
class Study:
    """ERM's runs under one protocol. A `column` is a target, or the average over targets."""

    columns: ColumnGroup
    comparison: MethodComparison

    @property
    def rows(self) -> dict[str, Row]:
        """By augmentation."""
        found = {name: plain_row(self.comparison, "erm", name) for name in AUGMENT_ORDER}
        return {name: row for name, row in found.items() if row}

    @property
    def contrasts(self) -> list[tuple[str, str]]:
        """Those whose two augmentations were both run."""
        return [pair for pair in CONTRASTS if set(pair) <= set(self.rows)]

    @property
    def caveats(self) -> list[str]:
        return [WIDE_CAVEAT] if "edm-wide" in self.rows else []

    @property
    def targets(self) -> list[str]:
        """The columns, without the average."""
        names = self.columns.targets
        return names[:-1] if len(names) > 1 else names

    def per_seed(self, augment: str, measure: Measure, target: str) -> dict[int, float]:
        (domain,) = self.columns.domains_of(self.comparison, target)
        return self.rows[augment].per_seed(measure, domain)

    def gain(self, augment: str, control: str, measure: Measure, column: str) -> SeedMean | None:
        domains = self.columns.domains_of(self.comparison, column)
        return self.rows[augment].gain_over(self.rows[control], measure, domains)

    def mean(self, measure: Measure, target: str) -> SeedMean | None:
        """Over seeds, of each seed's mean over the augmentations."""
        values = defaultdict(list)
        for augment in self.rows:
            for seed, value in self.per_seed(augment, measure, target).items():
                values[seed].append(value)
        return mean_over_seeds(sum(of_seed) / len(of_seed) for of_seed in values.values())

    def points(self, x: Measure, y: Measure, target: str) -> list[dict[str, tuple[float, float]]]:
        """For each seed, each augmentation's x and y."""
        found: dict[int, dict[str, tuple[float, float]]] = defaultdict(dict)
        (domain,) = self.columns.domains_of(self.comparison, target)
        for augment, row in self.rows.items():
            for seed, run in by_seed(row, domain).items():
                x_value = x(run)
                y_value = y(run)
                if x_value is not None and y_value is not None:
                    found[seed][augment] = x_value, y_value
        return list(found.values())

    def correlation(self, x: Measure, y: Measure, target: str) -> Correlation | None:
        return correlation_within([list(seed.values()) for seed in self.points(x, y, target)])

    def correlation_entry(self, x: Measure, y: Measure, target: str) -> TableCell | str:
        found = self.correlation(x, y, target)
        if not found:
            return UNDEFINED if self.points(x, y, target) else NOT_RUN
        numbers = {"": found.value, " low": found.low, " high": found.high, " runs": found.runs}
        rounded: dict[str, float | None] = {
            name: round(value, 6) for name, value in numbers.items()
        }
        return TableCell(f"{in_words(found)} ({found.runs})", rounded)

    def sheet(
        self,
        title: str,
        cells: Callable[[str], Mapping[str, TableCell | str]],
        notes: list[str],
        *,
        corner: str = "Method",
        average: bool = True,
    ) -> Table:
        """`cells` gives a column's cells, by the row's name."""
        evidence = self.columns.evidence
        names = self.columns.targets if average else self.targets
        return sheet(
            f"{title}: {data_title(self.columns.data)}, {evidence.name(self.comparison)}",
            [Column(name, dict(cells(name))) for name in names],
            [evidence.protocol(self.comparison), *notes],
            corner,
        )


def studies(evidence: Evidence) -> Iterator[Study]:
    for comparison in evidence.on(None, "closed"):
        yield Study(ColumnGroup(evidence, records_of(comparison)[0].data, "closed"), comparison)


def against(augment: str, control: str) -> str:
    return f"{label('erm', augment)} against {label('erm', control)}"


def in_words(found: Correlation) -> str:
    return f"{signed(found.value)} [{signed(found.low)}, {signed(found.high)}]"


def accuracy(run: RunRecord) -> float | None:
    return run.target_accuracy


def style_r(run: RunRecord) -> float | None:
    """r in style space, at the largest N under the run's augmentation.

    For a run that restyles nothing, it is the r of the sources alone.
    """
    style = run.style_radius
    if not style:
        return None
    return style.curves[run.augment].r[-1] if run.augment in style.curves else style.start
