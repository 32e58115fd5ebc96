"""Theorem 1 and the certificates as tables and sentences."""

from edm_theory.bound.estimate import Bound
from edm_theory.maths.certificates import Certificate, TailCertificate
from edm_theory.maths.curves import title
from edm_theory.maths.new_domain import NewDomain
from edm_theory.maths.theorem import Terms
from edm_train.tables import Table

MOST_SOURCES, FARTHEST = 6, 3
"""Of more sources than the first, only the farthest few are listed."""


def versions(result: Bound) -> dict[str, Terms]:
    both = {"As printed": result.as_printed, "As proved": result.as_proved}
    return {name: terms for name, terms in both.items() if terms}


def vacuity(terms: Terms) -> str:
    if not terms.vacuous:
        return f"totals {terms.total:.2f}, under 1, but as a proxy and not a guarantee."
    remedy = "No number of such domains would bring it under 1."
    if terms.domains_needed:
        remedy = f"It would take {terms.domains_needed:,} such real domains to bring it under 1."
    return f"totals {terms.total:.2f} for a loss that cannot exceed 1, so it is vacuous. {remedy}"


def bound_tables(result: Bound) -> list[Table]:
    def entries(terms: Terms) -> dict[str, str]:
        inputs = terms.inputs
        numbers = {
            "Empirical risk": terms.empirical,
            "Environment term": terms.environment,
            "Task term": terms.task,
            "Total": terms.total,
            "r": inputs.r,
            "L as printed, G as proved": inputs.constant,
            "L₀": terms.environment_constant,
        }
        for n, source in listed:
            numbers[f"{source}: images M"] = inputs.sizes[n]
            numbers[f"{source}: risk"] = inputs.risks[n]
            numbers[f"{source}: W1 to the target"] = inputs.distances[n]
            numbers[f"{source}: L"] = terms.task_constants[n]
        return {name: f"{x:,.0f}" if x >= 1000 else f"{x:.4g}" for name, x in numbers.items()}

    both, printed = versions(result), result.as_printed
    listed, summary = [*enumerate(result.sources)], []
    if len(listed) > MOST_SOURCES:
        listed = sorted(listed, key=lambda each: -printed.inputs.distances[each[0]])[:FARTHEST]
        summary = [f"The {FARTHEST} sources farthest from the target are listed; --json has all."]
    columns = [entries(terms) for terms in both.values()]
    missing = {
        "as_proved": "as proved",
        "what_if": "the what-if",
        "certificate": "certificates",
        "tail_certificate": "the tail certificate",
        "new_domain": "the guarantee for a new domain",
    }
    headline = Table(
        f"Theorem 1 for {result.target}, with N = {printed.n} real sources and "
        f"δ = {printed.inputs.delta}",
        ["", *(f"{name} ({terms.kind})" for name, terms in both.items())],
        [[name, *(column[name] for column in columns)] for name in columns[0]],
        [
            *(f"{name}, it {vacuity(terms)}" for name, terms in both.items()),
            *(f"Left out, {missing[key]}. {why}" for key, why in result.left_out.items()),
            *summary,
        ],
    )
    what_ifs = [
        Table(
            f"{name}, if {title(result.curve)}'s domains counted as real: a what-if ({terms.kind})",
            ["N", "r", "Empirical", "Environment", "Task", "Total"],
            [
                [
                    str(t.n),
                    *(
                        f"{x:.3f}"
                        for x in (t.inputs.r, t.empirical, t.environment, t.task, t.total)
                    ),
                ]
                for t in terms.what_if
            ],
            ["Synthetic domains are not independent draws from the real environment."],
        )
        for name, terms in both.items()
        if len(terms.what_if) > 1
    ]
    return [headline, *what_ifs]


def new_domain_sentence(found: NewDomain) -> str:
    share = f"{100 * (1 - found.epsilon):.4g}%"
    tail = (
        f"A bound for {share} of new domains needs {found.domains_needed} held-out ones: "
        f"{found.domains_needed - found.domains} more."
        if found.tail_bound is None
        else f"{share} of new domains will show at most {found.tail_bound:.1%}."
    )
    return (
        f"In a new domain like the {found.domains:,} held-out ones, the expected error is at most "
        f"{found.bound:.1%}; they average {found.measured:.1%}. {tail}"
    )


def new_domain_table(found: NewDomain) -> Table:
    return Table(
        f"{new_domain_sentence(found)} Each bound is {found.kind}, with probability "
        f"{1 - found.delta:g}.",
        ["Worst held-out domains", "Error"],
        [[name, f"{error:.1%}"] for name, error in found.worst.items()],
        [f"Assumed: {found.assumption[0].lower()}{found.assumption[1:]}"],
    )


def certificate_tables(
    environment: Certificate, tail: TailCertificate | None, bound: Bound | None
) -> list[Table]:
    claims = {"Mean over all styles": environment}
    if tail:
        claims[f"{100 * (1 - tail.epsilon):.4g}% of styles (worst of {tail.styles})"] = tail
    caveat = "These do not bound the target's error."
    if bound:
        caveat += (
            f" The target lies at r = {bound.r:.4g} from the sources, by W1 in feature space, "
            f"where its floor is {bound.floor:.4g}."
        )
    return [
        Table(
            f"Error on source images in {title(bound.curve if bound else 'edm')}'s styles: "
            f"{environment.kind}, each with probability {1 - environment.delta:g}",
            ["Holds for", "Measured", "At most", "Images", "Checkpoints compared"],
            [
                [name, f"{c.measured:.1%}", f"{c.bound:.1%}", f"{c.images:,}", f"{c.compared:,}"]
                for name, c in claims.items()
            ],
            [caveat],
        )
    ]
