"""The radius in style space, which needs no model.

A domain is one point: its channels' means and deviations. The Euclidean distance between two such
points is the W2 distance between the paper's Gaussians.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import ConvexHull

from edm_theory.maths.definition import Definition
from edm_theory.maths.intervals import t_interval
from edm_theory.maths.radius import distance_to_points, distance_to_span, doublings
from edm_theory.maths.transport import w1
from edm_theory.radius.results import (
    RESOLUTION,
    Curve,
    PlanePoints,
    Point,
    RadiusNumbers,
    Variation,
)
from edm_train.base.errors import InputError, UnavailableError
from edm_train.base.randomness import stream
from edm_train.features.subject import Subject
from edm_train.features.views import Curve as Augmenter
from edm_train.features.views import Design
from edm_train.styles import draw_styles

log = logging.getLogger(__name__)

STYLE_CURVES = "edm", "inter", "edm-wide"
"""The curves that style space draws by default."""
REFERENCE_FACTOR = 16
"""For `sampling`, a draw this many times the largest N stands in for the whole distribution of
styles. Set by hand."""

USUAL_VALUES: dict[str, tuple[float, ...]] = {
    "eta": (0.3, 0.5, 0.7),
    "alpha_inter": (0.1, 2.0),
    "alpha_extra": (0.1, 2.0),
}
"""What is tried of each setting, unless values are given. All these were set by hand."""
VARIATION_REPEATS = 20
MOST_LEFT_OUT = 6
"""Among more sources than this, none is left out."""


def synthetic_styles(
    subject: Subject, curves: Mapping[str, Augmenter], design: Design
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The sources' N × 2C styles, from all their images, and each curve's repeats × K × 2C."""
    sources = np.stack([subject.domain_style(source) for source in subject.sources])
    if not design.synthetic:  # Nothing is mixed, so even a lone source will do.
        return sources, dict.fromkeys(curves, np.empty((design.repeats, 0, sources.shape[1])))
    styles = {}
    for name, curve in curves.items():
        if generator := subject.origin.views.style_generator(curve, design):
            rngs = (stream(design.seed, "styles", repeat) for repeat in range(design.repeats))
            styles[name] = np.array(
                [draw_styles(generator, sources, design.synthetic, rng) for rng in rngs]
            )
    if others := ", ".join(name for name in curves if name not in styles):
        reason = f"Style space holds only changes of colour statistics, so it leaves out {others}."
        if not styles:
            raise UnavailableError(f"{reason} Such curves need a model's feature space.")
        log.info(reason)
    return sources, styles


def style_radius(
    subject: Subject,
    curves: Mapping[str, Augmenter],
    design: Design,
    definition: Definition,
    tried: Mapping[str, Sequence[float]],
) -> RadiusNumbers:
    """From the style of `design.target` to the sources' styles and ever more synthetic ones.

    `tried` has the values of EDM's settings to compare, where they are not the usual ones.
    """
    target = subject.domain_style(str(design.target))
    sources, styles = synthetic_styles(subject, curves, design)
    counts = doublings(design.synthetic)
    channels = len(target) // 2

    def distance(drawn: np.ndarray) -> float:
        return distance_to_points(target, np.vstack([sources, drawn]), definition)

    def along_n(drawn: np.ndarray) -> list[float]:
        return [distance(drawn[:count]) for count in counts]

    numbers = RadiusNumbers(
        space="style",
        radius=definition,
        n=[len(sources) + count for count in counts],
        curves={
            name: Curve.over(np.array([along_n(drawn) for drawn in repeats]))
            for name, repeats in styles.items()
        },
        repeats=design.repeats,
        target=design.target,
        outside_span=distance_to_span(target[:channels], sources[:, :channels]),
        source_scatter=distance_to_points(sources.mean(axis=0), sources, "mean"),
    )
    if not design.synthetic:
        return numbers
    draws_edm = "edm" in curves.values()
    return replace(
        numbers,
        limits={name: distance(np.vstack([*repeats])) for name, repeats in styles.items()},
        limit_styles=design.repeats * design.synthetic,
        variations=variations(subject, design, definition, tried) if draws_edm else [],
        plane=_plane(subject, [str(design.target)], styles),
    )


