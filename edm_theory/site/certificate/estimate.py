"""What a random sample of labels certifies: accuracy, each class, and which images to refer.

Ranges are betting confidence sequences, and the threshold comes from Learn then Test. Both are in
`edm_theory.maths.betting`.
"""

import datetime
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edm_theory.maths.betting import LearnThenTest, interval
from edm_theory.site.sample.estimate import (
    SampleCautionCode,
    SampleNumbers,
    class_names,
    predictions,
)
from edm_train.base.precision import Precision
from edm_train.data.labels import BLANK, CANNOT_TELL, NONE_OF_THESE, WORDS
from edm_train.features.subject import Subject
from edm_train.run.referral import weights_hash
from edm_train.run.scores import confidence as confidence_of

ENOUGH_OF_A_CLASS = 10
"""A class with fewer labels than this is pointed out as scarce. Set by hand."""
MORE_LABELS_TRIED = np.unique(10 * np.geomspace(1, 1000, 60).round().astype(int)).tolist()
"""Round numbers from 10 to 10,000, ever farther apart, since the answer is only a rough guide."""

ReferralOutcome = Literal["not_asked", "certified", "needs_more_labels", "needs_teaching"]
CertificateCautionCode = SampleCautionCode | Literal["earlier_threshold_kept"]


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
    labels: int
    right: int
    gaps: int
    """How many of the sample's images have no answer. They count as mistakes."""
    error: float
    low: float
    high: float
    """Bounds on the error."""
    classes: dict[str, ClassCheck]
    confusion: dict[str, dict[str, int]]
    """Counts by the label given, and then by the model's answer. Zeros are left out."""
    curve: dict[str, list[float]]
    """For each `threshold` tried: the site's `accepted_share`, and the sample's `accuracy`."""
    accuracy: float | None
    """What was asked for."""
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
    """About how many more would certify `accuracy`, if they go like these. None if none would."""
    caution_codes: list[CertificateCautionCode]
    precisions: tuple[Precision, ...]
    """The figures hold in each of these. An exported model runs in float32. A features file's
    figures are for its own logits, so it has none."""


def certified_numbers(
    subject: Subject, site: str, sample: SampleNumbers, accuracy: float | None
) -> CertificateNumbers:
    site_rows = subject.rows(site)
    site_logits = subject.logits_of(site_rows)
    site_predicted = predictions(subject, site_logits)
    site_confidence = _confidence(subject, site_logits)

    test = LearnThenTest(site_confidence, sample.delta)
    counts = test.counts(_least_favourable_confidence(subject, sample), ~sample.wrong)
    passed = test.widest(counts, accuracy) if accuracy else None
    threshold = None if passed is None else float(test.thresholds[passed])

    predicted_by_precision = [predictions(subject, logits) for logits in sample.logits.values()]
    classes = {}
    for label, name in enumerate(class_names(subject)):
        referred = _referred_share(site_confidence[site_predicted == label], threshold)
        classes[name] = _class_check(sample, predicted_by_precision, label, referred)

    model = subject.origin.model
    numbers = CertificateNumbers(
        site=site,
        model=subject.name,
        model_hash=weights_hash(model.path) if model else None,
        date=datetime.date.today().isoformat(),
        images=subject.population.get(site, len(site_rows)),
        labels=len(sample.rows),
        right=int(np.sum(~sample.wrong)),
        gaps=int(np.sum(sample.answers == BLANK)),
        error=sample.error,
        low=sample.low,
        high=sample.high,
        classes=classes,
        confusion=_confusion(list(classes), sample.answers, predicted_by_precision[0]),
        curve=_curve(test, counts),
        accuracy=accuracy,
        caution_codes=[caution.code for caution in sample.coded_cautions],
        precisions=tuple(precision for precision in sample.logits if precision),
    )
    if not accuracy:
        return numbers
    if passed is not None:
        return replace(
            numbers,
            referral_outcome="certified",
            threshold=threshold,
            accepted_share=float(test.shares[passed]),
            accepted_low=accuracy,
        )
    supported_accuracy, supported_share = _most_supported(test, counts, accuracy)
    more_labels = _more_labels_needed(test, counts, len(sample.rows), accuracy)
    return replace(
        numbers,
        referral_outcome="needs_more_labels" if more_labels else "needs_teaching",
        supported_accuracy=supported_accuracy,
        supported_share=supported_share,
        more_labels=more_labels,
    )


def _confidence(subject: Subject, logits: np.ndarray) -> np.ndarray:
    """An image called "unknown" is always referred, so it gets -1, below every threshold."""
    is_unknown = predictions(subject, logits) == NONE_OF_THESE
    return np.where(is_unknown, -1, confidence_of(logits))


def _least_favourable_confidence(subject: Subject, sample: SampleNumbers) -> np.ndarray:
    """A threshold accepts a mistake if any precision does, and a right answer only if all do."""
    by_precision = np.array([_confidence(subject, logits) for logits in sample.logits.values()])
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
    test: LearnThenTest, counts: np.ndarray, labels: int, asked: float
) -> int | None:
    """Scale the counts up, as if further labels went just like these, until a threshold passes."""
    for more in MORE_LABELS_TRIED:
        if test.widest(counts * (1 + more / labels), asked) is not None:
            return more
    return None


def _referred_share(confidence: np.ndarray, threshold: float | None) -> float | None:
    if threshold is None or not len(confidence):
        return None
    return float(np.mean(confidence < threshold))


def _class_check(
    sample: SampleNumbers,
    predicted_by_precision: Sequence[np.ndarray],
    label: int,
    referred_share: float | None,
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
        referred_share=referred_share,
    )


def _recall_and_precision(
    sample: SampleNumbers, predicted: np.ndarray, label: int
) -> tuple[Rate, Rate]:
    is_labelled_so = sample.answers == label
    is_predicted_so = predicted == label
    is_unanswered = np.isin(sample.answers, (BLANK, CANNOT_TELL))

    right = int(np.sum(is_labelled_so & is_predicted_so))
    labelled_so = int(is_labelled_so.sum())
    predicted_so = int(is_predicted_so.sum())
    missed = labelled_so - right
    # If an unanswered image is of this class, the model has either found it or missed it.
    perhaps_found = int(np.sum(is_unanswered & is_predicted_so))
    perhaps_missed = int(np.sum(is_unanswered & ~is_predicted_so))
    false_positives = predicted_so - right - perhaps_found

    least_recall, _ = interval(right, missed, perhaps_missed, sample.delta)
    _, most_recall = interval(right, missed, perhaps_found, sample.delta)
    precision_bounds = interval(right, false_positives, perhaps_found, sample.delta)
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
