"""What can be guaranteed about a subject's error in synthetic styles."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edm_theory.estimates.draws import Draws, labelled_rows, require_two_sources
from edm_theory.estimates.lipschitz import largest_g
from edm_theory.estimates.radius import named
from edm_theory.maths.certificates import (
    Certificate,
    TailCertificate,
    environment_certificate,
    styles_needed,
    tail_certificate,
)
from edm_theory.maths.curves import doublings, title
from edm_theory.maths.heads import losses, mean_loss
from edm_theory.maths.lipschitz import loss_constant
from edm_theory.maths.new_domain import NewDomain, new_domain_certificate
from edm_theory.maths.sample_radius import Reach, Repeat
from edm_theory.maths.theorem import Inputs, Terms, Version, theorem_1
from edm_theory.maths.threads import threaded
from edm_theory.maths.transport import w1
from edm_theory.targets import chosen_target
from edm_theory.theme import (
    BACKING,
    BLUE,
    GREY,
    ORANGE,
    RED,
    SKY,
    caption,
    panels,
    plot_errors,
    theme,
)
from edm_train.console import warn
from edm_train.data.spelling import some
from edm_train.features.errors import UnavailableError
from edm_train.features.extractor import Extractor
from edm_train.features.subject import Curve, Subject
from edm_train.tables import Table


@dataclass(frozen=True)
class Certificates:
    environment: Certificate
    tail: TailCertificate | None
    left_out: dict[str, str]
    """Why there is no tail certificate, if there is none."""


def certificates(
    subject: Subject,
    *,
    curve: Curve = "edm",
    delta: float = 0.05,
    epsilon: float = 0.1,
    compared: int | None = None,
    eta: float | None = None,
    seed: int | None = None,
) -> Certificates:
    """Bounds on the error of source images in `curve`'s styles. Neither bounds a target's error.

    `compared` counts the checkpoints compared on the held-out images, if more than the run's own.
    """
    styles = styles_needed(delta, epsilon)
    require_two_sources(subject)
    if compared is not None and compared < subject.compared:
        warn(f"The run itself compared {subject.compared} checkpoints, so that count is used.")
    compared = max(compared or 1, subject.compared)
    trials = subject.trials(curve, subject.design.updated(eta=eta, seed=seed), styles)
    environment = environment_certificate(trials.environment_wrong, delta, compared)
    try:
        tail = tail_certificate(trials.tail_wrong, delta, epsilon, compared)
    except UnavailableError as error:
        return Certificates(environment, None, {"tail_certificate": str(error)})
    return Certificates(environment, tail, {})


WORST = 5


def new_domain(subject: Subject, *, delta: float = 0.05, epsilon: float = 0.1) -> NewDomain:
    """From the targets whose images all have a label that the model knows."""
    if (
        isinstance(subject, Extractor)
        and subject.checkpoint
        and subject.checkpoint.task.target_labels
    ):
        raise UnavailableError("The run trained on labelled target images, so those are not new.")
    rows = {name: subject.rows(name) for name in subject.targets}
    labelled = {name: own for name, own in rows.items() if (subject.label[own] >= 0).all()}
    if len(labelled) < 2:
        raise UnavailableError(
            "It needs many labelled domains that were held out, as by `fit --holdout-domains 30`."
        )
    if others := [name for name in rows if name not in labelled]:
        subject.warn_once(
            f"The guarantee for a new domain leaves out {some(others)}, where some images have no "
            "label, or one that the model lacks."
        )
    errors = {
        name: float(np.mean(subject.column("logits", own).argmax(axis=1) != subject.label[own]))
        for name, own in labelled.items()
    }
    worst = dict(sorted(errors.items(), key=lambda item: -item[1])[:WORST])
    return replace(new_domain_certificate([*errors.values()], delta, epsilon), worst=worst)


Risk = Callable[[Repeat, np.ndarray, np.ndarray], float]
"""The mean loss on features with labels, given that repeat's points."""


@dataclass(frozen=True, kw_only=True)
class Bound:
    target: str
    sources: list[str]
    curve: str
    """Whose synthetic domains the what-if counts and the certificates cover."""
    as_printed: Terms
    as_proved: Terms | None
    certificate: Certificate | None
    tail_certificate: TailCertificate | None
    r: float
    """In feature space, from the real sources: how far the target is from what is certified."""
    floor: float
    left_out: dict[str, str]
    """Why each part that is missing could not be computed."""
    new_domain: NewDomain | None = None
    """With several labelled targets: a guarantee for one more."""


