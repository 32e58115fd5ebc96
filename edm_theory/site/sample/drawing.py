"""Drawing a sample, and counting the attempts at a promise."""

from collections.abc import Collection, Set
from dataclasses import replace

import numpy as np

from edm_theory.site.sample.order import may_be_checked, random_order
from edm_theory.site.sample.planning import plan
from edm_theory.site.sample.stored import (
    DrawnSample,
    identity_texts,
    model_key,
    names_of,
    store,
    stored_certificates,
    stored_samples,
)
from edm_train.features.subject import Subject
from edm_train.run.referral import Certificates, SiteCertificate


def draw(
    subject: Subject,
    target: str,
    seed: int = 0,
    accuracy: float | None = None,
    site: str | None = None,
) -> DrawnSample:
    """Draw a sample of the target as it is now, and store it. `site` is the one to recheck."""
    sample = proposed(subject, target, seed, accuracy, site)
    store(subject, sample)
    return sample


def proposed(
    subject: Subject,
    target: str,
    seed: int = 0,
    accuracy: float | None = None,
    site: str | None = None,
    spent: Collection[str] = (),
) -> DrawnSample:
    """What `draw` would store. `spent` are the images that checks of earlier models used up."""
    certificates = stored_certificates(subject)
    rows = subject.rows(target)
    # A plan has an order of its own, so that its labels are never taken for another sample's.
    order = random_order(subject, target, seed if accuracy is None else f"{seed} for {accuracy}")
    order = order[may_be_checked(subject, target, order)]
    seen = {*spent, *(() if accuracy is None else _seen_in_checks(subject, certificates))}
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
        attempt = attempt_of(certificate, accuracy)
        planned = plan(subject, target, order, accuracy, attempt, certificate.promise)
        sample = replace(sample, plan=planned)
    return sample


def attempt_of(
    certificate: SiteCertificate,
    accuracy: float,
    sample: str | None = None,
    drawn_from: Set[str] = frozenset(),
) -> int:
    """Which attempt a sample is: one more than those that failed since such a promise was made.

    A sample without a plan may be the best of several that were only measured. So it gives the
    identities that it was `drawn_from`, and other measurements of those count as failed.
    """
    failed: set[str] = set()
    passed: set[str] = set()
    for check in certificate.checks:
        if check.accuracy is None:
            if check.sample not in {sample, *passed} and not drawn_from.isdisjoint(check.labels):
                failed.add(check.sample)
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
