"""What a random sample of labels certifies: accuracy, each class, and which images to refer.

Ranges are betting confidence sequences. A sample that was drawn for a stated accuracy gets a
sequential test at its one threshold. For any other, Learn then Test searches for a threshold.
"""

import datetime
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from edm_theory.maths.betting import LearnThenTest, lower_bound
from edm_theory.maths.sequential import DELTA, SequentialTest, attempt_level, longest_horizon
from edm_theory.site.sample.estimate import (
    SampleCautionCode,
    SampleNumbers,
    answerable_classes,
    predictions,
    rate_bounds,
    referral_confidence,
)
from edm_theory.site.sample.stored import Plan
from edm_train.base.precision import Precision
from edm_train.data.labels import BLANK, CANNOT_TELL, WORDS
from edm_train.features.subject import Subject
from edm_train.run.referral import Referral, weights_hash

ENOUGH_OF_A_CLASS = 10
"""A class with fewer labels than this is pointed out as scarce. Set by hand."""
MORE_LABELS_TRIED = np.unique(10 * np.geomspace(1, 1000, 60).round().astype(int)).tolist()
"""Round numbers from 10 to 10,000, ever farther apart, since the answer is only a rough guide."""
PRIOR_LABELS = 20
HOPED_ERROR = 1 / 3
"""In judging whether to go on with a test, so many labels are imagined with this part of the error
that is promised, so that one early mistake does not end it. Both set by hand."""
WORTH_GOING_ON = 0.1
"""The least chance of passing for which more labels are advised. Set by hand."""

ReferralOutcome = Literal[
    "not_asked", "certified", "needs_more_labels", "needs_more_images", "needs_teaching"
]
CertificateCautionCode = (
    SampleCautionCode
    | Literal[
        "earlier_threshold_kept",
        "promise_withdrawn",
        "another_sites_promise_withdrawn",
        "run_is_read_only",
    ]
)


@dataclass(frozen=True)
class Rate:
    """So many right of so many, and bounds on the rate for future images."""

    right: int
    count: int
    low: float
    high: float


@dataclass(frozen=True)
class ClassCheck:
    recall: Rate
    """Of the images of this class. Its bounds allow that the unanswered images may be of it."""
    precision: Rate
    """Of the images that the model gives this class."""
    more_labels: int | None
    """About how many more random labels would bring ten of this class. None if it has none yet."""
    referred_share: float | None
    """Of the site's images that the model gives this class."""


@dataclass(frozen=True, repr=False, kw_only=True)
class CertificateNumbers:
    site: str
    model: str
    model_hash: str | None
    date: str
    images: int
    independent_images: int
    """The copies of a picture, a burst of shots or a group count once."""
    repeats: int
    """The images that are left over by that."""
    scope: Literal["site", "accepted"]
    """What the sample was drawn from. Of accepted images, it gives no figure for the site."""
    labels: int
    right: int
    gaps: int
    """How many of the sample's images have no answer. They count as mistakes."""
    labels_left: int
    """How many more of the sample's images could be labelled."""
    error: float | None
    low: float | None
    high: float | None
    """The site's error and bounds on it. None if the sample is of accepted images only."""
    classes: dict[str, ClassCheck]
    confusion: dict[str, dict[str, int]]
    """Counts by the label given, and then by the model's answer. Zeros are left out."""
    curve: dict[str, list[float]]
    """For each `threshold` tried: the site's `accepted_share`, and the sample's `accuracy`. In a
    sequential test: after each label, the `mistakes` so far and the most that are `allowed`."""
    accuracy: float | None
    """What was asked for."""
    attempt: int
    """Which attempt at a promise this sample is, for this model and site."""
    referral_outcome: ReferralOutcome = "not_asked"
    """Whether some threshold certifies `accuracy`, and if none does, what would help."""
    threshold: float | None = None
    accepted_share: float | None = None
    accepted_low: float | None = None
    """At least this share of the accepted images is right."""
    supported_accuracy: float | None = None
    supported_share: float | None = None
    """If no threshold keeps `accuracy`: the most that one does keep, and what it accepts."""
    more_labels: int | None = None
    """About how many more would certify `accuracy`, if they go like these. In a sequential test,
    how many if all are right. None if the sample has too few left, or none would do."""
    caution_codes: list[CertificateCautionCode]
    precisions: tuple[Precision, ...]
    """The figures hold in each of these. An exported model runs in float32. A features file's
    figures are for its own logits, so it has none."""


