"""Runs, sorted into comparisons: one for each protocol, with a row for each method."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from edm_train.base.errors import warn
from edm_train.run.result import RunResult
from edm_train.studies.results.means import SeedMean, mean_over_targets
from edm_train.studies.results.rules import RULES, SOURCE_VALIDATION, ScoredRun
from edm_train.studies.roles import Role, Roles
from edm_train.studies.settings import (
    BASIC_SETTINGS,
    DEFAULTS,
    PER_TRIAL,
    SettingValues,
    as_key,
    departures,
    settings_of,
    spell,
    varying,
)

Measure = Callable[[Any], float | None]
"""A number from a run, or None where the run lacks it."""

NO_TARGET = "no target"
AUGMENT_ORDER = ("none", "double", "jitter", "inter", "edm", "edm-wide")
"""The order of a method's rows. Any other augmentation comes after these."""


@dataclass(frozen=True)
class Cell:
    """The runs of one row on one target, under the settings that were chosen."""

    runs: dict[int, RunResult]
    """By seed."""
    chosen: SettingValues
    candidates: list[SettingValues]
    compared_on: list[int]
    """The seeds that every candidate has. If none are shared, each was judged on all it has."""
    trials: dict[int, "Cell"] = field(default_factory=dict)
    """Each trial's own choice. `chosen` then holds only what they agree on."""


@dataclass(frozen=True)
class Row:
    settings: SettingValues
    variant: SettingValues
    """Those of its settings that its method and augmentation would not lead one to expect."""
    cells: dict[str, Cell]
    """By target."""

    @property
    def name(self) -> str:
        name = self.settings["method"]
        if self.settings["augment"] != "none":
            name += f"+{self.settings['augment']}"
        return " ".join([name, *spell(self.variant)])

    def runs_on(self, target: str) -> dict[int, RunResult]:
        """By seed."""
        return self.cells[target].runs if target in self.cells else {}

    def per_seed(self, measure: Measure, target: str) -> dict[int, float]:
        values = {seed: measure(run) for seed, run in self.runs_on(target).items()}
        return {seed: value for seed, value in sorted(values.items()) if value is not None}

    def mean(self, measure: Measure, targets: Sequence[str]) -> SeedMean | None:
        return mean_over_targets([self.per_seed(measure, target) for target in targets])

    def differences(self, other: "Row", measure: Measure, target: str) -> dict[int, float]:
        """Paired by seed, since runs with one seed share their batches and initial weights."""
        ours = self.per_seed(measure, target)
        theirs = other.per_seed(measure, target)
        return {seed: ours[seed] - theirs[seed] for seed in ours if seed in theirs}

    def gain_over(self, other: "Row", measure: Measure, targets: Sequence[str]) -> SeedMean | None:
        return mean_over_targets([self.differences(other, measure, target) for target in targets])


@dataclass(frozen=True)
class MethodComparison:
    """The runs of one protocol, as they will stand in one table."""

    protocol: SettingValues
    rows: list[Row]
    rule: str = SOURCE_VALIDATION

    @property
    def has_trials(self) -> bool:
        return self.protocol.get("split_seed") == PER_TRIAL

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows for cell in row.cells.values()]

    @property
    def runs(self) -> list[RunResult]:
        """Only those that were selected."""
        return [run for cell in self.cells for run in cell.runs.values()]

    @property
    def targets(self) -> list[str]:
        return sorted({target_of(run) for run in self.runs})

    @property
    def seeds(self) -> list[int]:
        return sorted({run.config["seed"] for run in self.runs})

    @property
    def seeds_by_target(self) -> dict[str, list[int]]:
        return {
            target: sorted({seed for row in self.rows for seed in row.runs_on(target)})
            for target in self.targets
        }

    def base_of(self, row: Row) -> Row | None:
        """The most similar row with the same method and no augmentation."""
        method = row.settings["method"]
        bases = [
            other
            for other in self.rows
            if other.settings["method"] == method and other.settings["augment"] == "none"
        ]
        if row in bases or not bases:
            return None

        def settings_that_differ(base: Row) -> int:
            return sum(row.settings.get(name) != value for name, value in base.settings.items())

        return min(bases, key=settings_that_differ)

    def missing_seeds(self) -> dict[str, dict[str, list[int]]]:
        """For each row and target, the seeds that it lacks and another row has there."""
        missing: dict[str, dict[str, list[int]]] = defaultdict(dict)
        seeds_by_target = self.seeds_by_target
        for row in self.rows:
            for target, seeds in seeds_by_target.items():
                if absent := [seed for seed in seeds if seed not in row.runs_on(target)]:
                    missing[row.name][target] = absent
        return dict(missing)


