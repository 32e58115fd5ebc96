"""Whether a folder may be taken for a site of its own, when the user has not said."""

from edm_theory.site.certificate.estimate import contradicts
from edm_theory.site.sample.drawing import attempt_of
from edm_theory.site.sample.estimate import SampleNumbers
from edm_theory.site.sample.stored import identity_texts
from edm_train.base.errors import InputError
from edm_train.base.words import some
from edm_train.features.subject import Subject
from edm_train.run.referral import Certificates


def require_known_site(
    subject: Subject, target: str, certificates: Certificates, sample: SampleNumbers | None = None
) -> None:
    """Stop where a new site would leave a false promise standing, or forget failed attempts."""
    model = subject.origin.model
    if target in certificates or target in (model.targets if model else subject.targets):
        return
    here = set(identity_texts(subject, subject.rows(target)))
    failed_at = [
        name
        for name, certificate in certificates.items()
        for check in certificate.checks
        if check.accuracy and attempt_of(certificate, check.accuracy) > 1
        if not here.isdisjoint(check.labels)
    ]
    promises = [each.promise for each in certificates.values() if each.promise]
    broken = [each.site for each in promises if sample and contradicts(subject, sample, each)]
    if broken:
        found = f"The promise for {some(broken)} does not hold on the images of {target}"
        effect = ", which withdraws its promise"
    elif failed_at:
        found = f"{target} holds images of {failed_at[0]}, where a check has failed"
        effect = ""
    else:
        return
    raise InputError(
        f"{found}. Which site is this? If it is {(broken or failed_at)[0]}, run this again with "
        f"that name as `site`{effect}. If it is a new one, give {target} as `site`."
    )
