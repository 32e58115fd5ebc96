"""The radius of several runs, with those that differ only in their seed pooled.

A run's own interval is over draws of images. Between training seeds r varies more than that, so a
group's interval is over its runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edm_theory.maths.intervals import Interval, t_interval
from edm_theory.radius.results import CONTROL, Curve, RadiusNumbers
from edm_train.base.errors import InputError
from edm_train.features.subject import Subject


@dataclass(frozen=True)
class RunGroup:
    name: str
    runs: list[int]
    """Their places among the runs that were given."""
    target: str | None
    n: list[int]
    curves: dict[str, Curve]
    falls: dict[str, Interval]
    """From the first N to the last, for each curve but the control."""


def check_distinct(subjects: Sequence[Subject]) -> None:
    """A run that was given twice would pass for two seeds that agree."""
    paths = [_path(subject) for subject in subjects]
    for path in paths:
        if paths.count(path) > 1:
            raise InputError(f"{path} was given twice. Give each model once.")


def grouped(subjects: Sequence[Subject], results: Sequence[RadiusNumbers]) -> list[RunGroup]:
    members: list[list[int]] = []
    for index, (subject, result) in enumerate(zip(subjects, results, strict=True)):
        for runs in members:
            is_alike = _shape(results[runs[0]]) == _shape(result)
            if is_alike and all(_differ_in_seed_only(subjects[run], subject) for run in runs):
                runs.append(index)
                break
        else:
            members.append([index])

    full_names = [subjects[runs[0]].name for runs in members]
    names = [Path(name).name for name in full_names]
    if len(set(names)) < len(names):
        names = [str(_path(subjects[runs[0]])) for runs in members]
    return [_pooled(*each, results) for each in zip(names, members, strict=True)]


def _path(subject: Subject) -> Path:
    model = subject.origin.model
    return (model.path if model else Path(subject.name)).resolve()


def _shape(result: RadiusNumbers) -> tuple[object, ...]:
    return result.target, result.n, list(result.curves)


def _differ_in_seed_only(first: Subject, second: Subject) -> bool:
    one = first.origin.model
    other = second.origin.model
    if not (one and other and one.finished and other.finished):
        return False
    from edm_train.studies.settings import settings_of  # Features files need none of its imports.

    if one.config.seed == other.config.seed or one.path.name != other.path.name:
        return False
    return first.sources == second.sources and settings_of(one.result) == settings_of(other.result)


def _pooled(name: str, runs: list[int], results: Sequence[RadiusNumbers]) -> RunGroup:
    first = results[runs[0]]
    if len(runs) == 1:
        falls = {curve: _fall(first, curve) for curve in first.curves if curve != CONTROL}
        return RunGroup(name, runs, first.target, first.n, first.curves, falls)

    r = {curve: np.array([results[run].curves[curve].r for run in runs]) for curve in first.curves}
    curves = {curve: Curve.over(by_run) for curve, by_run in r.items()}
    falls = {
        curve: t_interval(by_run[:, 0] - by_run[:, -1])
        for curve, by_run in r.items()
        if curve != CONTROL
    }
    return RunGroup(name, runs, first.target, first.n, curves, falls)


def _fall(result: RadiusNumbers, name: str) -> Interval:
    """Of one run's curve, with an interval over its draws."""
    if name not in result.against_control:
        # The two ends are not paired, so their margins add up.
        start = result.curves[name].at(0)
        end = result.curves[name].at(-1)
        return Interval(start.mean - end.mean, start.low - end.high, start.high - end.low)
    if result.estimator == "energy":
        return next(ranked.fall for ranked in result.ranking if ranked.name == name)
    change = result.against_control[name].difference.at(-1)
    return Interval(-change.mean, -change.high, -change.low)