def variations(
    subject: Subject, design: Design, definition: Definition, tried: Mapping[str, Sequence[float]]
) -> list[Variation]:
    """EDM's r at the largest N under other settings, and without each source, one at a time."""
    target = subject.domain_style(str(design.target))
    styles = np.stack([subject.domain_style(source) for source in subject.sources])

    def r_by_repeat(design: Design, sources: np.ndarray) -> np.ndarray:
        generator = subject.origin.views.style_generator("edm", design)
        assert generator is not None
        r = []
        for repeat in range(min(design.repeats, VARIATION_REPEATS)):
            rng = stream(design.seed, "styles", repeat)
            drawn = draw_styles(generator, sources, design.synthetic, rng)
            r.append(distance_to_points(target, np.vstack([sources, drawn]), definition))
        return np.array(r)

    unchanged = r_by_repeat(design, styles)

    def variation(setting: str, value: float | str, r: np.ndarray) -> Variation:
        return Variation(setting, value, float(r.mean()), t_interval(r - unchanged))

    found = [
        variation(setting, value, r_by_repeat(design.updated(**{setting: value}), styles))
        for setting, values in (USUAL_VALUES | dict(tried)).items()
        for value in values
    ]
    if 2 < len(styles) <= MOST_LEFT_OUT:
        for index, source in enumerate(subject.sources):
            others = np.delete(styles, index, axis=0)
            found.append(variation("without", source, r_by_repeat(design, others)))
    return found


def sampling_radius(
    subject: Subject, curves: Mapping[str, Augmenter], design: Design
) -> RadiusNumbers:
    """W1 between N styles and an independent larger draw, and b in r ∝ N^(−b).

    b is fitted in each repeat, by least squares on the logarithms.
    """
    largest = design.synthetic
    if largest < 2:
        raise InputError("A rate needs at least two values of N. Give `max_synthetic=2` or more.")
    # The first `largest` styles of a repeat are the sample, and the others are the reference.
    design = design.updated(synthetic=(1 + REFERENCE_FACTOR) * largest)
    sources, styles = synthetic_styles(subject, curves, design)
    counts = doublings(largest)[1:]
    measured = {}
    exponents = {}
    for name, repeats in styles.items():
        r = np.array([[w1(drawn[:n], drawn[largest:]) for n in counts] for drawn in repeats])
        if r.min() < RESOLUTION:
            raise InputError(f"The styles of '{name}' do not vary, so r has no rate. Leave it out.")
        measured[name] = Curve.over(r)
        slopes, _ = np.polyfit(np.log(counts), np.log(r).T, 1)
        exponents[name] = t_interval(-slopes)
    dimensions = max(sources.shape[1], 2)
    return RadiusNumbers(
        space="style",
        radius="sampling",
        n=counts,
        curves=measured,
        repeats=design.repeats,
        exponents=exponents,
        style_dimensions=dimensions,
        cited_exponent=1 / dimensions,
    )


def plane_points(subject: Subject, curves: Mapping[str, Augmenter], design: Design) -> PlanePoints:
    """Every domain, and the synthetic styles of the first repeat."""
    _, styles = synthetic_styles(subject, curves, design)
    return _plane(subject, subject.targets, styles)


def _plane(subject: Subject, shown: Sequence[str], styles: Mapping[str, np.ndarray]) -> PlanePoints:
    sources = {name: in_plane(subject.domain_style(name)) for name in subject.sources}
    targets = {name: in_plane(subject.domain_style(name)) for name in shown}
    synthetic = {
        name: [in_plane(style) for style in repeats[0]] for name, repeats in styles.items()
    }
    hulls = {"sources": corners([*sources.values()])}
    for name, points in synthetic.items():
        hulls[name] = corners([*sources.values(), *points])
    return PlanePoints(sources, targets, synthetic, hulls)


def in_plane(style: np.ndarray) -> Point:
    return style.reshape(2, -1).mean(axis=1).tolist()


def corners(points: list[Point]) -> list[Point]:
    """Those of the points' convex hull, in order."""
    if len(points) < 3:
        return points
    # QJ joggles the input, so that points on one line still have a hull.
    return [points[index] for index in ConvexHull(points, qhull_options="QJ").vertices]
