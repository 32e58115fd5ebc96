"""The forecast's numbers and reason codes, for the whole target and for each class.

Three estimators give the error, and the forecast is their median. The range spans them, the
rehearsals' scatter about L·r, and the share of images on which any left-out head disagrees. Two
standard errors of sampling widen it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

import numpy as np

from edm_theory.forecast.left_out import FEWEST_FOR_A_FORECAST, LeftOutHeads, RehearsalNumbers
from edm_theory.forecast.published import published_errors, transport_to_shares
from edm_theory.site.sample import Sample, class_names
from edm_train.base.errors import UnavailableError
from edm_train.data.image_table import SOURCE_USES

CannotTell = Literal["one_source", "beyond_rehearsals", "piled_on_one_class"]
Caution = Literal["shares_assumed_moved", "unknown_classes", "labels_not_random", "no_split"]
Trouble = Literal[
    "wrong_on_labels",
    "never_predicted",
    "disputed",
    "weak_on_sources",
    "weak_in_rehearsal",
    "over_predicted",
    "rarely_predicted",
]
Code = TypeVar("Code", bound=str)

PILED = 2 / 3
"""Predictions are piled up if one class takes this much of what the others should have. Set by
hand."""
FAILING_ACCURACY = 0.5
"""A class is in trouble if most of its images are wrong."""
FEWEST_TO_JUDGE = 4
"""Fewer images of a class than this put it in no trouble. Set by hand."""
FEWEST_LABELS_TO_JUDGE = 2
"""The same for the target's labels, which are scarcer. Set by hand."""
SHARE_STANDARD_ERRORS = 3
"""A class's predicted share is off if it is this far from the expected one. Set by hand."""
SHARE_RATIO = 2.5
"""It must also be this many times larger or smaller, to be reported. Set by hand."""
EXAMPLES = 4
"""How many images of a class are offered for a look."""


@dataclass(frozen=True, kw_only=True)
class ClassNumbers:
    predicted_share: float
    estimated_share: float
    """By the labels, or else by calibrated confidence."""
    source_share: float
    validation_accuracy: float | None
    rehearsed_accuracy: float | None
    labels: int
    labels_right: int
    trouble_codes: list[Trouble]
    examples: list[int]
    """Places in the target of the images on which the decision about this class is least sure."""
    images_oracle: int | None
    right_oracle: int | None


@dataclass(frozen=True)
class SecondOpinion:
    name: str
    disagreement: float
    validation_error: float
    predicted_error: float
    narrows: bool
    """Whether it narrowed the range. If not, it changed nothing."""


@dataclass(frozen=True, kw_only=True, repr=False)
class ForecastNumbers:
    target: str
    images: int
    predicted_error: float
    low: float
    high: float
    cannot_tell_codes: list[CannotTell]
    """Why the evidence cannot say, if so. Then the range is 0 to 1, and the error only a guess."""
    basis: Literal["rehearsals", "second opinion", "labels"] = "rehearsals"
    range_kind: Literal["empirical", "certified"] = "empirical"
    signs: dict[str, float]
    """The error by each of our estimators: confidence, distance, disagreement and shares."""
    estimates: dict[str, float]
    """The error by each published estimator, for comparison."""
    validation_error: float
    has_split: bool = True
    """If not, `validation_error` is of all source rows, which may have been trained on."""
    rehearsals: RehearsalNumbers
    class_shares: list[float]
    """The shares that are expected: those given, or else the sources'."""
    share_gap: float
    """The total variation distance between those and the shares of the predictions."""
    classes: Mapping[str, ClassNumbers] = field(default_factory=dict)
    second_opinion: SecondOpinion | None = None
    labels: int = 0
    labels_wrong: int = 0
    true_error_oracle: float | None = None
    caution_codes: list[Caution]


