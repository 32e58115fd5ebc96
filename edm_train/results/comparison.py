"""Runs, sorted into comparisons: one for each protocol, with a row for each method."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from edm_train.console import warn
from edm_train.data.spelling import some
from edm_train.results.effective import departures
from edm_train.results.estimates import Estimate, estimate
from edm_train.results.roles import PER_TRIAL, Roles, Settings, settings_of
from edm_train.results.rules import RULES, SOURCE_VALIDATION, Candidate
from edm_train.runs.result import Result

Measure = Callable[[Any], float | None]
"""A number from a run, or None where the run lacks it."""

NO_TARGET = "no target"
AUGMENT_ORDER = ("none", "double", "jitter", "inter", "edm", "edm-wide")
MOST_SPELLED = 12


@dataclass(frozen=True)
class Cell:
    """The runs of one row on one target, under the settings that were chosen."""

    runs: dict[int, Result]
    """By seed."""
    chosen: Settings
    candidates: list[Settings]
    compared_on: list[int]
    """The seeds that every candidate has. If there are none, each was judged on its own."""
    trials: dict[int, "Cell"] = field(default_factory=dict)
    """Each trial's own choice. `chosen` then holds only what they agree on."""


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
    rule: str = SOURCE_VALIDATION

    @property
    def has_trials(self) -> bool:
        return self.protocol.get("split_seed") == PER_TRIAL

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


def compare(
    results: Iterable[Result],
    roles: Roles = Roles(),  # noqa: B008
    rule: str = SOURCE_VALIDATION,
) -> list[Comparison]:
    """Settings are chosen by the scores that `rule` gives. Only the oracle's read the target."""
    comparisons = []
    for protocol, runs in _grouped(RULES[rule](_distinct(results)), roles, "protocol"):
        groups = _grouped(runs, roles, "row")
        every = [settings for settings, _ in groups]
        rows = [
            Row(settings, _variant(settings, every, own[0].run), _cells(own, roles))
            for settings, own in groups
        ]
        comparisons.append(Comparison(protocol, sorted(rows, key=_place), rule))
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
    def brief(value: Any) -> Any:
        is_long = isinstance(value, list | tuple) and len(value) > MOST_SPELLED
        return f"[{some([*map(str, value)], 3)}]" if is_long else value

    return [f"{name}={brief(value)}" for name, value in settings.items()]


def _cells(runs: Sequence[Candidate], roles: Roles) -> dict[str, Cell]:
    # Each target selects for itself, since the other targets' runs validate on its images.
    select = _select if runs[0].run.config.get("trial") is None else _select_in_each_trial
    return {target: select(own, roles) for target, own in _by(target_of, runs).items()}


def _select(runs: Sequence[Candidate], roles: Roles) -> Cell:
    groups = _grouped(runs, roles, "candidate")
    by_seed = [{each.run.config["seed"]: each for each in own} for _, own in groups]
    shared = sorted(set.intersection(*map(set, by_seed)))
    scores = [fmean(own[seed].score for seed in shared or own) for own in by_seed]
    best = scores.index(max(scores))
    winners = {seed: each.run for seed, each in by_seed[best].items()}
    return Cell(winners, groups[best][0], [settings for settings, _ in groups], shared)


def _select_in_each_trial(runs: Sequence[Candidate], roles: Roles) -> Cell:
    """The spread over trials then includes the luck of the search."""
    by_trial = _by(lambda run: run.config["trial"], runs)
    trials = {trial: _select(own, roles) for trial, own in by_trial.items()}
    chosen = [cell.chosen for cell in trials.values()]
    agreed = {name: value for name, value in chosen[0].items() if name not in varying(chosen)}
    candidates = [settings for cell in trials.values() for settings in cell.candidates]
    return Cell({t: cell.runs[t] for t, cell in trials.items()}, agreed, candidates, [], trials)


def _by(key: Callable[[Result], Any], runs: Iterable[Candidate]) -> dict[Any, list[Candidate]]:
    groups = defaultdict(list)
    for each in runs:
        groups[key(each.run)].append(each)
    return dict(sorted(groups.items()))


def _variant(settings: Settings, every: Sequence[Settings], example: Result) -> Settings:
    asked_for = {n for n in varying(every) if Roles().of(n, settings.get(n, "")) != "row"}
    notable = {*asked_for, *departures(example.config)} - {"method", "augment"}
    return {name: value for name, value in settings.items() if name in notable}


def _place(row: Row) -> tuple[bool, str, int, str]:
    method, augment = row.settings["method"], row.settings["augment"]
    return method != "erm", method, (*AUGMENT_ORDER, augment).index(augment), row.name


def _grouped(
    runs: Iterable[Candidate], roles: Roles, role: Any
) -> list[tuple[Settings, list[Candidate]]]:
    groups: dict[str, tuple[Settings, list[Candidate]]] = {}
    for each in runs:
        settings = roles.part(settings_of(each.run), role)
        groups.setdefault(_key(settings), (settings, []))[1].append(each)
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
