"""Theorem 1's inputs, measured on a subject, beside the certificates that do hold."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edm_theory.bound.certificates import certificates
from edm_theory.bound.new_domain import new_domain
from edm_theory.lipschitz.estimate import largest_g
from edm_theory.maths.certificates import Certificate, TailCertificate, styles_needed
from edm_theory.maths.curves import doublings
from edm_theory.maths.heads import losses, mean_loss
from edm_theory.maths.lipschitz import loss_constant
from edm_theory.maths.new_domain import NewDomain
from edm_theory.maths.sample_radius import Reach, Repeat
from edm_theory.maths.theorem import Inputs, Terms, Version, theorem_1
from edm_theory.maths.threads import threaded
from edm_theory.maths.transport import w1
from edm_theory.radius.draws import Draws, labelled_rows, require_two_sources
from edm_theory.radius.estimate import named
from edm_theory.targets import chosen_target
from edm_train.features.errors import UnavailableError
from edm_train.features.subject import Curve, Subject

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
