"""`certify`: what a random sample of labels guarantees, written down as a statement to sign.

`estimate` computes the numbers, and `sites` says what a new folder means for the other sites.
`record` decides what the numbers do to the site's certificate and stores that, and `show` gives
them words, tables, a figure and a page.
"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from edm_theory.common.options import keywords
from edm_theory.common.results import record as as_record
from edm_theory.site.certificate.estimate import certified_numbers
from edm_theory.site.certificate.record import (
    after_check,
    answered_rows,
    commit,
    is_outdated,
    labels_of,
)
from edm_theory.site.certificate.show import Certificate, statement_page, with_record
from edm_theory.site.certificate.sites import require_fresh_site, with_other_sites
from edm_theory.site.options import CertifyOptions, LabelFiles
from edm_theory.site.sample import Sample
from edm_theory.site.sample.drawing import attempt_of
from edm_theory.site.sample.estimate import score_labels
from edm_theory.site.sample.stored import (
    home,
    identity_texts,
    model_key,
    names_of,
    stored_certificates,
)
from edm_train.base.destination import check_output
from edm_train.base.errors import InputError
from edm_train.base.files import to_json
from edm_train.data.labels import labels_csv
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject
from edm_train.run.referral import SiteCertificate, locked, pick_site

if TYPE_CHECKING:
    from edm_train.run.model import Model


@keywords(CertifyOptions, positional=("labels",))
def certify(
    subject: "Model | Subject", *, target: str | Path | None = None, options: CertifyOptions
) -> Certificate:
    """Certify a model on a site, write the statement, and keep the certificate with the run.

    Args:
        subject: A model, or a table of features.
        target: One of the run's targets, or a new folder of images.
    """
    subject = as_subject(subject, target, on_demand=True)
    statement = Path(options.out or subject.origin.folder)
    if statement.suffix != ".html":
        statement /= "statement.html"
    check_output(statement)
    check_output(statement.with_suffix(".json"))

    target = subject.pick_target(target)
    sample = _require_random_sample(subject, target, options.labels)
    site = options.site or sample.site
    folder = home(subject)
    with locked(folder):
        certificates = stored_certificates(subject)
        if site != target:
            pick_site(certificates, site)
        elif not options.site:
            require_fresh_site(subject, target, certificates)
        before = certificates.get(site, SiteCertificate(site))
        found = certificate(subject, before, sample, options.accuracy)
        after = after_check(before, subject, target, sample, found)
        if options.site or site != target:
            after = replace(after, is_named=True)
        certificates = with_other_sites(certificates | {site: after}, subject, target, sample, site)

        model = subject.origin.model
        result = with_record(
            replace(found, statement=statement),
            certificates,
            target,
            is_read_only=model is not None and folder != model.folder,
        )
        files = _files(subject, sample, result, folder / after.checks[-1].files)
        if after.baseline and after.baseline != before.baseline:
            # This imports torch, which certifying a features file does not need.
            from edm_theory.site.monitor.storage import baseline_of

            files[folder / after.baseline] = baseline_of(subject, sample.site_rows, site)
        commit(folder, model_key(subject), certificates, files)
    return result


def certificate(
    subject: Subject, before: SiteCertificate, sample: Sample, accuracy: float | None
) -> Certificate:
    """What a random sample shows, given the site's earlier checks. This stores nothing."""
    if sample.plan and accuracy not in (None, sample.plan.accuracy):
        raise InputError(
            f"This sample was drawn to check {100 * sample.plan.accuracy:g}%, and can certify "
            "nothing else: an accuracy that is chosen after the labels is not guaranteed. For "
            "another `accuracy`, draw a new sample with `edm-theory label`."
        )
    if is_outdated(before, sample.id, labels_of(subject, sample)):
        raise InputError(
            f"Later labels of {before.site} have contradicted its promise, so these earlier ones "
            "certify nothing now. Draw a new sample with `edm-theory label`."
        )
    accuracy = sample.plan.accuracy if sample.plan else accuracy
    drawn_from = set() if sample.plan else set(identity_texts(subject, sample.site_rows))
    attempt = attempt_of(before, accuracy, sample.id, drawn_from) if accuracy else 1
    numbers = certified_numbers(subject, before.site, sample, accuracy, attempt)
    return Certificate(**vars(numbers), cautions=sample.cautions)


def _require_random_sample(subject: Subject, target: str, labels: LabelFiles | None) -> Sample:
    numbers = score_labels(subject, target, labels)
    rule = "Only a random sample of images that the model was not trained on can certify it."
    remedy = "Draw one with `edm-theory label`, fill it in, and give it as `labels`."
    if numbers is None:
        raise InputError(f"{rule} {remedy}")
    if not numbers.certified:
        raise InputError(
            f"{rule} These labels are not one: they were picked for training or by hand, they mix "
            f"several samples, or the model learnt from some. {remedy}"
        )
    return Sample(**vars(numbers))


def _files(subject: Subject, sample: Sample, result: Certificate, kept: Path) -> dict[Path, bytes]:
    """The statement where it was asked for, and the copies of it and the labels that are kept."""
    assert result.statement
    page = statement_page(result, sample, subject.caveats)
    names = names_of(subject)[answered_rows(sample)].tolist()
    labels = zip(names, labels_of(subject, sample).values(), strict=True)
    texts = {
        result.statement: page,
        result.statement.with_suffix(".json"): to_json(as_record(result, subject.caveats), 2),
        kept.with_name(f"{kept.name}.html"): page,
        kept.with_name(f"{kept.name}.csv"): labels_csv(labels),
    }
    return {path: text.encode() for path, text in texts.items()}
