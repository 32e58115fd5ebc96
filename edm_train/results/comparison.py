"""Runs, sorted into comparisons: one for each protocol, with a row for each method."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from edm_train.console import warn
from edm_train.results.effective import departures
from edm_train.results.estimates import Estimate, estimate
from edm_train.results.roles import Roles, Settings, settings_of
from edm_train.runs.result import Result

Measure = Callable[[Any], float | None]
"""A number from a run, or None where the run lacks it."""

NO_TARGET = "no target"
AUGMENT_ORDER = ("none", "double", "jitter", "inter", "edm", "edm-wide")


@dataclass(frozen=True)
class Cell:
    """The runs of one row on one target, under the settings that source validation chose."""

    runs: dict[int, Result]
    """By seed."""
    chosen: Settings
    candidates: list[Settings]
    compared_on: list[int]
    """The seeds that every candidate has. If there are none, each was judged on its own."""


@dataclass(frozen=True)
class Row:
    settings: Settings
    variant: Settings
    """Those of its settings that its method and augmentation would not lead one to expect."""
    cells: dict[str, Cell]
    """By target."""

    @property
    def name(self) -> str:
        method, augment = self.settings["method"], self.settings["augment"]
        return " ".join([method + f"+{augment}" * (augment != "none"), *spell(self.variant)])

    def per_seed(self, measure: Measure, targets: Sequence[str]) -> dict[int, float]:
        """The unweighted mean over `targets`, for each seed that has all of them."""
        runs = [self.cells[target].runs if target in self.cells else {} for target in targets]
        means = {}
        for seed in sorted(set.intersection(*map(set, runs))):
            values = [value for own in runs if (value := measure(own[seed])) is not None]
            if len(values) == len(targets):
                means[seed] = fmean(values)
        return means

    def mean(self, measure: Measure, targets: Sequence[str]) -> Estimate | None:
        return estimate(self.per_seed(measure, targets).values())

    def differences(self, other: "Row", measure: Measure, targets: Sequence[str]) -> list[float]:
        """Paired by seed, since runs with one seed share their batches and initial weights."""
        ours, theirs = self.per_seed(measure, targets), other.per_seed(measure, targets)
        return [ours[seed] - theirs[seed] for seed in ours if seed in theirs]

    def gain_over(self, other: "Row", measure: Measure, targets: Sequence[str]) -> Estimate | None:
        return estimate(self.differences(other, measure, targets))


@dataclass(frozen=True)
class Comparison:
    protocol: Settings
    rows: list[Row]

    @property
    def runs(self) -> list[Result]:
        return [run for row in self.rows for c in row.cells.values() for run in c.runs.values()]

    @property
    def targets(self) -> list[str]:
        return sorted({target_of(run) for run in self.runs})

    @property
    def seeds(self) -> list[int]:
        return sorted({run.config["seed"] for run in self.runs})

    def base_of(self, row: Row) -> Row | None:
        """The most similar row with the same method and no augmentation."""
        plain = {"method": row.settings["method"], "augment": "none"}
        bases = [other for other in self.rows if plain.items() <= other.settings.items()]
        if row in bases or not bases:
            return None
        return min(
            bases, key=lambda b: sum(row.settings.get(k) != v for k, v in b.settings.items())
        )


def compare(results: Iterable[Result], roles: Roles = Roles()) -> list[Comparison]:  # noqa: B008
    """Nothing here reads a target's score, so none can steer the choice of settings."""
    comparisons = []
    for protocol, runs in _grouped(_distinct(results), roles, "protocol"):
        groups = _grouped(runs, roles, "row")
        every = [settings for settings, _ in groups]
        rows = [
            Row(settings, _variant(settings, every, own[0]), _cells(own, roles))
            for settings, own in groups
        ]
        comparisons.append(Comparison(protocol, sorted(rows, key=_place)))
    return comparisons


def target_of(result: Result) -> str:
    return "+".join(sorted(result.targets)) or NO_TARGET


def varying(alternatives: Sequence[Settings]) -> list[str]:
    """The settings that have several values among `alternatives`."""
    values = defaultdict(set)
    for settings in alternatives:
        for name, value in settings.items():
            values[name].add(_key(value))
    return [name for name in values if len(values[name]) > 1]


def spell(settings: Settings) -> list[str]:
    return [f"{name}={value}" for name, value in settings.items()]


def _cells(runs: Sequence[Result], roles: Roles) -> dict[str, Cell]:
    # Each target selects for itself, since the other targets' runs validate on its images.
    targets = sorted(set(map(target_of, runs)))
    return {t: _select([run for run in runs if target_of(run) == t], roles) for t in targets}


def _select(runs: Sequence[Result], roles: Roles) -> Cell:
    groups = _grouped(runs, roles, "candidate")
    by_seed = [{run.config["seed"]: run for run in own} for _, own in groups]
    shared = sorted(set.intersection(*map(set, by_seed)))
    scores = [fmean(own[seed].val_accuracy for seed in shared or own) for own in by_seed]
    best = scores.index(max(scores))
    return Cell(by_seed[best], groups[best][0], [settings for settings, _ in groups], shared)


def _variant(settings: Settings, every: Sequence[Settings], example: Result) -> Settings:
    asked_for = {n for n in varying(every) if Roles().of(n, settings.get(n, "")) != "row"}
    notable = {*asked_for, *departures(example.config)} - {"method", "augment"}
    return {name: value for name, value in settings.items() if name in notable}


def _place(row: Row) -> tuple[bool, str, int, str]:
    method, augment = row.settings["method"], row.settings["augment"]
    return method != "erm", method, (*AUGMENT_ORDER, augment).index(augment), row.name


def _grouped(
    runs: Iterable[Result], roles: Roles, role: Any
) -> list[tuple[Settings, list[Result]]]:
    groups: dict[str, tuple[Settings, list[Result]]] = {}
    for run in runs:
        settings = roles.part(settings_of(run), role)
        groups.setdefault(_key(settings), (settings, []))[1].append(run)
    return [groups[key] for key in sorted(groups)]


def _distinct(results: Iterable[Result]) -> list[Result]:
    """A copied or repeated run is no new seed: counting it would shrink the standard error."""
    results = list(results)
    firsts: dict[str, Result] = {}
    for run in results:
        firsts.setdefault(_key([settings_of(run), target_of(run), run.config["seed"]]), run)
    if repeats := len(results) - len(firsts):
        warn(f"Left out {repeats} of the runs, which repeat the settings and seed of another.")
    return list(firsts.values())


def _key(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
