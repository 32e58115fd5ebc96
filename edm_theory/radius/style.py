"""The radius in style space, which needs no model.

A domain is one point: its channels' means and deviations. The Euclidean distance between two such
points is the W2 distance between the paper's Gaussians.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull

from edm_theory.maths.definition import Definition
from edm_theory.maths.intervals import t_interval
from edm_theory.maths.radius import distance_to_points, doublings
from edm_theory.maths.transport import w1
from edm_theory.radius.results import RESOLUTION, Curve, RadiusNumbers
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

Point = list[float]
"""Brightness and contrast: the average over channels of the mean, and of the deviation."""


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
    subject: Subject, curves: Mapping[str, Augmenter], design: Design, definition: Definition
) -> RadiusNumbers:
    """From the style of `design.target` to the sources' styles and ever more synthetic ones."""
    target = subject.domain_style(str(design.target))
    sources, styles = synthetic_styles(subject, curves, design)
    counts = doublings(design.synthetic)

    def along_n(drawn: np.ndarray) -> list[float]:
        spans = (np.vstack([sources, drawn[:count]]) for count in counts)
        return [distance_to_points(target, span, definition) for span in spans]

    return RadiusNumbers(
        space="style",
        radius=definition,
        n=[len(sources) + count for count in counts],
        curves={
            name: Curve.over(np.array([along_n(drawn) for drawn in repeats]))
            for name, repeats in styles.items()
        },
        repeats=design.repeats,
        target=design.target,
    )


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


@dataclass(frozen=True)
class PlanePoints:
    """Style space, projected on brightness and contrast.

    The projection is linear, so a target outside a hull here is outside it in style space too.
    One that looks inside may still be outside, by its colour.
    """

    sources: dict[str, Point]
    targets: dict[str, Point]
    synthetic: dict[str, list[Point]]
    hulls: dict[str, list[Point]]
    """Corners in order: of `sources` alone, and of the sources with each curve's styles."""


def plane_points(subject: Subject, curves: Mapping[str, Augmenter], design: Design) -> PlanePoints:
    """Every domain, and the synthetic styles of the first repeat."""
    sources = {name: project(subject.domain_style(name)) for name in subject.sources}
    targets = {name: project(subject.domain_style(name)) for name in subject.targets}
    _, styles = synthetic_styles(subject, curves, design)
    synthetic = {name: [project(style) for style in repeats[0]] for name, repeats in styles.items()}
    hulls = {"sources": corners([*sources.values()])}
    for name, points in synthetic.items():
        hulls[name] = corners([*sources.values(), *points])
    return PlanePoints(sources, targets, synthetic, hulls)


def project(style: np.ndarray) -> Point:
    return style.reshape(2, -1).mean(axis=1).tolist()


def corners(points: list[Point]) -> list[Point]:
    """Those of the points' convex hull, in order."""
    if len(points) < 3:
        return points
    # QJ joggles the input, so that points on one line still have a hull.
    return [points[index] for index in ConvexHull(points, qhull_options="QJ").vertices]
