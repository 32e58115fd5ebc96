"""Drawing a sample, and planning one for a stated accuracy."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import binom

from edm_theory.maths.sequential import SequentialTest, longest_horizon
from edm_theory.site.sample.estimate import referral_confidence
from edm_theory.site.sample.order import may_be_checked, random_order
from edm_theory.site.sample.stored import (
    DrawnSample,
    Plan,
    ThresholdBasis,
    identity_texts,
    model_key,
    names_of,
    store,
    stored_certificates,
    stored_samples,
)
from edm_train.base.errors import InputError
from edm_train.base.words import counted
from edm_train.features.subject import Subject
from edm_train.networks.head_problem import ENOUGH_SOURCE_ROWS
from edm_train.run.referral import Certificates, SiteCertificate

AIMED_ERROR = 1 / 3
"""The threshold aims at this part of the error that is promised: at 97% for a promise of 90%. A
model that only just keeps a promise would need more labels than anyone has."""
LEAST_ACCEPTED_SHARE = 0.4
"""So that one wrong teaching label cannot have nearly every image referred. Set by hand."""
LEAST_EXPECTED_MISTAKES = 4.6
"""Enough images are accepted to span so many mistakes at the promised accuracy, which is 46 images
for 90%. A faultless sample then passes with some to spare. Set by hand."""
HOPELESS = 0.05
"""If a model that kept the promise would less often do so badly on its teaching labels, it needs
teaching."""


@dataclass(frozen=True)
class Evidence:
    """What is known, before the check, of how often answers of each confidence are right."""

    confidence: np.ndarray
    right: np.ndarray
    """0 or 1 for a teaching label, and otherwise a probability."""
    basis: ThresholdBasis


def draw(
    subject: Subject,
    target: str,
    seed: int = 0,
    accuracy: float | None = None,
    site: str | None = None,
) -> DrawnSample:
    """Draw a sample of the target as it is now, and store it. `site` is the one to recheck."""
    certificates = stored_certificates(subject)
    rows = subject.rows(target)
    # A plan has an order of its own, so that its labels are never taken for another sample's.
    order = random_order(subject, target, seed if accuracy is None else f"{seed} for {accuracy}")
    order = order[may_be_checked(subject, target, order)]
    if accuracy is not None:
        seen = _seen_in_checks(subject, certificates)
        order = order[[identity not in seen for identity in identity_texts(subject, order)]]
    sample = DrawnSample(
        model=model_key(subject),
        target=target,
        site=site or target,
        identities=identity_texts(subject, rows),
        names=names_of(subject)[rows].tolist(),
        order=np.searchsorted(rows, order).tolist(),
    )
    if accuracy is not None:
        certificate = certificates.get(sample.site, SiteCertificate(sample.site))
        sample = replace(sample, plan=_plan(subject, target, order, accuracy, certificate))
    store(subject, sample)
    return sample


def attempt_of(certificate: SiteCertificate, accuracy: float, sample: str | None = None) -> int:
    """Which attempt a sample is: one more than those that failed since such a promise was made."""
    failed: set[str] = set()
    passed: set[str] = set()
    for check in certificate.checks:
        if check.accuracy is None:
            continue
        if check.sample == sample:
            return check.attempt
        if check.sample in passed:
            continue
        if check.passed and check.accuracy >= accuracy:
            passed.add(check.sample)
            failed.clear()
        else:
            failed.add(check.sample)
    return len(failed) + 1


def _seen_in_checks(subject: Subject, certificates: Certificates) -> set[str]:
    """The images that earlier checks used up. Their verdicts may have shaped the new plan.

    The referred images that such a check passed over go too, so that what is left is still random.
    """
    samples = {sample.id: sample for sample in stored_samples(subject)}
    seen: set[str] = set()
    for certificate in certificates.values():
        for check in certificate.checks:
            seen.update(check.labels)
            if sample := samples.get(check.sample):
                in_order = [sample.identities[place] for place in sample.order]
                used = [place for place, key in enumerate(in_order) if key in check.labels]
                seen.update(in_order[: max(used, default=0)])
    return seen


def _plan(
    subject: Subject, target: str, order: np.ndarray, accuracy: float, certificate: SiteCertificate
) -> Plan:
    attempt = attempt_of(certificate, accuracy)
    _require_enough_images(target, len(order), accuracy, attempt)
    rows = subject.rows(target)
    confidence = referral_confidence(subject, subject.logits_of(rows))
    of_order = confidence[np.searchsorted(rows, order)]

    promise = certificate.promise
    evidence = _evidence(subject, confidence)
    if promise and promise.accuracy == accuracy:
        basis: ThresholdBasis = "standing_promise"
        threshold = advised = promise.threshold
    else:
        basis = evidence.basis
        advised = _advised_threshold(evidence, accuracy)
        threshold = min(advised, _highest_threshold(of_order, accuracy, attempt))
        _require_hope(subject, target, evidence, threshold, accuracy)

    pool, horizon = _accepted(subject, order, threshold, longest_horizon(accuracy))
    _require_enough_images(target, horizon, accuracy, attempt)
    return Plan(
        accuracy=accuracy,
        threshold=threshold,
        accepted_share=float(np.mean(confidence >= threshold)),
        basis=basis,
        is_lowered=threshold < advised,
        pool=np.searchsorted(rows, pool).tolist(),
        horizon=horizon,
    )


def _evidence(subject: Subject, site_confidence: np.ndarray) -> Evidence:
    """The teaching labels by cross-validation, or else the model's own confidence on the site."""
    model = subject.origin.model
    if model is None or not model.config.frozen or "taught" not in subject.use:
        answered = site_confidence[site_confidence >= 0]
        return Evidence(answered, answered, "confidence")
    rows = np.flatnonzero(subject.has_use("train", "taught"))
    trained_on = replace(subject.take(rows), features=subject.features_of(rows))
    problem = trained_on.head_problem(np.arange(len(rows))).with_sources_sampled(ENOUGH_SOURCE_ROWS)
    logits = problem.taught_logits() / model.selection.temperature
    is_right = logits.argmax(axis=1) == problem.labels[problem.is_taught]
    is_scored = np.isfinite(logits).all(axis=1)
    return Evidence(
        referral_confidence(subject, logits[is_scored]), is_right[is_scored], "teaching_labels"
    )


