"""Runs, sorted into comparisons: one for each protocol, with a row for each method.

A selection rule (Gulrajani and Lopez-Paz 2021) gives each run a score to be compared on, and the
result to report if it wins.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from edm_train.base.errors import warn
from edm_train.base.words import some
from edm_train.run.result import CurvePoint, Result, TargetAccuracy
from edm_train.studies.results.means import SeedMean, mean_over_seeds
from edm_train.studies.settings import PER_TRIAL, Roles, SettingValues, departures, settings_of

SOURCE_VALIDATION, LEAVE_ONE_OUT, ORACLE = "source-validation", "leave-one-domain-out", "oracle"


@dataclass(frozen=True)
class ScoredRun:
    score: float
    run: Result


def by_source_validation(runs: Sequence[Result]) -> list[ScoredRun]:
    """Training has chosen each run's checkpoint in this way already."""
    return [ScoredRun(run.val_accuracy, run) for run in without_folds(runs, trials_only=True)]


def by_leaving_one_out(runs: Sequence[Result]) -> list[ScoredRun]:
    """A source is scored by the fold that held out both it and the target, and that alone."""
    folds = {_fold_key(run): run for run in runs if len(run.targets) == 2}
    candidates = []
    for run in (run for run in runs if len(run.targets) == 1):
        own = {source: folds.get(_fold_key(run, source)) for source in run.sources}
        curves = [_accuracies(fold, source) if fold else {} for source, fold in own.items()]
        scored = [
            ScoredRun(fmean(curve[point.step] for curve in curves), _at(run, point, "whole"))
            for point in _curve(run)
            if all(point.step in curve for curve in curves)
        ]
        if scored:
            candidates.append(max(scored, key=lambda candidate: candidate.score))
    return candidates


def by_oracle(runs: Sequence[Result]) -> list[ScoredRun]:
    """One look at the target for each run: at its last checkpoint, with no early stopping."""
    lasts = ((run, _curve(run)[-1]) for run in without_folds(runs, trials_only=True))
    return [
        ScoredRun(fmean(own.validation for own in last.targets.values()), _at(run, last, "test"))
        for run, last in lasts
        if last.targets
    ]


RULES: dict[str, Callable[[Sequence[Result]], list[ScoredRun]]] = {
    SOURCE_VALIDATION: by_source_validation,
    LEAVE_ONE_OUT: by_leaving_one_out,
    ORACLE: by_oracle,
}


def without_folds(runs: Sequence[Result], trials_only: bool = False) -> list[Result]:
    """Leaves out the runs on two targets that serve to validate a run on one."""
    if not any(len(run.targets) == 2 for run in runs):
        return list(runs)
    served = (run for run in runs if len(run.targets) == 1)
    served = (run for run in served if run.config.get("trial") is not None or not trials_only)
    families = {_family(run) for run in served}
    return [run for run in runs if len(run.targets) != 2 or _family(run) not in families]


def _family(run: Result) -> str:
    """What runs share if they differ only in which domains they hold out."""
    settings = settings_of(run) | dict.fromkeys(("sources", "source_count", "source_order"))
    domains = sorted((*run.sources, *run.targets))
    return json.dumps([settings, run.config["seed"], domains], sort_keys=True)


def _fold_key(run: Result, *also_held_out: str) -> tuple[str, frozenset[str]]:
    return _family(run), frozenset((*run.targets, *also_held_out))


def _curve(run: Result) -> list[CurvePoint]:
    """Only a trial has one. Any other run offers its selected checkpoint, on the whole target."""
    scores = {n: own.accuracy for n, own in run.target_scores.items() if own.accuracy is not None}
    whole = {name: TargetAccuracy(score, score, score) for name, score in scores.items()}
    return run.target_curve or [CurvePoint(run.config["steps"], run.val_accuracy, whole)]


def _accuracies(run: Result, target: str) -> dict[int, float]:
    return {p.step: p.targets[target].whole for p in _curve(run) if target in p.targets}


def _at(run: Result, point: CurvePoint, part: str) -> Result:
    if not run.target_curve:
        return run
    scores = [getattr(own, part) for own in point.targets.values()]
    return replace(
        run,
        selected_step=point.step,
        val_accuracy=point.val_accuracy,
        target_accuracy=fmean(scores) if scores else None,
        # These were measured on another checkpoint.
        h_score=None,
        h_score_oracle=None,
        unknown_accuracy=None,
        auroc=None,
    )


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
    chosen: SettingValues
    candidates: list[SettingValues]
    compared_on: list[int]
    """The seeds that every candidate has. If there are none, each was judged on its own."""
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
        method, augment = self.settings["method"], self.settings["augment"]
        both = method if augment == "none" else f"{method}+{augment}"
        return " ".join([both, *spell(self.variant)])

    def per_seed(self, measure: Measure, targets: Sequence[str]) -> dict[int, float]:
        """The unweighted mean over `targets`, for each seed that has all of them."""
        runs = [self.cells[target].runs if target in self.cells else {} for target in targets]
        means = {}
        for seed in sorted(set.intersection(*map(set, runs))):
            values = [value for own in runs if (value := measure(own[seed])) is not None]
            if len(values) == len(targets):
                means[seed] = fmean(values)
        return means

    def mean(self, measure: Measure, targets: Sequence[str]) -> SeedMean | None:
        return mean_over_seeds(self.per_seed(measure, targets).values())

    def differences(self, other: "Row", measure: Measure, targets: Sequence[str]) -> list[float]:
        """Paired by seed, since runs with one seed share their batches and initial weights."""
        ours, theirs = self.per_seed(measure, targets), other.per_seed(measure, targets)
        return [ours[seed] - theirs[seed] for seed in ours if seed in theirs]

    def gain_over(self, other: "Row", measure: Measure, targets: Sequence[str]) -> SeedMean | None:
        return mean_over_seeds(self.differences(other, measure, targets))