def compare(
    results: Iterable[RunResult],
    roles: Roles = Roles(),  # noqa: B008
    rule: str = SOURCE_VALIDATION,
) -> list[MethodComparison]:
    """Settings are chosen by the scores that `rule` gives. Only the oracle's read the target."""
    scored = RULES[rule](_distinct(results))
    comparisons = []
    for protocol, protocol_runs in _group_by_role(scored, roles, "protocol"):
        groups = _group_by_role(protocol_runs, roles, "row")
        # A run that leaves one of these at its default does not list it.
        defaults = {name: DEFAULTS[name] for name in BASIC_SETTINGS}
        varied = varying([defaults | settings for settings, _ in groups])
        rows = [
            Row(settings, _variant(settings, varied, runs[0].run), _cells(runs, roles))
            for settings, runs in groups
        ]
        comparisons.append(MethodComparison(protocol, sorted(rows, key=_row_order), rule))
    return comparisons


def target_of(result: RunResult) -> str:
    return "+".join(sorted(result.targets)) or NO_TARGET


def shared_seeds(by_seed: Iterable[Iterable[int]]) -> list[int]:
    """The seeds that are in every one of these, which may be dictionaries keyed by seed."""
    return sorted(set.intersection(*map(set, by_seed)))


def _cells(runs: Sequence[ScoredRun], roles: Roles) -> dict[str, Cell]:
    # Each target selects for itself, since the other targets' runs validate on its images.
    are_trials = runs[0].run.config.get("trial") is not None
    select = _select_in_each_trial if are_trials else _select
    return {target: select(group, roles) for target, group in _group_by(target_of, runs).items()}


def _select(runs: Sequence[ScoredRun], roles: Roles) -> Cell:
    """The candidate with the best mean score, over the seeds that all the candidates have."""
    groups = _group_by_role(runs, roles, "candidate")
    candidates = [settings for settings, _ in groups]
    by_candidate = [{each.run.config["seed"]: each for each in group} for _, group in groups]
    shared = shared_seeds(by_candidate)
    scores = []
    for by_seed in by_candidate:
        seeds = shared or list(by_seed)
        scores.append(fmean(by_seed[seed].score for seed in seeds))
    best = scores.index(max(scores))
    winners = {seed: each.run for seed, each in by_candidate[best].items()}
    return Cell(winners, candidates[best], candidates, compared_on=shared)


def _select_in_each_trial(runs: Sequence[ScoredRun], roles: Roles) -> Cell:
    """Each trial picks its winner, so the spread over trials includes the luck of the search."""
    by_trial = _group_by(lambda run: run.config["trial"], runs)
    trials = {trial: _select(group, roles) for trial, group in by_trial.items()}
    chosen = [cell.chosen for cell in trials.values()]
    disputed = varying(chosen)
    return Cell(
        runs={trial: cell.runs[trial] for trial, cell in trials.items()},  # Its number is its seed.
        chosen={name: value for name, value in chosen[0].items() if name not in disputed},
        candidates=[settings for cell in trials.values() for settings in cell.candidates],
        compared_on=[],
        trials=trials,
    )


def _variant(settings: SettingValues, varied: Sequence[str], example: RunResult) -> SettingValues:
    """The settings to show in a row's name, after its method and augmentation.

    They are those that depart from the preset, and those that vary and make rows only because the
    user asked, such as `lr`.
    """
    asked_for = {name for name in varied if Roles().of(name, settings.get(name, "")) != "row"}
    notable = {*asked_for, *departures(example.config)} - {"method", "augment"}
    return {name: value for name, value in settings.items() if name in notable}


def _row_order(row: Row) -> tuple[bool, str, int, str]:
    """ERM comes first, and then the other methods in alphabetical order."""
    method = row.settings["method"]
    augment = row.settings["augment"]
    place = AUGMENT_ORDER.index(augment) if augment in AUGMENT_ORDER else len(AUGMENT_ORDER)
    return method != "erm", method, place, row.name


def _group_by(
    key: Callable[[RunResult], Any], runs: Iterable[ScoredRun]
) -> dict[Any, list[ScoredRun]]:
    groups = defaultdict(list)
    for each in runs:
        groups[key(each.run)].append(each)
    return dict(sorted(groups.items()))


def _group_by_role(
    runs: Iterable[ScoredRun], roles: Roles, role: Role
) -> list[tuple[SettingValues, list[ScoredRun]]]:
    """The runs that agree in every setting with this role, with those settings."""

    def part(run: RunResult) -> SettingValues:
        return roles.part(settings_of(run), role)

    groups = _group_by(lambda run: as_key(part(run)), runs)
    return [(part(group[0].run), group) for group in groups.values()]


def _distinct(results: Iterable[RunResult]) -> list[RunResult]:
    """A copied or repeated run is no new seed: counting it would shrink the standard error."""
    results = list(results)
    distinct: dict[str, RunResult] = {}
    for run in results:
        identity = as_key([settings_of(run), target_of(run), run.config["seed"]])
        distinct.setdefault(identity, run)
    if repeats := len(results) - len(distinct):
        warn(f"Left out {repeats} of the runs, which repeat the settings and seed of another.")
    return list(distinct.values())
