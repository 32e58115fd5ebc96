"""A target's error, forecast from confidence, a second opinion and any labels at hand."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edm_theory.forecast.judge import open_judge
from edm_theory.label.given import given_labels
from edm_theory.maths.forecast import TEMPERATURES, Forecast, forecast_error
from edm_train.console import warn
from edm_train.data.spelling import counted
from edm_train.errors import InputError, unknown
from edm_train.features.errors import UnavailableError
from edm_train.features.subject import Subject

FEWEST_IMAGES, ENOUGH_IMAGES = 8, 100
TRUSTED, LARGE_SHIFT, LARGE_GAP = 0.9, 0.15, 0.1
UNVERIFIED = "valid only for a random sample"

Shares = Sequence[float] | Mapping[str, float]


def forecast(
    subject: Subject,
    *,
    target: str | None = None,
    class_shares: Shares | None = None,
    second_opinion: str | Path | Subject | None = None,
    labels: str | Path | None = None,
) -> Forecast:
    """The target's error, with a range. The arguments are the flags of `edm-theory forecast`.

    A partly labelled target's labels are used. If every image has one, they fill the oracle fields
    and nothing else.
    """
    result = quiet_forecast(subject, target, class_shares, second_opinion, labels)
    for caution in result.cautions:
        warn(caution)
    return result


def quiet_forecast(
    subject: Subject,
    target: str | None = None,
    class_shares: Shares | None = None,
    second_opinion: str | Path | Subject | None = None,
    labels: str | Path | None = None,
) -> Forecast:
    target = subject.pick_target(target)
    if subject.is_open_set(target):
        raise UnavailableError(
            f"{subject.name} is open-set: {target} holds classes that the model lacks, and the "
            "forecasts assume that it holds none. Use a closed-set run and target."
        )
    validation, rows = subject.held_out(), subject.rows(target)
    known = subject.labels(validation)
    counts = {"held-out source images": len(validation), f"images of {target}": len(rows)}
    for what, count in counts.items():
        if count < FEWEST_IMAGES:
            raise UnavailableError(
                f"A forecast needs at least {FEWEST_IMAGES} {what}, not {count}. Add images."
            )
    shares = None if class_shares is None else in_class_order(class_shares, subject.classes)
    given = given_labels(subject, target, labels)
    judge = None if second_opinion is None else open_judge(subject, second_opinion)
    if judge and judge.adapted_on and given.sample:
        raise InputError(
            f"{judge.name} was trained on labelled target images, so with labels it would void "
            "the guarantee. Give a second opinion that saw only the sources."
        )
    logits = subject.column("logits", rows)
    sample, settled = (
        {int(rows.searchsorted(row)): label for row, label in own.items()}
        for own in (given.sample, given.settled)
    )
    result = forecast_error(
        subject.column("logits", validation),
        known,
        logits,
        shares,
        judge=(judge.logits(validation), judge.logits(rows)) if judge else None,
        sample=sample,
        settled=settled,
    )
    names = subject.classes or [*result.classes]
    result = replace(
        result, target=target, classes=dict(zip(names, result.classes.values(), strict=True))
    )
    if judge and result.second_opinion:
        result = replace(result, second_opinion=replace(result.second_opinion, name=judge.name))
    if sample and not given.picked and result.labels < result.images:
        result = replace(result, range_kind=UNVERIFIED)
    result = replace(result, cautions=[*given.cautions, *cautions(result, counts)])
    truth = subject.label[rows]
    return result if (truth < 0).any() else with_oracle(result, logits.argmax(axis=1), truth)


def with_oracle(result: Forecast, predicted: np.ndarray, truth: np.ndarray) -> Forecast:
    right, count = predicted == truth, len(result.classes)
    images, hits = (np.bincount(own, minlength=count) for own in (truth, truth[right]))
    return replace(
        result,
        true_error_oracle=float(np.mean(~right)),
        share_mismatch_oracle=float(np.abs(images / len(truth) - result.class_shares).sum() / 2),
        classes={
            name: replace(own, images_oracle=int(images[at]), right_oracle=int(hits[at]))
            for at, (name, own) in enumerate(result.classes.items())
        },
    )


def cautions(result: Forecast, counts: Mapping[str, int]) -> Iterator[str]:
    if result.range_kind == UNVERIFIED:
        yield (
            f"`edm-theory label` did not pick these {counted(result.labels, 'label')}. Unless they "
            "are a random sample, the forecast may be biased and its range guarantees nothing."
        )
    if result.labels:
        return
    if (opinion := result.second_opinion) and opinion.trust < TRUSTED:
        yield (
            f"The second opinion is not clearly the stronger on the sources: it gets "
            f"{opinion.validation_error:.1%} wrong, and the model {result.validation_error:.1%}. "
            f"So it has only {opinion.trust:.0%} of the say."
        )
    yield from (
        f"With only {count} {what}, chance alone can move a forecast by ten points or more."
        for what, count in counts.items()
        if count < ENOUGH_IMAGES
    )
    if opinion and opinion.trust >= TRUSTED:
        return
    yield from share_cautions(result)
    # Without a mistake the best temperature is zero, wherever on the flat loss the search stopped.
    if not result.validation_error or np.isclose(result.temperature, TEMPERATURES, rtol=0.01).any():
        yield (
            f"The best temperature lies at a limit of its range, {TEMPERATURES[0]:g} to "
            f"{TEMPERATURES[1]:g}, so the forecasts are not calibrated. The held-out source "
            "images may be all read correctly or no better than chance, or the logits badly scaled."
        )


def share_cautions(result: Forecast) -> Iterator[str]:
    if result.basis == "class shares":
        return
    shares = np.array([own.source_share for own in result.classes.values()])
    by_chance = np.sqrt(shares * (1 - shares) / result.images).sum() / 2
    if (shift := result.share_shift or 0) > LARGE_SHIFT + by_chance:
        yield (
            f"The class shares seem to have moved, by {shift:.0%} of the images. Either they "
            "really have, or the model piles strange images into a few classes: confidence alone "
            "cannot tell. If you know the shares, give them to `forecast --class-shares`."
        )
    if result.balanced_error and result.balanced_error > result.validation_error + LARGE_GAP:
        yield (
            f"The sources' rare classes are read badly: with equal shares, the validation error "
            f"would be {result.balanced_error:.0%}. If those classes are common in the target, "
            "the model will not notice, and the error may be that high."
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
