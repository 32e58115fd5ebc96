"""The rules that choose among runs and their checkpoints (Gulrajani and Lopez-Paz 2021).

A rule gives each run a score to be compared on, and the result to report if it wins.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from edm_train.results.roles import settings_of
from edm_train.runs.result import CurvePoint, Result, TargetAccuracy

SOURCE_VALIDATION, LEAVE_ONE_OUT, ORACLE = "source-validation", "leave-one-domain-out", "oracle"


@dataclass(frozen=True)
class Candidate:
    score: float
    run: Result


def by_source_validation(runs: Sequence[Result]) -> list[Candidate]:
    """Training has chosen each run's checkpoint in this way already."""
    return [Candidate(run.val_accuracy, run) for run in without_folds(runs, trials_only=True)]


def by_leaving_one_out(runs: Sequence[Result]) -> list[Candidate]:
    """A source is scored by the fold that held out both it and the target, and that alone."""
    folds = {_fold_key(run): run for run in runs if len(run.targets) == 2}
    candidates = []
    for run in (run for run in runs if len(run.targets) == 1):
        own = {source: folds.get(_fold_key(run, source)) for source in run.sources}
        curves = [_accuracies(fold, source) if fold else {} for source, fold in own.items()]
        scored = [
            Candidate(fmean(curve[point.step] for curve in curves), _at(run, point, "whole"))
            for point in _curve(run)
            if all(point.step in curve for curve in curves)
        ]
        if scored:
            candidates.append(max(scored, key=lambda candidate: candidate.score))
    return candidates


def by_oracle(runs: Sequence[Result]) -> list[Candidate]:
    """One look at the target for each run: at its last checkpoint, with no early stopping."""
    lasts = ((run, _curve(run)[-1]) for run in without_folds(runs, trials_only=True))
    return [
        Candidate(fmean(own.validation for own in last.targets.values()), _at(run, last, "test"))
        for run, last in lasts
        if last.targets
    ]


RULES: dict[str, Callable[[Sequence[Result]], list[Candidate]]] = {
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