def from_rehearsals(
    heads: LeftOutHeads, target: str, given_shares: np.ndarray | None = None
) -> ForecastNumbers:
    """The forecast without any label or second opinion, and without its `classes`."""
    subject = heads.subject
    rows = subject.rows(target)
    if len(rows) < FEWEST_FOR_A_FORECAST:
        raise UnavailableError(
            f"A forecast needs at least {FEWEST_FOR_A_FORECAST} images of {target}."
        )
    features = heads.features[rows]
    predicted = heads.predicted[rows]
    probabilities = heads.full_head.probabilities(features)
    rehearsals = heads.rehearsals(target)

    confidence = probabilities[np.arange(len(rows)), predicted]
    error_by = {"confidence": 1 - float(confidence.mean())}
    error = error_by["confidence"]
    also_spanned = []
    if rehearsals.estimate is not None:
        by_each_head = [head.logits(features).argmax(axis=1) for head in heads.heads]
        disagrees = predicted != by_each_head
        error_by["distance"] = rehearsals.estimate
        error_by["disagreement"] = float(disagrees.mean())
        error = float(np.median(list(error_by.values())))
        scatter = _scatter(rehearsals)
        also_spanned = [error - scatter, error + scatter, disagrees.any(axis=0).mean()]

    predicted_shares = np.bincount(predicted, minlength=heads.classes) / len(rows)
    expected_shares = given_shares
    if expected_shares is None:
        expected_shares = _shares_by_sources(heads, predicted_shares)
    is_piled = _is_piled(predicted_shares, expected_shares)
    # If the predictions come in other shares than expected, either the site's shares really
    # differ or the model is making mistakes. We assume the first only if the user gave no shares
    # and the rehearsals can be trusted here: they reach as far as the target, on an encoder that
    # never saw the sources. Otherwise the range also spans the error that the second implies.
    can_trust_rehearsals = subject.frozen and bool(heads.heads) and not rehearsals.is_beyond
    if given_shares is not None or not can_trust_rehearsals:
        costs, masses = transport_to_shares(probabilities, expected_shares)
        error_by["shares"] = float(costs @ masses)
        if is_piled or given_shares is not None:
            error = max(error, error_by["shares"])

    reasons: dict[CannotTell, bool] = {
        "one_source": rehearsals.slope is None,
        "beyond_rehearsals": rehearsals.is_beyond,
        "piled_on_one_class": is_piled,
    }
    if any(reasons.values()):
        low, high = 0.0, 1.0
    else:
        low, high = _range_around([*error_by.values(), *also_spanned], len(rows))

    # Were the shares as expected, the error would be at least this gap. So a range that ends
    # below it has assumed that they moved.
    share_gap = float(np.abs(predicted_shares - expected_shares).sum() / 2)
    cautions: dict[Caution, bool] = {
        "shares_assumed_moved": share_gap - _gap_by_chance(expected_shares, len(rows)) > high,
        "unknown_classes": subject.is_open_set(target),
        "no_split": not subject.has_split,
    }
    return ForecastNumbers(
        target=target,
        images=len(rows),
        predicted_error=error,
        low=low,
        high=high,
        cannot_tell_codes=_those_that_hold(reasons),
        signs=error_by,
        estimates=published_errors(heads, rows, expected_shares),
        validation_error=heads.source_error,
        has_split=subject.has_split,
        rehearsals=rehearsals,
        class_shares=expected_shares.tolist(),
        share_gap=share_gap,
        caution_codes=_those_that_hold(cautions),
    )


def with_labels(numbers: ForecastNumbers, sample: Sample) -> ForecastNumbers:
    """With the error and range of a random sample, in place of those without labels."""
    return replace(
        numbers,
        predicted_error=sample.error,
        low=sample.low,
        high=sample.high,
        cannot_tell_codes=[],
        basis="labels",
        range_kind="certified",
        labels=len(sample.rows),
        labels_wrong=int(sample.wrong.sum()),
        caution_codes=[],
    )


def with_oracle(numbers: ForecastNumbers, heads: LeftOutHeads) -> ForecastNumbers:
    """With the true error, if every image of the target has a label."""
    subject = heads.subject
    rows = subject.rows(numbers.target)
    is_labelled = (subject.label[rows] >= 0) | subject.unknown[rows]
    if not is_labelled.all():
        return numbers
    is_wrong = heads.predicted[rows] != subject.label[rows]
    return replace(numbers, true_error_oracle=float(is_wrong.mean()))


