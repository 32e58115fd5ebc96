"""The package's public functions. Each computes its numbers, and returns them ready to show."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from edm_theory.bound.guarantees import new_domain_bounds, style_bounds
from edm_theory.bound.lipschitz import lipschitz_constants
from edm_theory.bound.measure import measure_theorem, target_risk
from edm_theory.bound.options import (
    BoundOptions,
    CertificateOptions,
    GuaranteeOptions,
    LipschitzOptions,
)
from edm_theory.bound.show import Bound, Certificates, Lipschitz, NewDomain, Terms
from edm_theory.common.options import keywords
from edm_theory.common.parts import attempt
from edm_theory.forecast.rehearsals import rehearse
from edm_theory.radius.draws import Draws
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject

if TYPE_CHECKING:
    from edm_train.run.model import Model


@keywords(BoundOptions)
def bound(
    subject: Model | Subject,
    *,
    target: str | Path | None = None,
    as_proved: bool = True,
    options: BoundOptions,
) -> Bound:
    """How large a target's error can be: the paper's Theorem 1, beside what can be measured.

    It gives both versions of the theorem, each with its `what_if` against N, and the certificates.

    Args:
        subject: A model, or a table of features.
        target: One of the run's targets, or a new folder of images.
        as_proved: False skips the version that the appendix proves, which takes most of the time.
    """
    subject = as_subject(subject, target)
    target = subject.farthest_target(target)
    # Nothing can be computed without a head and training labels, so refuse before any slow work.
    subject.linear_head()
    for source in subject.sources:
        subject.labels(subject.training(source))

    left_out: dict[str, str] = {}
    max_synthetic = options.max_synthetic
    if subject.origin.views.slow and max_synthetic is None:
        max_synthetic = 0
        left_out["what_if"] = "The network is slow. Ask for `max_synthetic`."
    curve = options.curve
    curve_name = curve if isinstance(curve, str) else getattr(curve, "__name__", "yours")
    draws = Draws.of(
        subject,
        target,
        {curve_name: curve},
        max_synthetic,
        repeats=options.repeats,
        # W1 depends on the size of its samples. Asking for a size keeps the time budget off it.
        images=options.images or subject.origin.design.images,
        eta=options.eta,
        seed=options.seed,
    )

    printed = attempt(left_out, "what_if", measure_theorem, draws, "printed", options.delta)
    if printed is None:
        # There are no synthetic domains to be had, but the theorem itself needs only real ones.
        draws = replace(draws, design=draws.design.updated(synthetic=0))
        printed = measure_theorem(draws, "printed", options.delta)
    proved = None
    if as_proved:
        proved = attempt(left_out, "as_proved", measure_theorem, draws, "proved", options.delta)

    in_styles = attempt(left_out, "certificate", style_bounds, subject, options)
    estimate = attempt(left_out, "estimate", rehearse, subject, target=target)
    in_new_domain = None
    if len(subject.targets) > 1:
        in_new_domain = attempt(left_out, "new_domain", new_domain_bounds, subject, options)

    return Bound(
        target=target,
        sources=list(subject.foldable),
        curve=curve_name,
        as_printed=Terms(**vars(printed.terms)),
        as_proved=Terms(**vars(proved.terms)) if proved else None,
        estimate=estimate,
        certificate=in_styles.environment if in_styles else None,
        tail_certificate=in_styles.tail if in_styles else None,
        r=printed.terms.inputs.r,
        floor=printed.floor,
        left_out=left_out | (in_styles.left_out if in_styles else {}),
        new_domain=NewDomain(**vars(in_new_domain)) if in_new_domain else None,
        target_risk_oracle=target_risk(subject, target),
    )


@keywords(CertificateOptions)
def certificates(subject: Model | Subject, *, options: CertificateOptions) -> Certificates:
    """Bounds on the error of source images in `curve`'s styles. Neither bounds a target's error.

    Args:
        subject: A model, or a table of features.
    """
    return Certificates(**vars(style_bounds(as_subject(subject), options)))


@keywords(GuaranteeOptions)
def new_domain(subject: Model | Subject, *, options: GuaranteeOptions) -> NewDomain:
    """Bounds on the error in a fresh domain, from the errors in the labelled targets.

    An image without a label counts as a mistake, since the ones that people skip are the hard ones.

    Args:
        subject: A model, or a table of features, with many labelled targets.
    """
    return NewDomain(**vars(new_domain_bounds(as_subject(subject), options)))


@keywords(LipschitzOptions)
def lipschitz(
    subject: Model | Subject, *, target: str | Path | None = None, options: LipschitzOptions
) -> Lipschitz:
    """The measured L, exact Lipschitz constants for the head, and bounds for the rest.

    Args:
        subject: A model, or a table of features.
        target: One of the run's targets, or a new folder of images.
    """
    return Lipschitz(**vars(lipschitz_constants(as_subject(subject, target), options)))
