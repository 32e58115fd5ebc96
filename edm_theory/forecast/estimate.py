"""A target's error, forecast from the model's confidence on it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from edm_theory.maths.forecast import TEMPERATURES, Forecast, forecast_error
from edm_train.console import warn
from edm_train.errors import InputError, unknown
from edm_train.features.errors import UnavailableError
from edm_train.features.subject import Subject

FEWEST_IMAGES, ENOUGH_IMAGES = 8, 100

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
    counts = {"held-out source images": len(validation), f"images of {target}": len(rows)}
    for what, count in counts.items():
        if count < FEWEST_IMAGES:
            raise UnavailableError(
                f"A forecast needs at least {FEWEST_IMAGES} {what}, not {count}. Add images."
            )
    logits = subject.column("logits", rows)
    shares = None if class_shares is None else in_class_order(class_shares, subject.classes)
    result = forecast_error(subject.column("logits", validation), labels, logits, shares)
    result = replace(result, target=target, cautions=list(cautions(result, counts)))
    for caution in result.cautions:
        warn(caution)
    truth = subject.label[rows]
    if (truth < 0).any():
        return result
    true_shares = np.bincount(truth, minlength=logits.shape[1]) / len(truth)
    return replace(
        result,
        true_error_oracle=float(np.mean(logits.argmax(axis=1) != truth)),
        share_mismatch_oracle=float(np.abs(true_shares - result.class_shares).sum() / 2),
    )


def cautions(result: Forecast, counts: Mapping[str, int]) -> Iterator[str]:
    yield from (
        f"With only {count} {what}, chance alone can move a forecast by ten points or more."
        for what, count in counts.items()
        if count < ENOUGH_IMAGES
    )
    # Without a mistake the best temperature is zero, wherever on the flat loss the search stopped.
    if not result.validation_error or np.isclose(result.temperature, TEMPERATURES, rtol=0.01).any():
        yield (
            f"The best temperature lies at a limit of its range, {TEMPERATURES[0]:g} to "
            f"{TEMPERATURES[1]:g}, so the forecasts are not calibrated. The held-out source "
            "images may be all read correctly or no better than chance, or the logits badly scaled."
        )


def in_class_order(shares: Shares, classes: Sequence[str]) -> Sequence[float]:
    if isinstance(shares, Mapping):
        if strangers := shares.keys() - set(classes):
            raise unknown("class", min(strangers), classes)
        if missing := [name for name in classes if name not in shares]:
            raise InputError(
                f"--class-shares leaves out {len(missing)} of the {len(classes)} classes. Name "
                f"every one, as in {missing[0]}=0 for a class that the target lacks."
            )
        shares = [shares[name] for name in classes]
    if len(shares) != len(classes) or not (min(shares) >= 0 and 0 < sum(shares) < np.inf):
        raise InputError(
            f"--class-shares needs {len(classes)} numbers, none negative and not all zero, in the "
            f"order {', '.join(classes[:12])}{', …' if len(classes) > 12 else ''}; "
            "or NAME=SHARE pairs."
        )
    return shares