def bound(
    subject: Subject,
    *,
    target: str | None = None,
    curve: Curve = "edm",
    delta: float = 0.05,
    epsilon: float = 0.1,
    compared: int | None = None,
    max_synthetic: int | None = None,
    repeats: int | None = None,
    images: int | None = None,
    eta: float | None = None,
    seed: int | None = None,
) -> Bound:
    """Both versions of Theorem 1, each with its `what_if` against N, and both certificates.

    The arguments are the flags of `edm-theory bound`; `curve` may also be a style generator.
    """
    styles_needed(delta, epsilon)
    require_two_sources(subject)
    target, head = chosen_target(subject, target), subject.linear_head()
    for source in subject.sources:
        subject.labels(subject.training(source))
    name = curve if isinstance(curve, str) else getattr(curve, "__name__", "yours")
    design = subject.design.updated(
        synthetic=max_synthetic, repeats=repeats, images=images, eta=eta, seed=seed
    )
    draws = Draws(subject, target, named({name: curve}, ()), design, control=False)
    left_out = {}
    try:
        draws.features(0)
    except UnavailableError as error:
        left_out["what_if"] = str(error)
        draws = replace(draws, design=design.updated(synthetic=0))

    def own_risk(_: Repeat, features: np.ndarray, labels: np.ndarray) -> float:
        return float(losses(head.logits(features), labels).mean())

    def heads_risk(points: Repeat, features: np.ndarray, labels: np.ndarray) -> float:
        return mean_loss(points.target[1], features, labels)

    printed, floor = measure(draws, "printed", own_risk, loss_constant(head.weight), delta)
    proved = certified = None
    try:
        labelled_rows(subject, target)
        proved, _ = measure(draws, "proved", heads_risk, largest_g(subject), delta)
    except UnavailableError as error:
        left_out["as_proved"] = str(error)
    try:
        certified = certificates(
            subject,
            curve=curve,
            delta=delta,
            epsilon=epsilon,
            compared=compared,
            eta=eta,
            seed=seed,
        )
        left_out |= certified.left_out
    except UnavailableError as error:
        left_out["certificate"] = str(error)
    fresh = None
    try:
        fresh = new_domain(subject, delta=delta, epsilon=epsilon) if subject.targets[1:] else None
    except UnavailableError as error:
        left_out["new_domain"] = str(error)
    return Bound(
        target=target,
        sources=subject.sources,
        curve=name,
        as_printed=printed,
        as_proved=proved,
        certificate=certified.environment if certified else None,
        tail_certificate=certified.tail if certified else None,
        r=printed.inputs.r,
        floor=floor,
        left_out=left_out,
        new_domain=fresh,
    )


def measure(
    draws: Draws, version: Version, risk: Risk, constant: float, delta: float
) -> tuple[Terms, float]:
    """One version's terms from inputs averaged over repeats, and the target's floor.

    A synthetic domain restyles every training image, so its M is the sources' sum. Its risk is
    measured on the held-out images that the radius restyled.
    """
    subject, design, (name,) = draws.subject, draws.design, draws.curves
    training = [subject.training(source) for source in subject.sources]
    real = [(subject.column("features", rows), subject.label[rows]) for rows in training]
    counts = [len(real) + k for k in doublings(design.synthetic)]

    def one(drawn: tuple[int, Repeat]) -> tuple[list[float], np.ndarray, list[float], float]:
        repeat, features = drawn
        points = draws.heads(repeat, features) if version == "proved" else features
        reach = Reach(points.target, np.concatenate([points.sources, points.synthetic[name]]))
        labels = subject.label[subject.folds(design, repeat).synthetic]
        restyled = zip(map(np.vstack, features.synthetic[name]), map(np.ravel, labels), strict=True)
        risks = [risk(points, *domain) for domain in (*real, *restyled)]
        return reach.along(counts, "hull")[0], reach.to_each(), risks, w1(*points.target)

    repeats = threaded(one, enumerate(draws.repeats(f"Theorem 1 as {version}")))
    radii, distances, risks, floor = (np.mean(each, axis=0) for each in zip(*repeats, strict=True))
    sizes = [len(rows) for rows in training]
    sizes += [sum(sizes)] * design.synthetic
    along = [
        theorem_1(
            Inputs(
                version=version,
                risks=risks[:n].tolist(),
                sizes=sizes[:n],
                distances=distances[:n].tolist(),
                r=float(r),
                constant=constant,
                delta=delta,
            )
        )
        for n, r in zip(counts, radii, strict=True)
    ]
    return replace(along[0], what_if=along), float(floor)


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


def plot_terms(name: str, terms: Terms, axes: Axes) -> None:
    """The terms stacked: solid for the real sources, pale for the what-if."""
    along = terms.what_if or [terms]
    places, bottom = np.arange(len(along)), np.zeros(len(along))
    for term, color, hatch in (
        ("empirical", ORANGE, ""),
        ("task", SKY, "//"),
        ("environment", BLUE, ""),
    ):
        heights = np.array([getattr(each, term) for each in along])
        bars = axes.bar(places, heights, bottom=bottom, color=color, hatch=hatch, label=term)
        for bar in bars[1:]:
            bar.set_alpha(0.55)
        bottom += heights
    axes.bar_label(bars, [f"{total:.2f}" for total in bottom], padding=2, fontsize=9, bbox=BACKING)
    axes.axhline(1, color=RED, linestyle="--", label="vacuous from here")
    axes.set_xticks(places, [str(each.n) for each in along])
    axes.set(title=f"{name} ({terms.kind})", ylabel="Bound on the loss")
    axes.set_xlabel("N (pale: if synthetic domains were real)" if len(along) > 1 else "N")
    axes.set_ylim(0, 1.45 * max(bottom.max(), 1))
    axes.grid(axis="x", visible=False)
    axes.legend(loc="upper right", ncols=2)


@theme()
def bound_figure(result: Bound) -> Figure:
    both = versions(result)
    figure, row = panels(len(both))
    for (name, terms), axes in zip(both.items(), row, strict=True):
        plot_terms(name, terms, axes)
    caption(figure, [f"{name}, Theorem 1 {vacuity(terms)}" for name, terms in both.items()])
    return figure


def plot_certificates(result: Certificates, axes: Axes) -> None:
    mean, tail = result.environment, result.tail
    bars = {
        "Mean: measured": (mean.measured, GREY),
        "Mean: at most": (mean.bound, BLUE),
    }
    if tail:
        bars[f"Worst of {tail.styles}: measured"] = tail.measured, GREY
        bars[f"{1 - tail.epsilon:.0%} of styles: at most"] = tail.bound, BLUE
    plot_errors(axes, bars)
    axes.set(title="Error in styles (certified)", xlabel="On source images only")
