"""Each result as tables and sentences, for the terminal and the report alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from edm_theory.bound.estimate import Bound
from edm_theory.distances.estimate import Distances
from edm_theory.lipschitz.estimate import Lipschitz
from edm_theory.maths.certificates import Certificate, TailCertificate
from edm_theory.maths.curves import Radius, title
from edm_theory.maths.forecast import Forecast
from edm_theory.maths.intervals import Interval
from edm_theory.maths.theorem import Terms
from edm_theory.maths.verdict import decimals

SPACES = {"style": "style space", "features": "feature space", "heads": "heads space"}
FORECASTS = {"cot": "COT", "cott": "COTT", "atc": "ATC", "mean_confidence": "Mean confidence"}


@dataclass(frozen=True)
class Table:
    title: str
    """Says what kind of number the table holds, unless a column does."""
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()


def radius_tables(result: Radius) -> list[Table]:
    places = decimals(max(max(curve.r) for curve in result.curves.values()))
    rows = [
        [str(n), *(f"{curve.at(index):.{places}f}" for curve in result.curves.values())]
        for index, n in enumerate(result.n)
    ]
    notes = []
    if result.floor is not None:
        gap = "" if result.gap is None else f" Weights are within {result.gap:.2%} of the best."
        notes.append(
            f"Floor: {result.floor:.{places}f} between two samples of {result.target_images} "
            f"target images. Other domains have {result.images} images per fold.{gap}"
        )
    to = f" to {result.target}" if result.target else ""
    table = Table(
        f"Radius r ({result.radius}){to} in {SPACES[result.space]}: {result.kind}, with 95% "
        f"intervals over {result.repeats} repeats",
        ["N", *map(title, result.curves)],
        rows,
        [*notes, result.verdict],
    )
    return [*(radius_tables(result.style) if result.style else []), table]


def distances_tables(result: Distances) -> list[Table]:
    places = f".{decimals(max(map(max, result.distance)))}f"
    shift = result.label_shift_oracle
    pairs = []
    for i, first in enumerate(result.domains):
        for j, second in enumerate(result.domains[i + 1 :], i + 1):
            value = Interval(result.distance[i][j], result.low[i][j], result.high[i][j])
            text = format(value.mean if math.isclose(value.low, value.high) else value, places)
            extra = [f"{shift[i][j]:.1%}"] if shift else []
            pairs.append([first, second, text, f"{result.in_floors[i][j]:.2f}", *extra])
    floors = [
        [
            name,
            format(Interval(floor, result.floor_low[name], result.floor_high[name]), places),
            f"{result.floor_samples[name]:,}",
        ]
        for name, floor in result.floor.items()
    ]
    form = "Class-conditional distances" if shift else "Distances"
    return [
        Table(
            f"{form} in {SPACES[result.space]}, by {result.metric}: {result.kind}",
            ["From", "To", "Distance", "In floors", *(["Label shift"] if shift else [])],
            pairs,
            [f"{SPACES[result.space].capitalize()}. {result.sampling}"],
        ),
        Table(
            "Floors, between two samples of one domain: estimate, with 95% intervals",
            ["Domain", "Floor", "Rows in each sample"],
            floors,
        ),
    ]


def lipschitz_tables(result: Lipschitz) -> list[Table]:
    names = {
        "head_spectral_norm": "Head: spectral norm",
        "head_row_distance": "Head: largest distance between class rows",
        "loss_in_features": "Loss in the features (L)",
        "loss_in_weights": "Loss in the head's weights (G)",
        "loss_in_style": "Mean loss in the style, over EDM's styles",
        "network_log10": "Logits in the pixels: log10 of the layer product",
        "jacobian": "Logits in the pixels: Jacobian",
    }
    rows = [
        [name, f"{value:.4g}", result.kinds[key]]
        for key, name in names.items()
        if isinstance(value := getattr(result, key), float)
    ]
    for domain, norms in (result.jacobian or {}).items():
        name = f"Jacobian on {norms.images} of {domain}: largest, median"
        rows.append([name, f"{norms.largest:.4g}, {norms.median:.4g}", result.kinds["jacobian"]])
    notes = [f"Left out, {names[key]}. {why}" for key, why in result.left_out.items()]
    heading = "Lipschitz constants, in Euclidean norm, for the loss 1 − p(true class)"
    return [Table(heading, ["Quantity", "Value", "Kind"], rows, notes)]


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


def forecast_tables(result: Forecast) -> list[Table]:
    rows = [[FORECASTS[key], f"{x:.1%}", result.kind] for key, x in result.estimates.items()]
    rows.append(["Source validation error, pooled", f"{result.validation_error:.1%}", "exact"])
    inflation = "If the target's class shares differ from those assumed, COT and COTT run high"
    if result.true_error_oracle is not None:
        rows.append(["True error", f"{result.true_error_oracle:.1%}", "exact, oracle"])
        inflation += (
            f": here COT would give a perfect model {result.share_mismatch_oracle:.1%} (oracle)"
        )
    notes = [f"Temperature {result.temperature:.2f}, fitted on source validation. {inflation}."]
    if result.transported < result.images:
        notes.append(f"COT and COTT used a random {result.transported:,} of the images.")
    heading = f"Forecast error on {result.images:,} images of {result.target}"
    return [Table(heading, ["Method", "Error", "Kind"], rows, notes)]