def certified_numbers(
    subject: Subject, site: str, sample: SampleNumbers, accuracy: float | None, attempt: int = 1
) -> CertificateNumbers:
    site_logits = subject.logits_of(sample.site_rows)
    site_confidence = referral_confidence(subject, site_logits)

    predicted_by_precision = [predictions(subject, logits) for logits in sample.logits.values()]
    classes = {
        name: _class_check(sample, predicted_by_precision, label)
        for label, name in enumerate(answerable_classes(subject))
    }
    model = subject.origin.model
    numbers = CertificateNumbers(
        site=site,
        model=subject.name,
        model_hash=weights_hash(model.path) if model else None,
        date=datetime.date.today().isoformat(),
        images=subject.population.get(site, len(sample.site_rows)),
        independent_images=sample.independent,
        repeats=len(sample.site_rows) - sample.independent,
        scope="accepted" if sample.plan else "site",
        labels=len(sample.rows) + sample.lost,
        right=int(np.sum(~sample.wrong)),
        gaps=int(np.sum(sample.answers == BLANK)) + sample.lost,
        labels_left=0 if sample.following is None else len(sample.following),
        error=None if sample.plan else sample.error,
        low=None if sample.plan else sample.low,
        high=None if sample.plan else sample.high,
        classes=classes,
        confusion=_confusion(list(classes), sample.answers, predicted_by_precision[0]),
        curve={},
        accuracy=accuracy,
        attempt=attempt,
        caution_codes=[caution.code for caution in sample.coded_cautions],
        precisions=tuple(precision for precision in sample.logits if precision),
    )
    if sample.plan:
        numbers = _with_sequential_test(numbers, subject, sample, sample.plan)
    else:
        numbers = _with_threshold_search(numbers, subject, sample, site_confidence)
    blanks = numbers.gaps - sample.lost
    if blanks and numbers.referral_outcome in ("needs_more_images", "needs_teaching"):
        # Their labels may yet change the verdict.
        numbers = replace(numbers, referral_outcome="needs_more_labels", more_labels=blanks)

    site_predicted = predictions(subject, site_logits)
    for label, (name, check) in enumerate(classes.items()):
        referred = _referred_share(site_confidence[site_predicted == label], numbers.threshold)
        classes[name] = replace(check, referred_share=referred)
    return replace(numbers, classes=classes)


def contradicts(subject: Subject, sample: SampleNumbers, promise: Referral) -> bool:
    """Whether the sample shows, with 95% confidence, that a promise does not hold on its images."""
    return _refutes(subject, sample, promise.threshold, promise.accuracy)


def _refutes(subject: Subject, sample: SampleNumbers, threshold: float, accuracy: float) -> bool:
    is_accepted = _least_favourable_confidence(subject, sample) >= threshold
    is_mistake = sample.wrong & ~np.isin(sample.answers, (BLANK, CANNOT_TELL))
    is_counted = is_accepted & ~(is_mistake & sample.repeats)
    least_error = lower_bound(is_mistake[is_counted].sum(), is_counted.sum(), DELTA)
    return least_error > 1 - accuracy


