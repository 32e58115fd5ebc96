"""What the tables and figures are drawn from: small records without images, weights or paths."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import pandas as pd

from analysis import PAPER_FIGS
from analysis.paper.probes import Embedding, Probes
from edm_theory.bound.theorem import Terms
from edm_theory.radius.estimate import Radius, title
from edm_train.config.formats import FORMAT_VERSION
from edm_train.config.settings import configure
from edm_train.data.benchmarks import BENCHMARKS
from edm_train.run.result import Result
from edm_train.studies.results import wording
from edm_train.studies.results.comparison import MethodComparison, Row, compare, spell, target_of
from edm_train.studies.results.finding import read_record
from edm_train.studies.settings import SettingValues, departures, file_name


@dataclass(frozen=True, kw_only=True)
class RecordedForecast:
    """The part of `edm-theory forecast`'s result that the tables compare."""

    predicted_error: float
    estimates: dict[str, float]
    validation_error: float
    true_error_oracle: float | None


@dataclass(frozen=True, kw_only=True)
class RunRecord(Result):
    """A run's result, and what was measured on its checkpoint."""

    data: str
    data_copy: str
    """Which copy of the data, in words. `data_fingerprint` tells copies apart."""
    preset: str
    method: str
    augment: str
    seed: int
    styles: dict[str, list[float]] | None = None
    """Each domain's channel means and then deviations."""
    radius: Radius | None = None
    """Under the run's own augmentation, or under EDM if that restyles nothing."""
    bound: dict[str, Terms] | None = None
    forecast: RecordedForecast | None = None
    probes: Probes | None = None
    embedding: Embedding | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each part that is None does not apply to this run."""


@dataclass(frozen=True, kw_only=True)
class Timing:
    """The part of `edm-train bench`'s result that Table 4 shows."""

    format_version: int = FORMAT_VERSION
    step_ms: float
    baseline_step_ms: float
    rounds_ms: list[tuple[float, float]]
    hardware: str
    torch_version: str
    config: dict[str, Any]


def without_paths(config: Mapping[str, Any]) -> dict[str, Any]:
    places = ("data", "weights", "plugin", "class_split", "from_run")
    named = {k: file_name(v) if k in places and v else v for k, v in config.items()}
    return named | {k: config[k] and [*map(file_name, config[k])] for k in ("target", "labels")}


def short_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


CITATION = "Cao and Chen (AAAI 2024)"
BATCHING = (".batch_norm", "mixup.pairs")
"""Switches that leave a method's loss alone, so that it still fills the paper's row."""
METHOD_TITLES = {
    "crossgrad": "CrossGrad",
    "cumix": "CuMix",
    "difex-norm": "DIFEX-norm",
    "difex-ori": "DIFEX-ori",
    "epi-fcr": "Epi-FCR",
    "erm-ensemble": "ERM ensemble",
    "groupdro": "GroupDRO",
    "andmask": "ANDMask",
    "mixstyle": "MixStyle",
    "mixup": "Mixup",
    "vrex": "VREx",
}


@dataclass(frozen=True)
class Evidence:
    comparisons: list[MethodComparison]
    """One for each protocol. Their runs are `RunRecord`s, selected as by `edm-train results`."""
    timings: list[Timing]
    published: pd.DataFrame

    def on(self, data: str | None, setting: str) -> list[MethodComparison]:
        """Those on one data set, or with None on any."""
        firsts = ((own, records(own)[0]) for own in self.comparisons)
        return [c for c, r in firsts if r.config["setting"] == setting and data in (None, r.data)]

    def name(self, comparison: MethodComparison) -> str:
        """The preset. Protocols that share it are told apart by image size, or else numbered."""
        first = records(comparison)[0]
        others = self.on(first.data, first.config["setting"])
        alike = [other for other in others if records(other)[0].preset == first.preset]
        if len({records(other)[0].config["image_size"] for other in alike}) < len(alike):
            return f"{first.preset} {alike.index(comparison) + 1}"
        size = first.config["image_size"]
        usual = configure({"data": first.data, "preset": first.preset}).image_size
        return first.preset + f" {size} px" * (len(alike) > 1 and size != usual)

    def protocol(self, comparison: MethodComparison) -> str:
        copies = sorted({record.data_copy for record in records(comparison)})
        note = wording.protocol_note(comparison, self.comparisons)
        if average := shared_averaging(comparison):
            note += f" Every run has --average {average}."
        if settings := shared_method_settings(comparison):
            note += f" In place of the methods' defaults: {', '.join(spell(settings))}."
        note += f" Copy of the data: {'; '.join(copies)}."
        return " ".join([note, *wording.hardware_notes(comparison)])


def load_evidence(folder: Path) -> Evidence:
    found = [read_record(path, RunRecord) for path in sorted(folder.glob("records/**/*.json"))]
    timings = [read_record(path, Timing) for path in sorted(folder.glob("timings/*.json"))]
    comparisons = [_with_plain_rows(own) for own in compare(found)]
    return Evidence(comparisons, timings, pd.read_csv(PAPER_FIGS / "published.csv"))


def shared_averaging(comparison: MethodComparison) -> str | None:
    kinds = {run.config["average"] for run in comparison.runs}
    return kinds.pop() if len(kinds) == 1 and "none" not in kinds else None


def shared_method_settings(comparison: MethodComparison) -> SettingValues:
    """The departures from a method's defaults that every one of its runs has."""
    shared: dict[str, SettingValues] = {}
    for run in comparison.runs:
        own = {name: value for name, value in departures(run.config).items() if "." in name}
        so_far = shared.get(run.config["method"], own)
        shared[run.config["method"]] = {k: v for k, v in so_far.items() if (k, v) in own.items()}
    return {name: value for own in shared.values() for name, value in own.items()}


def _with_plain_rows(comparison: MethodComparison) -> MethodComparison:
    """Averaging that all runs share, or batching that all of a method's do, is protocol."""
    stated = [name for name in shared_method_settings(comparison) if name.endswith(BATCHING)]
    stated += ["average"] * bool(shared_averaging(comparison))
    rows = [
        replace(row, variant={k: v for k, v in row.variant.items() if k not in stated})
        for row in comparison.rows
    ]
    return replace(comparison, rows=rows)


def records(comparison: MethodComparison) -> list[RunRecord]:
    return cast(list[RunRecord], comparison.runs)


def targets_with(comparison: MethodComparison, part: str) -> list[str]:
    """The targets that have a record with this measurement, or all if none has."""
    measured = {target_of(run) for run in records(comparison) if getattr(run, part)}
    return [name for name in comparison.targets if name in measured] or comparison.targets


def by_seed(row: Row | None, target: str) -> dict[int, RunRecord]:
    runs = row.cells[target].runs if row and target in row.cells else {}
    return cast(dict[int, RunRecord], dict(sorted(runs.items())))


def plain_row(comparison: MethodComparison, method: str, augment: str) -> Row | None:
    """The row of that method and augmentation that has no unusual setting."""
    wanted = label(method, augment)
    return next((row for row in comparison.rows if row_label(row) == wanted), None)


def label(method: str, augment: str = "none") -> str:
    """As the paper writes a row: ERM + EDM."""
    name = METHOD_TITLES.get(method.lower(), method.upper())
    return name if augment == "none" else f"{name} + {title(augment)}"


def row_label(row: Row) -> str:
    return ", ".join([label(row.settings["method"], row.settings["augment"]), *spell(row.variant)])


def data_title(data: str) -> str:
    return BENCHMARKS[data].title if data in BENCHMARKS else data
