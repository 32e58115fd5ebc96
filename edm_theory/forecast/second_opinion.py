"""Checking the model against another one, the judge, whose predictions stand in for labels."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import betaincinv

from edm_theory.forecast.left_out import LeftOutHeads, left_out_heads
from edm_theory.forecast.numbers import ForecastNumbers, SecondOpinion, from_rehearsals
from edm_theory.site.sample import class_names
from edm_train.base.errors import InputError
from edm_train.base.words import some
from edm_train.data.image_table import SOURCE_USES
from edm_train.features.file import from_features
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject

if TYPE_CHECKING:
    from edm_train.run.model import Model

JUDGE_PRESETS = "auto", "frozen", "frozen-large"
"""These fit only a head, so a judge can be made on the spot."""
CREDIBLE_LEVEL = 0.95
"""Of the upper bounds on how the judge's mistakes divide. It is the conventional level."""
WINNING_MARGIN = 2
"""Standard errors by which the judge must win the disputes in rehearsal: about the 5% level."""


def with_second_opinion(
    alone: ForecastNumbers, heads: LeftOutHeads, judge: Subject
) -> tuple[ForecastNumbers, np.ndarray | None]:
    """The forecast with a second opinion and, if that is heeded, its class for each target image.

    The model's error is exactly

        disagreement + the judge's mistakes that the model shares − those where the model is right.

    The judge's own forecast says how many mistakes it makes, and the rehearsals say how they
    divide. It is heeded only if it clearly won the two models' disputes in the rehearsals.
    """
    subject = heads.subject
    rows = subject.rows(alone.target)
    judge_heads = left_out_heads(judge)
    judge_row = _matching_rows(subject, judge, rows)
    # The judge may order its classes differently. The last entry keeps −1, for no class, as −1.
    names = list(class_names(subject))
    to_our_class = np.array([*map(names.index, class_names(judge)), -1])

    judged = to_our_class[judge_heads.predicted[judge_row[rows]]]
    disagreement = float(np.mean(judged != heads.predicted[rows]))
    judge_target = str(judge.domain[judge_row[rows[0]]])
    judge_forecast = from_rehearsals(judge_heads, judge_target)

    # Count outcomes on the source images that both models met in a rehearsal.
    by_model = heads.rehearsed
    by_judge = np.where(judge_row < 0, -1, to_our_class[judge_heads.rehearsed[judge_row]])
    both_met = (by_model >= 0) & (by_judge >= 0)
    is_model_right = by_model == subject.label
    is_judge_right = by_judge == subject.label
    is_judge_mistake = both_met & ~is_judge_right
    judge_mistakes = int(is_judge_mistake.sum())
    shared_mistakes = int(np.sum(is_judge_mistake & (by_model == by_judge)))
    model_wins = int(np.sum(is_judge_mistake & is_model_right))
    judge_wins = int(np.sum(both_met & is_judge_right & ~is_model_right))

    shared, most_shared = _beta_posterior(shared_mistakes, judge_mistakes)
    unfair, most_unfair = _beta_posterior(model_wins, judge_mistakes)
    error = disagreement + (shared - unfair) * judge_forecast.predicted_error
    low = max(disagreement - most_unfair * judge_forecast.high, 0)
    high = min(disagreement + most_shared * judge_forecast.high, 1)

    # McNemar's test, on the images that just one of the two got right.
    is_stronger = judge_wins - model_wins > WINNING_MARGIN * math.sqrt(judge_wins + model_wins)
    is_narrower = high - low < alone.high - alone.low
    opinion = SecondOpinion(
        name=judge.name,
        disagreement=disagreement,
        validation_error=judge_forecast.validation_error,
        predicted_error=judge_forecast.predicted_error,
        narrows=is_stronger and is_narrower and not judge_forecast.cannot_tell_codes,
    )
    if not opinion.narrows:
        return replace(alone, second_opinion=opinion), None
    narrowed = replace(
        alone,
        second_opinion=opinion,
        predicted_error=min(max(error, low), high),
        low=low,
        high=high,
        basis="second opinion",
        cannot_tell_codes=[],
    )
    return narrowed, judged


def _beta_posterior(count: int, total: int) -> tuple[float, float]:
    """The mean and an upper credible bound of a rate seen `count` times in `total`.

    Under a uniform prior, its posterior is Beta(count + 1, total − count + 1).
    """
    mean = (count + 1) / (total + 2)
    upper = betaincinv(count + 1, total - count + 1, CREDIBLE_LEVEL)
    return mean, float(upper)


def _matching_rows(subject: Subject, judge: Subject, needed: np.ndarray) -> np.ndarray:
    """The judge's row for each of the subject's, or −1. It must have all the `needed` rows."""
    if differing := sorted(set(class_names(subject)) ^ set(class_names(judge))):
        raise InputError(f"Only one of {judge.name} and {subject.name} knows {some(differing)}.")
    if subject.digest is not None and judge.digest is not None:
        row_of_digest = {digest: row for row, digest in enumerate(judge.digest)}
        judge_row = np.array([row_of_digest.get(digest, -1) for digest in subject.digest])
    elif np.array_equal([subject.domain, subject.label], [judge.domain, judge.label]):
        judge_row = np.arange(len(subject.domain))
    else:
        judge_row = np.full(len(subject.domain), -1)

    matched = judge_row[needed]
    if (matched < 0).any() or judge.has_use(*SOURCE_USES)[matched].any():
        raise InputError(f"{judge.name} must have the same rows as {subject.name}, and its target.")
    return judge_row


def open_judge(subject: Subject, target: str, judge: Model | Subject | str | Path) -> Subject:
    """The features of a judge that is given as a table, a file of one, a preset or a run."""
    if isinstance(judge, Subject):
        return judge
    if isinstance(judge, str | Path) and Path(judge).suffix == ".npz":
        return from_features(judge, target=target)
    model = subject.origin.model
    if model is None:
        raise InputError("Without `ckpt`, `second_opinion` must be a features file of these rows.")
    if judge in JUDGE_PRESETS:
        new_target = None if target in model.targets else target
        return _fit_judge(subject, str(judge), new_target)
    if isinstance(judge, str | Path) and not Path(judge).exists():
        presets = ", ".join(JUDGE_PRESETS)
        raise InputError(f"`second_opinion` is {presets}, a run or a file, not {judge}.")
    return as_subject(judge, subject.origin.locate(target))


@lru_cache(maxsize=1)
def _fit_judge(subject: Subject, preset: str, new_target: str | None) -> Subject:
    """The preset on the run's own data, which takes moments once its features are cached."""
    from edm_train.config.settings import DATA_SETTINGS
    from edm_train.training.trainer import fit

    origin = subject.origin
    assert origin.model is not None
    settings = origin.model.config.model_dump(include=DATA_SETTINGS - {"data"})
    with TemporaryDirectory() as folder:
        judge = fit(origin.data, folder, **settings, preset=preset, device=str(origin.model.device))
        target_folder = origin.locate(new_target) if new_target else None
        return replace(as_subject(judge, target_folder), name=preset)
