"""`radius --real`: r against the number of real sources, over random subsets of them."""

from dataclasses import replace

from edm_theory.estimates.draws import TARGET_FACTOR, Draws
from edm_theory.maths.curves import Definition, Radius, RadiusEstimator
from edm_theory.maths.real_radius import real_radius
from edm_theory.maths.sample_radius import Repeat
from edm_train.console import track
from edm_train.features.errors import UnavailableError
from edm_train.features.folds import FEWEST_IMAGES, Design
from edm_train.features.subject import Subject
from edm_train.randomness import stream

REPEATS, W1_REPEATS = 64, 8
"""Among hundreds of domains W1 takes seconds a repeat, so beside the energy distance it has few."""


def against_real_domains(
    subject: Subject,
    target: str | None,
    design: Design,
    definition: Definition,
    estimator: RadiusEstimator | None,
) -> Radius:
    """Of several targets, each repeat takes another, so r is that of a typical one."""
    if len(subject.sampled_sources) < 2:
        raise UnavailableError(f"--real needs two sources or more, and {subject.name} has one.")
    targets = [name for name in subject.targets if len(subject.rows(name)) >= 2 * FEWEST_IMAGES]
    if target is not None or len(targets) < 2:
        targets = [subject.pick_target(target)]
    order = stream(design.seed, "real targets").permutation(targets)[: design.repeats].tolist()

    draws = Draws(subject, order[0], {}, design.updated(synthetic=0))

    def draw(repeat: int) -> Repeat:
        draws.target = order[repeat % len(order)]
        points = draws.features(repeat)
        at = stream(design.seed, "real sources", repeat).permutation(len(points.sources))
        bias = None if points.bias is None else points.bias[:, at][:, :, at]
        return Repeat(points.target, points.sources[at], {}, bias=bias)

    smallest = min(len(subject.rows(name)) for name in order)

    def by(estimator: RadiusEstimator, count: int = design.repeats) -> Radius:
        repeats, used = map(draw, track(range(count), "Radius", count)), min(len(order), count)
        return replace(
            real_radius(repeats, definition, estimator),
            target=order[0] if used == 1 else f"{used} targets in turn",
            images=subject.folds(draws.design, 0).sources.shape[2],
            target_images=min(TARGET_FACTOR * design.images, smallest // 2),
            set_aside=[name for name in subject.sources if name not in subject.sampled_sources],
        )

    if estimator:
        return by(estimator)
    return replace(by("exact", min(design.repeats, W1_REPEATS)), energy=by("energy"))
