"""Style space seen from one side: brightness against contrast."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull

from edm_theory.radius.draws import require_two_sources
from edm_theory.radius.estimate import (
    STYLE_CURVES,
    STYLE_SYNTHETIC,
    Curves,
    named,
    synthetic_styles,
)
from edm_train.features.subject import Subject

Point = list[float]
"""The average over channels of the mean, and of the deviation."""


@dataclass(frozen=True)
class StylePlane:
    """The view is linear, so a target outside a hull here is outside it in style space too.
    One that looks inside may still be outside, by its colour."""

    sources: dict[str, Point]
    targets: dict[str, Point]
    synthetic: dict[str, list[Point]]
    hulls: dict[str, list[Point]]
    """Corners in order: of `sources` alone, and of the sources with each curve's styles."""


def style_plane(
    subject: Subject,
    *,
    curves: Curves | None = None,
    synthetic: int = STYLE_SYNTHETIC,
    eta: float | None = None,
    seed: int | None = None,
) -> StylePlane:
    """Every domain, and the styles of the first repeat of `radius` in style space."""
    require_two_sources(subject)
    design = subject.design.updated(synthetic=synthetic, repeats=2, eta=eta, seed=seed)
    sources, targets = (
        {domain: project(subject.style(subject.rows(domain))) for domain in domains}
        for domains in (subject.sources, subject.targets)
    )
    styles = synthetic_styles(subject, named(curves, STYLE_CURVES), design)
    drawn = {name: [project(style) for style in repeats[0]] for name, repeats in styles.items()}
    spans = {"sources": [], **drawn}
    hulls = {name: corners([*sources.values(), *points]) for name, points in spans.items()}
    return StylePlane(sources, targets, drawn, hulls)


def project(style: np.ndarray) -> Point:
    return style.reshape(2, -1).mean(axis=1).tolist()


def corners(points: list[Point]) -> list[Point]:
    if len(points) < 3:
        return points
    # QJ joggles the input, so that points on one line still have a hull.
    return [points[index] for index in ConvexHull(points, qhull_options="QJ").vertices]
