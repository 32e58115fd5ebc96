"""`certify`: what a random sample of labels guarantees, written down as a statement to sign.

`estimate` computes the numbers, and `show` gives them words, tables, a figure and a page.
"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from edm_theory.common.options import keywords
from edm_theory.common.results import record
from edm_theory.site.certificate.estimate import certified_numbers
from edm_theory.site.certificate.show import Certificate, earlier_threshold_caution, statement_page
from edm_theory.site.options import CertifyOptions, LabelFiles
from edm_theory.site.sample import Sample, checked
from edm_train.base.destination import check_output
from edm_train.base.errors import InputError
from edm_train.base.files import write_json, write_text
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject
from edm_train.run.referral import Referral, read_referral, write_referral

if TYPE_CHECKING:
    from edm_train.run.model import Model


@keywords(CertifyOptions, positional=("labels",))
def certify(
    subject: "Model | Subject", *, target: str | Path | None = None, options: CertifyOptions
) -> Certificate:
    """Certify a model on a site, write the statement, and keep the threshold with the run.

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

    site = subject.pick_target(target)
    sample = _require_random_sample(subject, site, options.labels)
    result = replace(certificate(subject, site, sample, options.accuracy), statement=statement)
    if subject.origin.model is not None:
        # This imports torch, which certifying a features file does not need.
        from edm_theory.site.monitor.storage import remember_site

        remember_site(subject, site)
        result = _store_threshold(subject.origin.model, result)
    write_text(statement, statement_page(result, subject.caveats))
    write_json(statement.with_suffix(".json"), record(result, subject.caveats))
    return result


def certificate(subject: Subject, site: str, sample: Sample, accuracy: float | None) -> Certificate:
    """What a random sample shows. This stores nothing."""
    numbers = certified_numbers(subject, site, sample, accuracy)
    return Certificate(**vars(numbers), cautions=sample.cautions)


def _require_random_sample(subject: Subject, site: str, labels: LabelFiles | None) -> Sample:
    sample = checked(subject, site, labels)
    rule = "Only a random sample of images that the model was not trained on can certify it."
    remedy = "Draw one with `edm-theory label`, fill it in, and give it as `labels`."
    if sample is None:
        raise InputError(f"{rule} {remedy}")
    if not sample.certified:
        raise InputError(
            f"{rule} These labels are not one: they were picked for training or by hand, they mix "
            f"several samples, the model learnt from some, or the site has changed since. {remedy}"
        )
    return sample


def _store_threshold(model: "Model", result: Certificate) -> Certificate:
    """Keep a certified threshold with the run. Without one, caution that any earlier one stays."""
    if result.threshold is not None and result.accuracy and result.accepted_share:
        referral = Referral(
            threshold=result.threshold,
            accuracy=result.accuracy,
            accepted_share=result.accepted_share,
            site=result.site,
            date=result.date,
            precisions=result.precisions,
        )
        write_referral(model.path, referral)
    elif earlier := read_referral(model.path):
        # It is not deleted, because `predict` would then accept every image.
        return replace(
            result,
            caution_codes=[*result.caution_codes, "earlier_threshold_kept"],
            cautions=[*result.cautions, earlier_threshold_caution(earlier)],
        )
    return result