def with_classes(
    numbers: ForecastNumbers, heads: LeftOutHeads, sample: Sample | None, judged: np.ndarray | None
) -> ForecastNumbers:
    """With each class's numbers. `judged` is what a heeded second opinion calls each image."""
    subject = heads.subject
    rows = subject.rows(numbers.target)
    validation = subject.held_out()
    predicted = heads.predicted[rows]
    probabilities = heads.full_head.probabilities(heads.features[rows])
    has_oracle = numbers.true_error_oracle is not None

    # The predicted shares are compared with the best evidence that there is of the true ones.
    estimated_shares = probabilities.mean(axis=0)
    if sample and numbers.labels:
        estimated_shares = sample.class_shares
        expected_shares = sample.class_shares
    elif judged is not None:
        expected_shares = np.array([np.mean(judged == index) for index in range(heads.classes)])
    else:
        expected_shares = np.array(numbers.class_shares)

    classes = {}
    for index, name in zip(range(heads.classes), class_names(subject), strict=True):
        is_of_class = subject.label == index
        is_called = predicted == index
        share = float(is_called.mean())
        right_in_validation = heads.predicted[validation[is_of_class[validation]]] == index
        right_in_rehearsal = heads.rehearsed[is_of_class & (heads.rehearsed >= 0)] == index
        right_by_labels = ~sample.wrong[sample.answers == index] if sample else np.empty(0, bool)
        agrees_with_judge = np.empty(0, bool)
        if judged is not None:
            either_calls_it = is_called | (judged == index)
            agrees_with_judge = (judged == predicted)[either_calls_it]

        expected = expected_shares[index]
        is_share_off = _is_share_off(share, expected, numbers.labels or len(rows))
        # A common class cannot grow by the ratio, so for it halfway to every image is enough.
        too_large = min(SHARE_RATIO * expected, (1 + expected) / 2)
        is_weak_on_sources = _fails(right_in_validation)
        has_better_evidence = is_weak_on_sources or len(right_by_labels) >= FEWEST_TO_JUDGE
        trouble: dict[Trouble, bool] = {
            "wrong_on_labels": _fails(right_by_labels, FEWEST_LABELS_TO_JUDGE),
            "never_predicted": share == 0 and expected > 0,
            "disputed": _fails(agrees_with_judge),
            "weak_on_sources": is_weak_on_sources,
            "weak_in_rehearsal": _fails(right_in_rehearsal) and not has_better_evidence,
            "over_predicted": is_share_off and share >= too_large,
            "rarely_predicted": is_share_off and 0 < SHARE_RATIO * share <= expected,
        }
        doubt = np.abs(probabilities[:, index] - is_called)
        classes[name] = ClassNumbers(
            predicted_share=share,
            estimated_share=float(estimated_shares[index]),
            source_share=float(heads.source_shares[index]),
            validation_accuracy=_mean(right_in_validation),
            rehearsed_accuracy=_mean(right_in_rehearsal),
            labels=len(right_by_labels),
            labels_right=int(right_by_labels.sum()),
            trouble_codes=_those_that_hold(trouble),
            examples=doubt.argsort()[::-1][:EXAMPLES].tolist(),
            images_oracle=int(is_of_class[rows].sum()) if has_oracle else None,
            right_oracle=int(is_of_class[rows][is_called].sum()) if has_oracle else None,
        )
    return replace(numbers, classes=classes)


def _shares_by_sources(heads: LeftOutHeads, predicted_shares: np.ndarray) -> np.ndarray:
    """Of a class that only teaching gave, the sources say nothing: it keeps its predicted share."""
    labels = heads.subject.label
    is_taught = heads.subject.use == "taught"
    only_taught = np.setdiff1d(labels[is_taught], labels[heads.subject.has_use(*SOURCE_USES)])
    shares = heads.source_shares * (1 - predicted_shares[only_taught].sum())
    shares[only_taught] = predicted_shares[only_taught]
    return shares


def _scatter(rehearsals: RehearsalNumbers) -> float:
    """The root mean square of the rehearsals' residuals about the line L·r."""
    assert rehearsals.slope is not None
    residuals = [each.rise - rehearsals.slope * each.r for each in rehearsals.left_out]
    return float(np.sqrt(np.mean(np.square(residuals))))


def _is_piled(predicted_shares: np.ndarray, expected_shares: np.ndarray) -> bool:
    fullest = predicted_shares.argmax()
    excess = predicted_shares[fullest] - expected_shares[fullest]
    return bool(excess > PILED * (1 - expected_shares[fullest]))


def _range_around(errors: Sequence[float], images: int) -> tuple[float, float]:
    """From the least of the errors to the greatest, with two standard errors more at each end."""
    angles = [_arcsine(error) for error in errors]
    margin = 2 * _standard_error(images)
    ends = np.clip([min(angles) - margin, max(angles) + margin], 0, np.pi / 2)
    low, high = np.sin(ends) ** 2
    return float(low), float(high)


def _gap_by_chance(shares: np.ndarray, images: int) -> float:
    """How far, in total variation, a random sample's class shares may lie from the true ones.

    This is a bound on the mean of that distance, plus two standard errors.
    """
    mean = np.sqrt(shares * (1 - shares) / images).sum() / 2
    return float(mean + 2 * _standard_error(images))


def _is_share_off(share: float, expected: float, images: int) -> bool:
    difference = abs(_arcsine(share) - _arcsine(expected))
    return difference > SHARE_STANDARD_ERRORS * _standard_error(images)


def _arcsine(proportion: float) -> float:
    """The arcsine square-root transform, which stabilises the variance of a proportion."""
    return math.asin(math.sqrt(min(max(proportion, 0), 1)))


def _standard_error(images: int) -> float:
    """Of any proportion on the arcsine scale. On the plain scale it is an upper bound."""
    return 0.5 / math.sqrt(images)


def _fails(is_right: np.ndarray, fewest: int = FEWEST_TO_JUDGE) -> bool:
    return len(is_right) >= fewest and is_right.mean() < FAILING_ACCURACY


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def _those_that_hold(conditions: Mapping[Code, bool]) -> list[Code]:
    return [code for code, holds in conditions.items() if holds]
