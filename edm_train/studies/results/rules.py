"""The three rules of model selection in Gulrajani and Lopez-Paz (2021).

A rule gives each run a score to be compared on, and the result to report if it wins.

Leaving one domain out needs extra runs, called folds here. A fold holds out two domains: the
target, and one of the sources, on which it is then validated.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from edm_train.run.result import CurvePoint, RunResult, TargetAccuracy
from edm_train.studies.settings import settings_of

SOURCE_VALIDATION = "source-validation"
LEAVE_ONE_OUT = "leave-one-domain-out"
ORACLE = "oracle"


@dataclass(frozen=True)
class ScoredRun:
    score: float
    run: RunResult


def by_source_validation(runs: Sequence[RunResult]) -> list[ScoredRun]:
    """Training has chosen each run's checkpoint in this way already."""
    return [ScoredRun(run.val_accuracy, run) for run in _without_folds(runs)]


def by_leaving_one_out(runs: Sequence[RunResult]) -> list[ScoredRun]:
    """A checkpoint's score is the mean, over the sources, of a fold's accuracy on that source.

    A run that lacks one of its folds gets no score, and is left out.
    """
    folds = {_fold_key(run): run for run in runs if len(run.targets) == 2}
    scored = []
    for run in runs:
        if len(run.targets) != 1:
            continue
        fold_curves = []
        for source in run.sources:
            fold = folds.get(_fold_key(run, source))
            fold_curves.append(_accuracy_by_step(fold, source) if fold else {})
        checkpoints = []
        for point in _checkpoints(run):
            if all(point.step in curve for curve in fold_curves):
                score = fmean(curve[point.step] for curve in fold_curves)
                checkpoints.append(ScoredRun(score, _result_at(run, point, "whole")))
        if checkpoints:
            scored.append(max(checkpoints, key=lambda checkpoint: checkpoint.score))
    return scored


def by_oracle(runs: Sequence[RunResult]) -> list[ScoredRun]:
    """One look at the target for each run: at its last checkpoint, with no early stopping."""
    scored = []
    for run in _without_folds(runs):
        last = _checkpoints(run)[-1]
        if last.targets:
            score = fmean(accuracy.validation for accuracy in last.targets.values())
            scored.append(ScoredRun(score, _result_at(run, last, "test")))
    return scored


RULES: dict[str, Callable[[Sequence[RunResult]], list[ScoredRun]]] = {
    SOURCE_VALIDATION: by_source_validation,
    LEAVE_ONE_OUT: by_leaving_one_out,
    ORACLE: by_oracle,
}


def _without_folds(runs: Sequence[RunResult]) -> list[RunResult]:
    """A run on two targets counts as a fold only if a trial on one target is in its family."""
    if not any(len(run.targets) == 2 for run in runs):
        return list(runs)
    families_of_trials = {
        _family(run)
        for run in runs
        if len(run.targets) == 1 and run.config.get("trial") is not None
    }
    return [run for run in runs if len(run.targets) != 2 or _family(run) not in families_of_trials]


def _family(run: RunResult) -> str:
    """A key that runs share if they differ only in which domains they hold out."""
    settings = settings_of(run) | dict.fromkeys(("sources", "source_count", "source_order"))
    domains = sorted((*run.sources, *run.targets))
    return json.dumps([settings, run.config["seed"], domains], sort_keys=True)


def _fold_key(run: RunResult, *also_held_out: str) -> tuple[str, frozenset[str]]:
    return _family(run), frozenset((*run.targets, *also_held_out))


def _checkpoints(run: RunResult) -> list[CurvePoint]:
    """A trial scores its targets at every evaluation.

    Any other run has only its selected checkpoint, scored on the whole of each target.
    """
    if run.target_curve:
        return run.target_curve
    targets = {
        name: TargetAccuracy(score.accuracy, score.accuracy, score.accuracy)
        for name, score in run.target_scores.items()
        if score.accuracy is not None
    }
    return [CurvePoint(run.config["steps"], run.val_accuracy, targets)]


def _accuracy_by_step(run: RunResult, target: str) -> dict[int, float]:
    return {
        point.step: point.targets[target].whole
        for point in _checkpoints(run)
        if target in point.targets
    }


def _result_at(run: RunResult, point: CurvePoint, part: Literal["whole", "test"]) -> RunResult:
    """The run's result had it selected this checkpoint, scored on this part of the target."""
    if not run.target_curve:
        return run
    scores = [getattr(accuracy, part) for accuracy in point.targets.values()]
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
