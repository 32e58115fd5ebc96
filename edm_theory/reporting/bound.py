"""Theorem 1 and the certificates in the report."""

from functools import partial

from edm_theory.estimates.bound import (
    Bound,
    Certificates,
    bound,
    bound_tables,
    certificate_tables,
    certificates,
    new_domain,
    new_domain_sentence,
    new_domain_table,
    plot_certificates,
    plot_terms,
    vacuity,
    versions,
)
from edm_theory.maths.new_domain import NewDomain
from edm_theory.reporting.analysis import Analysis
from edm_theory.reporting.parts import Part, Request, Section
from edm_theory.targets import has_many_targets


def compute(request: Request) -> Bound:
    return bound(
        request.subject,
        target=request.target,
        compared=request.compared,
        **request.draws,
    )


def section(result: Bound, analysis: Analysis) -> Section:
    terms = result.as_printed
    return Section(
        f"The paper's bound says nothing here: it is {terms.total:.2f}, and the loss cannot pass 1."
        if terms.vacuous
        else f"The paper's bound puts the loss under {terms.total:.2f}, but is no guarantee.",
        [partial(plot_terms, *version) for version in versions(result).items()],
        "The three terms add up to a bound on the mean of 1 − p(true class).",
        bound_tables(result),
        "This is Theorem 1 of Cao and Chen (2024). Its appendix proves a larger bound than the one "
        "printed. Estimates stand in for what neither can observe, so both are proxies.",
    )


def guarantee(result: Certificates) -> str:
    mean = result.environment
    return (
        f"On source images in EDM's styles, the error is at most {mean.bound:.1%} (certified "
        f"with probability {1 - mean.delta:g}), which does not bound the target's error."
    )


def certificates_section(result: Certificates, analysis: Analysis) -> Section:
    return Section(
        guarantee(result),
        [partial(plot_certificates, result)],
        "Measured on restyled source images, beside the most that it can be.",
        certificate_tables(result.environment, result.tail, analysis.bound),
        "One certificate bounds the mean error over all of EDM's styles, and the other the error "
        "of all but the hardest tenth. Each holds if the held-out images are independent draws "
        "from the sources.",
    )


def new_domain_section(result: NewDomain, analysis: Analysis) -> Section:
    return Section(
        new_domain_sentence(result),
        tables=[new_domain_table(result)],
        method="A betting bound on the mean of the domains' errors, and an order statistic.",
    )


PARTS = [
    Part(
        key="new_domain",
        heading="A guarantee for a new domain",
        applies=has_many_targets,
        compute=lambda request: new_domain(request.subject),
        section=new_domain_section,
        findings=lambda found, _: [new_domain_sentence(found)],
        cells=lambda found, _: {"Error in a new domain, at most (certified)": f"{found.bound:.1%}"},
    ),
    Part(
        key="bound",
        heading="The paper's bound",
        per_target=True,
        compute=compute,
        section=section,
        findings=lambda found, _: [f"The paper's bound (a proxy) {vacuity(found.as_printed)}"],
        cells=lambda found, _: {"Theorem 1 as printed (proxy)": f"{found.as_printed.total:.2f}"},
    ),
    Part(
        key="certificates",
        heading="What can be guaranteed",
        compute=lambda request: certificates(
            request.subject, compared=request.compared, seed=request.seed
        ),
        section=certificates_section,
        findings=lambda found, _: [guarantee(found)],
        cells=lambda found, _: {
            "Error in EDM's styles, at most (certified)": f"{found.environment.bound:.1%}"
        },
    ),
]
