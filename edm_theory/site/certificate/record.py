"""What a check does to a site's certificate, and storing all of that at once."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from edm_theory.site.certificate.estimate import CertificateNumbers, contradicts
from edm_theory.site.sample.estimate import SampleNumbers, answerable_classes
from edm_theory.site.sample.stored import identity_texts, stored_certificates, stored_samples
from edm_train.base.files import atomic
from edm_train.data.labels import BLANK, answer_words
from edm_train.features.subject import Subject
from edm_train.run.referral import (
    Certificates,
    Check,
    Referral,
    SiteCertificate,
    Withdrawal,
    write_certificates,
)

MOSTLY_MISSED = 0.5
"""A class whose recall in the sample is under this is one that `monitor` says it cannot see."""


def answered_rows(sample: SampleNumbers) -> np.ndarray:
    return sample.rows[sample.answers != BLANK]


def labels_of(subject: Subject, sample: SampleNumbers) -> dict[str, str]:
    """The answers in words, by each image's identity."""
    words = answer_words(answerable_classes(subject))
    identities = identity_texts(subject, answered_rows(sample))
    answers = sample.answers[sample.answers != BLANK].tolist()
    return {identity: words[answer] for identity, answer in zip(identities, answers, strict=True)}


def is_outdated(certificate: SiteCertificate, sample: str, labels: Mapping[str, str]) -> bool:
    """Whether the labels were checked before, or are only part of, those that ended a promise."""
    if certificate.withdrawal and certificate.withdrawal.by:
        return any(check.sample == sample for check in certificate.checks)
    if certificate.contradicted_by is None:
        return False
    contradiction = certificate.checks[certificate.contradicted_by]
    if sample == contradiction.sample:
        return len(labels) < len(contradiction.labels)
    return any(
        check.sample == sample for check in certificate.checks[: certificate.contradicted_by]
    )


def after_check(
    before: SiteCertificate,
    subject: Subject,
    target: str,
    sample: SampleNumbers,
    found: CertificateNumbers,
) -> SiteCertificate:
    """The certificate with this check, and with the promise that it makes, keeps or withdraws."""
    check = Check(
        date=found.date,
        sample=sample.id,
        labels=labels_of(subject, sample),
        accuracy=found.accuracy,
        attempt=found.attempt,
        passed=found.referral_outcome == "certified",
        files=f"certificates/{_folder_name(before.site)}/{len(before.checks) + 1}-{found.date}",
    )
    place = len(before.checks)
    after = replace(before, checks=(*before.checks, check))

    is_confirmed = before.withdrawal and before.withdrawal.by == target
    if is_confirmed or (before.promise and contradicts(subject, sample, before.promise)):
        after = replace(
            after, withdrawal=Withdrawal(check.date, "contradicted"), contradicted_by=place
        )
    elif before.promise and _changes_labels(before, check):
        after = replace(after, withdrawal=Withdrawal(check.date, "labels_changed"))

    if check.passed:
        referral = _referral(found)
        same_threshold = before.promise and before.promise.threshold == referral.threshold
        exports = before.exports if same_threshold else ()
        after = replace(after, referral=referral, promised_by=place, withdrawal=None)
        after = replace(after, exports=exports)

    # The baseline is the site as it was when its promise was made. Without any promise, it is the
    # site whose accuracy was last measured.
    if check.passed or (check.accuracy is None and before.referral is None):
        baseline = f"{check.files}.npz" if subject.origin.model else None
        after = replace(after, baseline=baseline, missed_classes=_missed_classes(found))
    return after


def commit(
    folder: Path, model: str, certificates: Certificates, files: Mapping[Path, bytes]
) -> None:
    """Write the record and its `files`. None takes its name unless all could be written."""
    with ExitStack() as pending:
        for path, content in files.items():
            pending.enter_context(atomic(path)).write_bytes(content)
        write_certificates(folder, model, certificates)


def kept_labels(subject: Subject, target: str) -> Path | None:
    """The file of labels from a site's latest check, if they still tell of the whole site."""
    model = subject.origin.model
    certificate = stored_certificates(subject).get(target) if model else None
    if not (model and certificate and certificate.checks):
        return None
    check = certificate.checks[-1]
    path = model.folder / f"{check.files}.csv"
    has_images = set(check.labels) <= set(identity_texts(subject, subject.rows(target)))
    is_planned = any(each.plan and each.id == check.sample for each in stored_samples(subject))
    return path if has_images and path.exists() and not is_planned else None


def _changes_labels(before: SiteCertificate, check: Check) -> bool:
    """Whether the check answers otherwise for an image that the promise rests on."""
    if before.promised_by is None:
        return False
    relied_on = before.checks[before.promised_by].labels
    return any(relied_on.get(image, answer) != answer for image, answer in check.labels.items())


def _referral(found: CertificateNumbers) -> Referral:
    assert found.threshold is not None and found.accuracy and found.accepted_share is not None
    return Referral(
        threshold=found.threshold,
        accuracy=found.accuracy,
        accepted_share=found.accepted_share,
        site=found.site,
        date=found.date,
        precisions=found.precisions,
    )


def _missed_classes(found: CertificateNumbers) -> tuple[str, ...]:
    recalls = {name: check.recall for name, check in found.classes.items()}
    return tuple(name for name, rate in recalls.items() if rate.right < MOSTLY_MISSED * rate.count)


def _folder_name(site: str) -> str:
    """Safe on any file system, and different for every site."""
    if re.fullmatch(r"[a-z0-9_-]{1,60}", site):
        return site
    readable = re.sub(r"[^A-Za-z0-9]+", "-", site)[:40]
    return f"{readable}.{hashlib.sha256(site.encode()).hexdigest()[:8]}"