@dataclass(frozen=True)
class MethodComparison:
    protocol: SettingValues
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
) -> list[MethodComparison]:
    """Settings are chosen by the scores that `rule` gives. Only the oracle's read the target."""
    comparisons = []
    for protocol, runs in _grouped(RULES[rule](_distinct(results)), roles, "protocol"):
        groups = _grouped(runs, roles, "row")
        every = [settings for settings, _ in groups]
        rows = [
            Row(settings, _variant(settings, every, own[0].run), _cells(own, roles))
            for settings, own in groups
        ]
        comparisons.append(MethodComparison(protocol, sorted(rows, key=_place), rule))
    return comparisons


def target_of(result: Result) -> str:
    return "+".join(sorted(result.targets)) or NO_TARGET


def varying(alternatives: Sequence[SettingValues]) -> list[str]:
    """The settings that have several values among `alternatives`."""
    values = defaultdict(set)
    for settings in alternatives:
        for name, value in settings.items():
            values[name].add(_key(value))
    return [name for name in values if len(values[name]) > 1]


def spell(settings: SettingValues) -> list[str]:
    def brief(value: Any) -> Any:
        is_long = isinstance(value, list | tuple) and len(value) > MOST_SPELLED
        return f"[{some([*map(str, value)], 3)}]" if is_long else value

    return [f"{name}={brief(value)}" for name, value in settings.items()]


def _cells(runs: Sequence[ScoredRun], roles: Roles) -> dict[str, Cell]:
    # Each target selects for itself, since the other targets' runs validate on its images.
    select = _select if runs[0].run.config.get("trial") is None else _select_in_each_trial
    return {target: select(own, roles) for target, own in _by(target_of, runs).items()}


def _select(runs: Sequence[ScoredRun], roles: Roles) -> Cell:
    groups = _grouped(runs, roles, "candidate")
    by_seed = [{each.run.config["seed"]: each for each in own} for _, own in groups]
    shared = sorted(set.intersection(*map(set, by_seed)))
    scores = [fmean(own[seed].score for seed in shared or own) for own in by_seed]
    best = scores.index(max(scores))
    winners = {seed: each.run for seed, each in by_seed[best].items()}
    return Cell(winners, groups[best][0], [settings for settings, _ in groups], shared)


def _select_in_each_trial(runs: Sequence[ScoredRun], roles: Roles) -> Cell:
    """The spread over trials then includes the luck of the search."""
    by_trial = _by(lambda run: run.config["trial"], runs)
    trials = {trial: _select(own, roles) for trial, own in by_trial.items()}
    chosen = [cell.chosen for cell in trials.values()]
    agreed = {name: value for name, value in chosen[0].items() if name not in varying(chosen)}
    candidates = [settings for cell in trials.values() for settings in cell.candidates]
    return Cell({t: cell.runs[t] for t, cell in trials.items()}, agreed, candidates, [], trials)


def _by(key: Callable[[Result], Any], runs: Iterable[ScoredRun]) -> dict[Any, list[ScoredRun]]:
    groups = defaultdict(list)
    for each in runs:
        groups[key(each.run)].append(each)
    return dict(sorted(groups.items()))


def _variant(
    settings: SettingValues, every: Sequence[SettingValues], example: Result
) -> SettingValues:
    asked_for = {n for n in varying(every) if Roles().of(n, settings.get(n, "")) != "row"}
    notable = {*asked_for, *departures(example.config)} - {"method", "augment"}
    return {name: value for name, value in settings.items() if name in notable}


def _place(row: Row) -> tuple[bool, str, int, str]:
    method, augment = row.settings["method"], row.settings["augment"]
    return method != "erm", method, (*AUGMENT_ORDER, augment).index(augment), row.name


def _grouped(
    runs: Iterable[ScoredRun], roles: Roles, role: Any
) -> list[tuple[SettingValues, list[ScoredRun]]]:
    groups: dict[str, tuple[SettingValues, list[ScoredRun]]] = {}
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
