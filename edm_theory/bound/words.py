"""Theorem 1 and the certificates as tables and sentences."""

from edm_theory.bound.estimate import Bound
from edm_theory.maths.certificates import Certificate, TailCertificate
from edm_theory.maths.curves import title
from edm_theory.maths.theorem import Terms
from edm_train.tables import Table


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
        for n, source in enumerate(result.sources):
            numbers[f"{source}: images M"] = inputs.sizes[n]
            numbers[f"{source}: risk"] = inputs.risks[n]
            numbers[f"{source}: W1 to the target"] = inputs.distances[n]
            numbers[f"{source}: L"] = terms.task_constants[n]
        return {name: f"{x:,.0f}" if x >= 1000 else f"{x:.4g}" for name, x in numbers.items()}

    both, printed = versions(result), result.as_printed
    columns = [entries(terms) for terms in both.values()]
    missing = {
        "as_proved": "as proved",
        "what_if": "the what-if",
        "certificate": "certificates",
        "tail_certificate": "the tail certificate",
    }
    headline = Table(
        f"Theorem 1 for {result.target}, with N = {printed.n} real sources and "
        f"δ = {printed.inputs.delta}",
        ["", *(f"{name} ({terms.kind})" for name, terms in both.items())],
        [[name, *(column[name] for column in columns)] for name in columns[0]],
        [
            *(f"{name}, it {vacuity(terms)}" for name, terms in both.items()),
            *(f"Left out, {missing[key]}. {why}" for key, why in result.left_out.items()),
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


def certificate_tables(
    environment: Certificate, tail: TailCertificate | None, bound: Bound | None
) -> list[Table]:
    claims = {"Mean over all styles": environment}
    if tail:
        claims[f"{100 * (1 - tail.epsilon):.4g}% of styles (worst of {tail.styles})"] = tail
    caveat = "These do not bound the target's error."
    if bound:
        caveat += (
            f" The target lies at r = {bound.r:.4g} from the sources in feature space, "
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
