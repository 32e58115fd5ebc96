"""The headline forecast and its range: from confidence, from a second opinion, or from labels.

The constants were chosen on PACS, and `python -m analysis.forecasts` tests them on Office-31.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edm_theory.maths.few_labels import error_interval, estimate_error
from edm_theory.maths.second_opinion import SecondOpinion

Basis = Literal["confidence", "class shares", "second opinion", "labels"]

PILING = 15.0
ALONE_MARGIN = 0.06
JUDGE_MARGIN, UNSEEN = 0.03, 0.15
"""Margins are on the scale of arcsin √error, where sampling noise is the same at every error."""


@dataclass(frozen=True)
class Outlook:
    error: float
    low: float
    high: float
    basis: Basis
    risk: np.ndarray
    """Each image's guessed chance of a mistake."""


def from_confidence(
    risk: np.ndarray,
    estimates: dict[str, float],
    validation_error: float,
    fading: float,
    validation_images: int,
) -> Outlook:
    """`risk` holds each image's chance of a mistake under the estimated class shares.

    Predictions that pile into a few classes mean either that the shares have moved or that the
    model has collapsed. The mean risk assumes the first and COT the second. The forecast moves
    toward COT as far as the model is weak on the sources and its logits fade on the target.
    """
    shifted, collapsed = float(risk.mean()), max(estimates["cot"], float(risk.mean()))
    suspicion = min(PILING * validation_error * max(fading, 0), 1)
    error = shifted + suspicion * (collapsed - shifted)
    worst = shifted + min(3 * suspicion, 1) * (collapsed - shifted)
    views = shifted, worst, estimates["atc"], estimates["mean_confidence"]
    margin = ALONE_MARGIN + np.sqrt(1 / len(risk) + 1 / validation_images) / 2
    return Outlook(
        error, _moved(min(views), -margin), _moved(max(views), margin), "confidence", risk
    )


def with_known_shares(alone: Outlook, cot: float, images: int) -> Outlook:
    margin = ALONE_MARGIN + np.sqrt(1 / images) / 2
    low, high = min(alone.low, _moved(cot, -margin)), max(alone.high, _moved(cot, margin))
    return replace(alone, error=cot, low=low, high=high, basis="class shares")


def with_judge(alone: Outlook, overruled: np.ndarray, opinion: SecondOpinion) -> Outlook:
    """The share of overruled images, give or take some of the judge's own mistakes."""
    share, unseen = opinion.overruled, UNSEEN * opinion.predicted_error
    margin = JUDGE_MARGIN + np.sqrt(opinion.predicted_error / len(overruled)) / 2
    low, high = _moved(share - unseen, -margin), _moved(share + unseen, margin)
    trust = opinion.trust

    def blend(judged: float, own: float) -> float:
        return trust * judged + (1 - trust) * own

    return Outlook(
        blend(share, alone.error),
        blend(low, alone.low),
        blend(high, alone.high),
        "second opinion" if trust else alone.basis,
        trust * overruled + (1 - trust) * alone.risk,
    )


def with_labels(
    guess: Outlook, sample: dict[int, bool], settled: dict[int, bool] | None = None
) -> Outlook:
    """Each maps an image's place to whether the model got it wrong.

    `sample` is a simple random sample of the images that are not in `settled`.
    """
    settled, images = settled or {}, len(guess.risk)
    others = np.setdiff1d(np.arange(images), np.array([*settled], dtype=int))
    risk, places = guess.risk[others], others.searchsorted([*sample])
    wrong = np.array([*sample.values()])
    # Splitting by confidence alone costs more width than it saves.
    suspect = risk > 0.5 if guess.basis == "second opinion" else np.zeros(len(risk), bool)
    low, high = error_interval(suspect, places, wrong)
    error = np.clip(estimate_error(risk, places, wrong), low, high)
    overall = ((sum(settled.values()) + len(others) * x) / images for x in (error, low, high))
    error, low, high = map(float, overall)
    return Outlook(error, low, high, "labels", guess.risk)


def _moved(error: float, by: float) -> float:
    angle = np.arcsin(np.sqrt(np.clip(error, 0, 1))) + by
    return float(np.sin(np.clip(angle, 0, np.pi / 2)) ** 2)