def _with_sequential_test(
    numbers: CertificateNumbers, subject: Subject, sample: SampleNumbers, plan: Plan
) -> CertificateNumbers:
    test = SequentialTest(plan.accuracy, plan.horizon, numbers.attempt)
    is_accepted = _least_favourable_confidence(subject, sample) >= plan.threshold
    is_counted = is_accepted & _may_count(sample)
    # Lost images come first, where they weigh most.
    is_wrong = np.append(np.ones(sample.lost, bool), sample.wrong[is_counted])
    curve = {
        "mistakes": is_wrong.cumsum()[: plan.horizon].tolist(),
        "allowed": test.allowed.tolist(),
    }
    numbers = replace(numbers, curve=curve)
    if _refutes(subject, sample, plan.threshold, plan.accuracy):
        return replace(numbers, referral_outcome="needs_teaching")
    if test.passes(is_wrong):
        return _certified(numbers, plan.threshold, plan.accepted_share)

    labels = len(is_wrong)
    mistakes = int(is_wrong.sum())
    right_needed = test.outlook(1, labels, mistakes).median_labels
    fewest = right_needed and plan.labels_for(right_needed, done=numbers.labels)
    is_possible = fewest is not None and fewest <= numbers.labels_left
    if is_possible and is_worth_going_on(test, plan.accuracy, labels, mistakes):
        return replace(numbers, referral_outcome="needs_more_labels", more_labels=fewest)
    is_cut_short = plan.horizon < longest_horizon(plan.accuracy)
    if is_cut_short and mistakes < labels * (1 - plan.accuracy):
        return replace(numbers, referral_outcome="needs_more_images")
    return replace(numbers, referral_outcome="needs_teaching")


def is_worth_going_on(test: SequentialTest, accuracy: float, labels: int, mistakes: int) -> bool:
    prior_mistakes = PRIOR_LABELS * HOPED_ERROR * (1 - accuracy)
    likely_accuracy = 1 - (mistakes + prior_mistakes) / (labels + PRIOR_LABELS)
    return test.outlook(likely_accuracy, labels, mistakes).probability >= WORTH_GOING_ON


def _with_threshold_search(
    numbers: CertificateNumbers, subject: Subject, sample: SampleNumbers, confidence: np.ndarray
) -> CertificateNumbers:
    """`confidence` is of the site's images."""
    test = LearnThenTest(confidence, min(sample.delta, attempt_level(numbers.attempt)))
    is_counted = _may_count(sample)
    of_sample = _least_favourable_confidence(subject, sample)
    counts = test.counts(of_sample[is_counted], ~sample.wrong[is_counted])
    counts[:, 1] += sample.lost
    numbers = replace(numbers, curve=_curve(test, counts))
    accuracy = numbers.accuracy
    if not accuracy:
        return numbers
    passed = test.widest(counts, accuracy)
    if passed is not None:
        return _certified(numbers, float(test.thresholds[passed]), float(test.shares[passed]))

    supported_accuracy, supported_share = _most_supported(test, counts, accuracy)
    numbers = replace(
        numbers, supported_accuracy=supported_accuracy, supported_share=supported_share
    )
    more_labels = _more_labels_needed(test, counts, numbers.labels, accuracy, numbers.labels_left)
    if more_labels is None:
        return replace(numbers, referral_outcome="needs_teaching")
    if more_labels > numbers.labels_left:
        return replace(numbers, referral_outcome="needs_more_images")
    return replace(numbers, referral_outcome="needs_more_labels", more_labels=more_labels)


def _certified(numbers: CertificateNumbers, threshold: float, share: float) -> CertificateNumbers:
    return replace(
        numbers,
        referral_outcome="certified",
        threshold=threshold,
        accepted_share=share,
        accepted_low=numbers.accuracy,
    )


def _may_count(sample: SampleNumbers) -> np.ndarray:
    """Towards a promise. A repeat counts only if it is wrong."""
    return sample.wrong | ~sample.repeats


def _least_favourable_confidence(subject: Subject, sample: SampleNumbers) -> np.ndarray:
    """A threshold accepts a mistake if any precision does, and a right answer only if all do."""
    by_precision = np.array(
        [referral_confidence(subject, logits) for logits in sample.logits.values()]
    )
    return np.where(sample.wrong, by_precision.max(axis=0), by_precision.min(axis=0))


