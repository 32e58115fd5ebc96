"""What a check of a new folder means for the run's other sites, when nobody said whose it is."""

from dataclasses import replace

from edm_theory.site.certificate.estimate import contradicts
from edm_theory.site.sample.drawing import attempt_of
from edm_theory.site.sample.estimate import SampleNumbers
from edm_theory.site.sample.stored import identity_texts
from edm_train.base.errors import InputError
from edm_train.features.subject import Subject
from edm_train.run.referral import Certificates, SiteCertificate, Withdrawal


def require_fresh_site(subject: Subject, target: str, certificates: Certificates) -> None:
    """Stop where a copy of a site would pass for a new one, and so forget its failed attempts."""
    if target in certificates or _is_target_of_run(subject, target):
        return
    here = set(identity_texts(subject, subject.rows(target)))
    for site, certificate in certificates.items():
        for check in certificate.checks:
            has_failed = check.accuracy and attempt_of(certificate, check.accuracy) > 1
            if has_failed and not here.isdisjoint(check.labels):
                raise InputError(
                    f"{target} holds images of {site}, where a check has failed. If it is that "
                    f"site, give {site} as `site`. If it is a new one, give {target}."
                )


def with_other_sites(
    certificates: Certificates, subject: Subject, target: str, sample: SampleNumbers, site: str
) -> Certificates:
    """`certificates` has the check of `sample` already, as the latest of `site`.

    A folder that nobody has named a site, and that has no promise of its own, may be later images
    of any site. So it withdraws each promise that it contradicts, until it proves to be another's.
    """
    checked = certificates[site]
    is_settled = checked.is_named or checked.referral or _is_target_of_run(subject, site)
    withdrawal = Withdrawal(checked.checks[-1].date, "contradicted", by=target)

    def updated(other: SiteCertificate) -> SiteCertificate:
        if checked.is_named and other.withdrawal and other.withdrawal.by == target:
            return replace(other, withdrawal=None)
        if not is_settled and other.promise and contradicts(subject, sample, other.promise):
            return replace(other, withdrawal=withdrawal)
        return other

    return {name: each if name == site else updated(each) for name, each in certificates.items()}


def _is_target_of_run(subject: Subject, name: str) -> bool:
    model = subject.origin.model
    return name in (model.targets if model else subject.targets)
