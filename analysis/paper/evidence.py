"""What the tables and figures are drawn from: our records, compared, and the published figures."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, cast

import pandas as pd

from analysis import PAPER_FIGS
from analysis.paper.labels import label, row_label
from analysis.paper.records import RunRecord, Timing
from edm_train.studies.results import wording
from edm_train.studies.results.comparison import MethodComparison, Row, compare, target_of
from edm_train.studies.results.finding import read_record
from edm_train.studies.settings import SettingValues, departures, spell

BATCHING = (".batch_norm", "mixup.pairs")
"""Switches that leave a method's loss alone, so that its runs still count as the paper's row."""
SIZES = "steps", "image_size"
PUBLISHED_PIXELS = 224


@dataclass(frozen=True)
class Evidence:
    comparisons: list[MethodComparison]
    """One for each protocol. Their runs are `RunRecord`s, selected as by `edm-train results`."""
    timings: list[Timing]
    published: pd.DataFrame

    def on(self, data: str | None, setting: str) -> list[MethodComparison]:
        """The comparisons on one data set, or with None on any."""
        found = []
        for comparison in self.comparisons:
            first = records_of(comparison)[0]
            if first.config["setting"] == setting and data in (None, first.data):
                found.append(comparison)
        return found

    def name(self, comparison: MethodComparison) -> str:
        """Its `preset_name`, and a number if another protocol has the same."""
        first = records_of(comparison)[0]
        name = preset_name(comparison)
        others = self.on(first.data, first.config["setting"])
        alike = [other for other in others if preset_name(other) == name]
        return f"{name} {alike.index(comparison) + 1}" if len(alike) > 1 else name

    def where(self, is_wanted: Callable[[MethodComparison], bool]) -> Self:
        return replace(self, comparisons=[*filter(is_wanted, self.comparisons)])

    def protocol(self, comparison: MethodComparison) -> str:
        copies = sorted({record.data_copy for record in records_of(comparison)})
        note = wording.protocol_note(comparison, self.comparisons)
        if average := shared_averaging(comparison):
            note += f" Every run has --average {average}."
        if settings := shared_method_settings(comparison):
            note += f" In place of the methods' defaults: {', '.join(spell(settings))}."
        note += f" Copy of the data: {'; '.join(copies)}."
        only_hardware = [f"Hardware: {comparison.runs[0].hardware}."]
        return " ".join([note, *(wording.hardware_notes(comparison) or only_hardware)])


def load_evidence(folder: Path) -> Evidence:
    found = [read_record(path, RunRecord) for path in sorted(folder.glob("records/**/*.json"))]
    timings = [read_record(path, Timing) for path in sorted(folder.glob("timings/*.json"))]
    pooled = map(_precision_as_hardware, found)
    comparisons = [_with_shorter_names(_without_precision(each)) for each in compare(pooled)]
    return Evidence(comparisons, timings, pd.read_csv(PAPER_FIGS / "published.csv"))


def _precision_as_hardware(record: RunRecord) -> RunRecord:
    """Like the processor, precision changes only rounding, so its seeds may share a column."""
    return replace(
        record,
        hardware=f"{record.hardware}, {record.precision}",
        precision="",
        config=record.config | {"precision": "auto"},
    )


def _without_precision(comparison: MethodComparison) -> MethodComparison:
    """Pooled runs have no one precision, so only the note on their hardware states it."""
    protocol = {name: value for name, value in comparison.protocol.items() if name != "precision"}
    return replace(comparison, protocol=protocol)


def preset_name(comparison: MethodComparison) -> str:
    """The preset, with its steps and image size if they were changed: "paper at 600 steps"."""
    first = records_of(comparison)[0]
    changed = departures(first.config)
    sizes = [wording.IN_WORDS[name].format(changed[name]) for name in SIZES if name in changed]
    return f"{first.preset} at {' and '.join(sizes)}" if sizes else first.preset


def has_published_size(comparison: MethodComparison) -> bool:
    return comparison.protocol["image_size"] >= PUBLISHED_PIXELS


def shared_averaging(comparison: MethodComparison) -> str | None:
    kinds = {run.config["average"] for run in comparison.runs}
    return kinds.pop() if len(kinds) == 1 and "none" not in kinds else None


def shared_method_settings(comparison: MethodComparison) -> SettingValues:
    """The departures from a method's defaults that every one of its runs has."""
    by_method: dict[str, SettingValues] = {}
    for run in comparison.runs:
        method = run.config["method"]
        changed = {name: value for name, value in departures(run.config).items() if "." in name}
        so_far = by_method.get(method, changed)
        by_method[method] = dict(item for item in so_far.items() if item in changed.items())
    return {name: value for shared in by_method.values() for name, value in shared.items()}


def _with_shorter_names(comparison: MethodComparison) -> MethodComparison:
    """Take out of the rows' names what the note on the protocol states instead.

    That is weight averaging that all runs share, and batching that all of a method's runs share.
    """
    stated = [name for name in shared_method_settings(comparison) if name.endswith(BATCHING)]
    if shared_averaging(comparison):
        stated.append("average")
    rows = []
    for row in comparison.rows:
        variant = {name: value for name, value in row.variant.items() if name not in stated}
        rows.append(replace(row, variant=variant))
    return replace(comparison, rows=rows)


def records_of(comparison: MethodComparison) -> list[RunRecord]:
    return cast(list[RunRecord], comparison.runs)


def targets_with(comparison: MethodComparison, part: str) -> list[str]:
    """The targets that have a record with this measurement, or all if none has."""
    measured = {target_of(run) for run in records_of(comparison) if getattr(run, part)}
    return [name for name in comparison.targets if name in measured] or comparison.targets


def by_seed(row: Row | None, target: str) -> dict[int, RunRecord]:
    runs = row.runs_on(target) if row else {}
    return cast(dict[int, RunRecord], dict(sorted(runs.items())))


def plain_row(comparison: MethodComparison, method: str, augment: str) -> Row | None:
    """The row of that method and augmentation that has no unusual setting."""
    wanted = label(method, augment)
    return next((row for row in comparison.rows if row_label(row) == wanted), None)