def _curve(test: LearnThenTest, counts: np.ndarray) -> dict[str, list[float]]:
    right, accepted = counts.T
    accepts_some = accepted > 0
    return {
        "threshold": test.thresholds[accepts_some].tolist(),
        "accepted_share": test.shares[accepts_some].tolist(),
        "accuracy": (right[accepts_some] / accepted[accepts_some]).tolist(),
    }


def _most_supported(
    test: LearnThenTest, counts: np.ndarray, asked: float
) -> tuple[float, float] | tuple[None, None]:
    """The highest whole percentage under `asked` that is certified, and the share then accepted."""
    for percent in range(math.ceil(100 * asked) - 1, 0, -1):
        passed = test.widest(counts, percent / 100)
        if passed is not None:
            return percent / 100, float(test.shares[passed])
    return None, None


def _more_labels_needed(
    test: LearnThenTest, counts: np.ndarray, labels: int, asked: float, left: int
) -> int | None:
    """Scale the counts up, as if further labels went just like these, until a threshold passes."""
    for more in sorted({*MORE_LABELS_TRIED, left} - {0}):
        if test.widest(counts * (1 + more / labels), asked) is not None:
            return more
    return None


def _referred_share(confidence: np.ndarray, threshold: float | None) -> float | None:
    if threshold is None or not len(confidence):
        return None
    return float(np.mean(confidence < threshold))


def _class_check(
    sample: SampleNumbers, predicted_by_precision: Sequence[np.ndarray], label: int
) -> ClassCheck:
    recalls, precisions = zip(
        *(_recall_and_precision(sample, predicted, label) for predicted in predicted_by_precision),
        strict=True,
    )
    count = recalls[0].count
    lacking = max(ENOUGH_OF_A_CLASS - count, 0)
    return ClassCheck(
        recall=_covering(recalls),
        precision=_covering(precisions),
        more_labels=math.ceil(lacking * len(sample.rows) / count) if count else None,
        referred_share=None,
    )


def _recall_and_precision(
    sample: SampleNumbers, predicted: np.ndarray, label: int
) -> tuple[Rate, Rate]:
    is_labelled_so = sample.answers == label
    is_predicted_so = predicted == label
    is_unanswered = np.isin(sample.answers, (BLANK, CANNOT_TELL))

    is_found = is_labelled_so & is_predicted_so
    is_missed = is_labelled_so & ~is_predicted_so
    is_false_positive = is_predicted_so & ~is_labelled_so & ~is_unanswered
    right = int(is_found.sum())
    labelled_so = int(is_labelled_so.sum())
    predicted_so = int(is_predicted_so.sum())
    # If an unanswered image is of this class, the model has either found it or missed it.
    perhaps_found = int(np.sum(is_unanswered & is_predicted_so))
    perhaps_missed = int(np.sum(is_unanswered & ~is_predicted_so))
    perhaps_found += sample.lost
    perhaps_missed += sample.lost

    bounds = partial(rate_bounds, repeats=sample.repeats, delta=sample.delta)
    least_recall, _ = bounds(is_found, is_missed, perhaps_missed)
    _, most_recall = bounds(is_found, is_missed, perhaps_found)
    precision_bounds = bounds(is_found, is_false_positive, perhaps_found)
    return (
        Rate(right, labelled_so, least_recall, most_recall),
        Rate(right, predicted_so, *precision_bounds),
    )


def _covering(rates: Sequence[Rate]) -> Rate:
    """The first rate's counts, with a range that covers the ranges of all."""
    return replace(
        rates[0], low=min(rate.low for rate in rates), high=max(rate.high for rate in rates)
    )


def _confusion(
    classes: Sequence[str], answers: np.ndarray, predicted: np.ndarray
) -> dict[str, dict[str, int]]:
    names = dict(enumerate(classes)) | WORDS | {BLANK: "no label"}
    confusion = {}
    for answer, name in names.items():
        if counts := Counter(sorted(predicted[answers == answer].tolist())):
            confusion[name] = {names[label]: count for label, count in counts.items()}
    return confusion
