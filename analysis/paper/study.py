"""The controlled study: ERM under each augmentation, and what such paired runs can tell."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, count
from statistics import NormalDist, variance

import numpy as np
from scipy import stats

from analysis.paper.columns import Column, ColumnGroup, sheet
from analysis.paper.evidence import (
    Evidence,
    RunRecord,
    by_seed,
    data_title,
    label,
    plain_row,
    records,
)
from edm_theory.radius.estimate import CONTROL
from edm_train.base.tables import Entry, Table
from edm_train.studies.results.comparison import AUGMENT_ORDER, Measure, MethodComparison, Row
from edm_train.studies.results.means import NOT_RUN, SeedMean, mean_over_seeds, signed

POWER = 0.8
NORMAL_95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Correlation:
    """Pearson's, with Fisher's 95% interval."""

    value: float
    low: float
    high: float
    runs: int


def paired_deviation(rows: Sequence[Mapping[int, float]]) -> float | None:
    """The deviation over seeds of a difference between two rows, pooled over all pairs of rows.

    One pair on three seeds would give it only to within a factor of twelve.
    """
    pairs = [[a[seed] - b[seed] for seed in a if seed in b] for a, b in combinations(rows, 2)]
    if not (pairs := [pair for pair in pairs if len(pair) > 1]):
        return None
    freedom = [len(pair) - 1 for pair in pairs]
    return math.sqrt(np.average([variance(pair) for pair in pairs], weights=freedom))


def seeds_needed(deviation: float, effect: float) -> int:
    """The fewest seeds with which a paired 95% t interval shows `effect` four times in five."""

    def power(seeds: int) -> float:
        shift = effect / deviation * math.sqrt(seeds)
        return stats.nct.sf(stats.t.ppf(0.975, seeds - 1), seeds - 1, shift)

    if deviation == 0:
        return 2
    if_known = ((NORMAL_95 + NormalDist().inv_cdf(POWER)) * deviation / effect) ** 2
    return next(seeds for seeds in count(max(int(if_known), 2)) if power(seeds) >= POWER)


def centred(points: Sequence[tuple[float, float]]) -> np.ndarray:
    return np.array(points) - np.mean(points, axis=0)


def correlation_within(groups: Sequence[Sequence[tuple[float, float]]]) -> Correlation | None:
    """Of x and y, each less its group's mean. None if too few points vary to give an interval."""
    groups = [group for group in groups if len(group) > 1]
    runs = sum(map(len, groups))
    freedom = runs - len(groups) - 2
    if freedom < 1 or not np.all(sum(np.ptp(group, axis=0) for group in groups)):
        return None
    value = float(np.corrcoef(np.concatenate([centred(group) for group in groups]).T)[0, 1])
    # tanh(atanh(value) ± margin), in a form that stays finite at ±1.
    margin = math.tanh(NORMAL_95 / math.sqrt(freedom))
    low, high = ((value + step) / (1 + value * step) for step in (-margin, margin))
    return Correlation(value, low, high, runs)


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
    """Its methods take a column's name: a target, or the average over targets."""

    block: ColumnGroup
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
        return [WIDE_CAVEAT] * ("edm-wide" in self.rows)

    @property
    def targets(self) -> list[str]:
        """The columns, without the average."""
        return self.block.targets[:-1] or self.block.targets

    def per_seed(self, augment: str, measure: Measure, column: str) -> dict[int, float]:
        row = self.rows.get(augment)
        return row.per_seed(measure, self.block.own_names(self.comparison, column)) if row else {}

    def differences(self, augment: str, control: str, measure: Measure, column: str) -> list[float]:
        ours, theirs = self.rows.get(augment), self.rows.get(control)
        targets = self.block.own_names(self.comparison, column)
        return ours.differences(theirs, measure, targets) if ours and theirs else []

    def mean(self, measure: Measure, column: str) -> SeedMean | None:
        """Over seeds, of each seed's mean over the augmentations."""
        values = defaultdict(list)
        for augment in self.rows:
            for seed, value in self.per_seed(augment, measure, column).items():
                values[seed].append(value)
        return mean_over_seeds(sum(own) / len(own) for own in values.values())

    def points(self, x: Measure, y: Measure, target: str) -> list[dict[str, tuple[float, float]]]:
        """For each seed, each augmentation's x and y."""
        found: dict[int, dict[str, tuple[float, float]]] = defaultdict(dict)
        (own_name,) = self.block.own_names(self.comparison, target)
        for augment, row in self.rows.items():
            for seed, run in by_seed(row, own_name).items():
                if (first := x(run)) is not None and (second := y(run)) is not None:
                    found[seed][augment] = first, second
        return list(found.values())

    def correlation(self, x: Measure, y: Measure, target: str) -> Correlation | None:
        return correlation_within([list(seed.values()) for seed in self.points(x, y, target)])

    def correlation_entry(self, x: Measure, y: Measure, target: str) -> Entry | str:
        if not (found := self.correlation(x, y, target)):
            return UNDEFINED if self.points(x, y, target) else NOT_RUN
        numbers = {"": found.value, " low": found.low, " high": found.high, " runs": found.runs}
        rounded: dict[str, float | None] = {k: round(v, 6) for k, v in numbers.items()}
        return Entry(f"{in_words(found)} ({found.runs})", rounded)

    def sheet(
        self,
        title: str,
        cells: Callable[[str], Mapping[str, Entry | str]],
        notes: list[str],
        *,
        corner: str = "Method",
        average: bool = True,
    ) -> Table:
        """`cells` gives a column's cells, by the row's name."""
        evidence = self.block.evidence
        names = self.block.targets if average else self.targets
        return sheet(
            f"{title}: {data_title(self.block.data)}, {evidence.name(self.comparison)}",
            [Column(name, dict(cells(name))) for name in names],
            [evidence.protocol(self.comparison), *notes],
            corner,
        )


def studies(evidence: Evidence) -> Iterator[Study]:
    for comparison in evidence.on(None, "closed"):
        yield Study(ColumnGroup(evidence, records(comparison)[0].data, "closed"), comparison)


def against(augment: str, control: str) -> str:
    return f"{label('erm', augment)} against {label('erm', control)}"


def in_words(found: Correlation) -> str:
    return f"{signed(found.value)} [{signed(found.low)}, {signed(found.high)}]"


def accuracy(run: RunRecord) -> float | None:
    return run.target_accuracy


def style_r(run: RunRecord) -> float | None:
    """At the largest N under the run's own augmentation, or of the sources if it restyles none."""
    if not (style := run.radius and run.radius.style):
        return None
    return style.curves[run.augment].r[-1] if run.augment in style.curves else style.start


def feature_r(run: RunRecord) -> float | None:
    """Over the network's own floor, since each network's features have a scale of their own."""
    if not (run.radius and run.radius.floor):
        return None
    curves = run.radius.curves
    return curves.get(run.augment, curves[CONTROL]).r[-1] / run.radius.floor
