"""A target's error, forecast from the model's confidence on it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from edm_theory.maths.forecast import Forecast, forecast_error
from edm_train.errors import InputError, unknown
from edm_train.features.errors import UnavailableError
from edm_train.features.subject import Subject

Shares = Sequence[float] | Mapping[str, float]


def forecast(
    subject: Subject, *, target: str | None = None, class_shares: Shares | None = None
) -> Forecast:
    """Four forecasts. `class_shares` are those expected in the target, in class order or by name.

    Target labels, if every image has one, fill the oracle fields and nothing else.
    """
    if subject.open_set:
        raise UnavailableError(
            f"{subject.name} is open-set: its target holds classes that the model lacks, and the "
            "forecasts assume that it holds none. Use a closed-set run and target."
        )
    target = subject.pick_target(target)
    validation, rows = subject.held_out(), subject.rows(target)
    labels = subject.labels(validation)
    logits = subject.column("logits", rows)
    shares = None if class_shares is None else in_class_order(class_shares, subject.classes)
    result = forecast_error(subject.column("logits", validation), labels, logits, shares)
    truth = subject.label[rows]
    if (truth < 0).any():
        return replace(result, target=target)
    true_shares = np.bincount(truth, minlength=logits.shape[1]) / len(truth)
    return replace(
        result,
        target=target,
        true_error_oracle=float(np.mean(logits.argmax(axis=1) != truth)),
        share_mismatch_oracle=float(np.abs(true_shares - result.class_shares).sum() / 2),
    )


def in_class_order(shares: Shares, classes: Sequence[str]) -> Sequence[float]:
    if isinstance(shares, Mapping):
        if strangers := shares.keys() - set(classes):
            raise unknown("class", min(strangers), classes)
        shares = [shares.get(name, 0.0) for name in classes]
    if len(shares) != len(classes) or not (min(shares) >= 0 and 0 < sum(shares) < np.inf):
        raise InputError(
            f"--class-shares needs {len(classes)} numbers, none negative and not all zero, in the "
            f"order {', '.join(classes[:12])}{', …' if len(classes) > 12 else ''}; "
            "or NAME=SHARE pairs."
        )
    return shares
