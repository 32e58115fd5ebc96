"""Every forecast of the benchmark: each model and target, as it is and with its shares moved."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from analysis.forecasts.records import MODELS, Record
from edm_theory.maths.forecast import forecast_error
from edm_train.randomness import stream

SHIFTS = ("as it is", "a third of the classes", "skewed")
DRAWS, LABELS, SKEW = 6, 50, 20
STRONGER = {
    "weak": ("frozen", "frozen-large"),
    "middling": ("frozen", "frozen-large"),
    "strong": ("frozen-large",),
}


def shifted(labels: np.ndarray, classes: int, shift: str, rng: np.random.Generator) -> np.ndarray:
    """Rows of a target. Under `skewed`, classes are kept at rates from 1 down to 1 / SKEW."""
    rates = {
        SHIFTS[0]: np.ones(classes),
        SHIFTS[1]: np.arange(classes) < round(classes / 3),
        SHIFTS[2]: np.geomspace(1, 1 / SKEW, classes),
    }
    return np.flatnonzero(rng.random(len(labels)) < rng.permutation(rates[shift])[labels])


def trials(record: Record) -> Iterator[dict[str, Any]]:
    known, truth = np.split(record.labels, [record.validation_images])
    for shift in SHIFTS:
        for draw in range(DRAWS):
            rng = stream(draw, record.data, record.target, shift)
            rows = shifted(truth, int(record.labels.max()) + 1, shift, rng)
            sample = {int(at): truth[rows[at]] for at in rng.permutation(len(rows))[:LABELS]}
            for found in _forecasts(record, known, rows, truth[rows], sample):
                yield {"data": record.data, "target": record.target, "shift": shift} | found


def _forecasts(
    record: Record, known: np.ndarray, rows: np.ndarray, truth: np.ndarray, sample: dict[int, int]
) -> Iterator[dict[str, Any]]:
    logits = {
        name: (own[: len(known)], own[len(known) :][rows]) for name, own in record.logits.items()
    }
    for model in MODELS:
        validation, target = logits[model]
        wrong = target.argmax(axis=1) != truth
        weaker = ["weak"] * (model == "strong")
        for judge in (None, *(name for name in STRONGER[model] if name in logits), *weaker):
            for labels in (None, sample):
                found = forecast_error(
                    validation, known, target, judge=logits[judge] if judge else None, sample=labels
                )
                yield {
                    "model": model,
                    "judge": "none" if not judge else "weaker" if judge in weaker else "stronger",
                    "judge_name": judge,
                    "labelled": bool(labels),
                    "true": wrong.mean(),
                    "error": found.predicted_error,
                    "low": found.low,
                    "high": found.high,
                    "plain": wrong[[*sample]].mean() if labels else found.estimates["cot"],
                }