def _advised_threshold(evidence: Evidence, accuracy: float) -> float:
    """The lowest one above which the evidence shows the accuracy that is aimed at."""
    surest_first = np.argsort(-evidence.confidence)
    running = np.cumsum(evidence.right[surest_first]) / np.arange(1, len(surest_first) + 1)
    meets_aim = np.flatnonzero(running >= 1 - AIMED_ERROR * (1 - accuracy))
    kept = meets_aim[-1] + 1 if len(meets_aim) else 0
    if kept == len(surest_first):
        return 0.0
    surest_referred = evidence.confidence[surest_first[kept]]
    return float(np.ceil(surest_referred * 1e4) / 1e4)


def _highest_threshold(confidence: np.ndarray, accuracy: float, attempt: int) -> float:
    """The highest that accepts enough of the images which may be checked."""
    faultless = SequentialTest(accuracy, longest_horizon(accuracy), attempt).labels_to_pass(0)
    enough = max(
        round(LEAST_ACCEPTED_SHARE * len(confidence)),
        round(LEAST_EXPECTED_MISTAKES / (1 - accuracy)),
        faultless or 0,
    )
    if enough >= len(confidence):
        return 0.0
    # Rounded, so that the threshold that is printed is the one that is tested.
    return max(float(np.floor(np.sort(confidence)[-enough] * 1e4) / 1e4), 0.0)


def _accepted(
    subject: Subject, order: np.ndarray, threshold: float, most: int
) -> tuple[np.ndarray, int]:
    """The rows that any precision accepts, and how many all do. It stops when `most` are."""
    pool = []
    horizon = 0
    for start in range(0, len(order), most):
        rows = order[start : start + most]
        by_precision = subject.logits_by_precision(rows).values()
        accepts = np.array(
            [referral_confidence(subject, logits) >= threshold for logits in by_precision]
        )
        for row, in_each_precision in zip(rows, accepts.T, strict=True):
            if in_each_precision.any():
                pool.append(row)
            horizon += int(in_each_precision.all())
            if horizon == most:
                return np.array(pool, int), horizon
    return np.array(pool, int), horizon


def _require_enough_images(target: str, count: int, accuracy: float, attempt: int) -> None:
    horizon = min(count, longest_horizon(accuracy))
    if SequentialTest(accuracy, horizon, attempt).labels_to_pass(0) is None:
        raise InputError(
            f"{target} has only {counted(count, 'independent image')} left to check this model on. "
            f"Even with no mistake, that cannot certify {100 * accuracy:g}%. Gather more images, "
            "or lower `accuracy`."
        )


def _require_hope(
    subject: Subject, target: str, evidence: Evidence, threshold: float, accuracy: float
) -> None:
    right = evidence.right[evidence.confidence >= threshold]
    model = subject.origin.model
    if evidence.basis == "teaching_labels":
        if binom.cdf(right.sum(), len(right), accuracy) >= HOPELESS:
            return
        found = f"it gets {right.sum()} of its {len(right)} surest teaching labels right"
    else:
        # A taught model is calibrated on hard images, so its confidence is too low to judge it by.
        if (model and model.task.target_labels) or right.mean() >= accuracy:
            return
        found = f"it expects {right.mean():.0%} of its surest answers to be right"
    raise InputError(
        f"The model needs teaching before {100 * accuracy:g}% can be certified on {target}: "
        f"{found}. Teach it with `edm-theory label --for training`, or lower `accuracy`. "
        "Without `accuracy`, a sample measures the model as it is."
    )
