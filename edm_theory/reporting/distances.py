"""The distances in the report."""

import math
from collections.abc import Iterator
from functools import partial
from typing import get_args

from edm_theory.estimates.distances import (
    MAX_SAMPLES,
    MOST_PAIRED,
    Distances,
    distances,
    distances_tables,
    plot_distances,
    plot_remoteness,
    remoteness,
    set_aside_sentences,
)
from edm_theory.maths.curves import SPACES, Space
from edm_theory.reporting.analysis import Analysis
from edm_theory.reporting.parts import Part, Request, Section
from edm_train.features.errors import UnavailableError

Matrices = dict[str, Distances]

ALL_ROWS, FEWEST_SAMPLES = 6 * MAX_SAMPLES, 16
"""The work grows with the square of all domains' rows together, so beyond six they share these."""
MOST_WITH_HEADS, MOST_REPEATED = 24, 100


def compute(request: Request) -> Matrices:
    subject = request.subject
    domains = len(subject.sources + subject.targets)
    samples = min(max(ALL_ROWS // domains, FEWEST_SAMPLES), MAX_SAMPLES)

    def within(space: Space) -> Distances:
        if space == "heads" and subject.targets and not any(map(is_labelled, subject.targets)):
            raise UnavailableError("Distances between linear heads need a labelled target.")
        if space == "heads" and domains > MOST_WITH_HEADS:
            raise UnavailableError(
                f"Linear heads for {domains:,} domains take long to fit. "
                "`edm-theory distances --space heads` compares them."
            )
        found = distances(
            subject,
            space=space,
            estimator="exact" if domains > MOST_WITH_HEADS else None,
            max_samples=samples,
            repeats=2 if domains > MOST_REPEATED and space == "features" else None,
            seed=request.seed or 0,
        )
        request.leave_out(*set_aside_sentences(found))
        return found

    def is_labelled(domain: str) -> bool:
        return len(subject.labelled(domain)) > 0

    found = {space: request.attempt(partial(within, space)) for space in get_args(Space)}
    return {space: matrix for space, matrix in found.items() if matrix}


def nearest_source(analysis: Analysis) -> tuple[float, str] | None:
    """In floors, which compare feature distances between samples of one size."""
    if analysis.target is None or (matrix := analysis.distances.get("features")) is None:
        return None
    row = matrix.small_targets_in_floors.get(analysis.target, {})
    if analysis.target in matrix.domains:
        ratios = matrix.in_floors[matrix.domains.index(analysis.target)]
        row = dict(zip(matrix.domains, ratios, strict=True))
    known = [(row[s], s) for s in analysis.sources if math.isfinite(row.get(s, math.nan))]
    return min(known, default=None)


def findings(matrices: Matrices, analysis: Analysis) -> Iterator[str]:
    if nearest := nearest_source(analysis):
        yield (
            f"To this model, {analysis.target} lies {nearest[0]:.2f} times as far from its nearest "
            f"source, {nearest[1]}, as two samples of one domain lie apart (estimate)."
        )


def section(matrices: Matrices, analysis: Analysis) -> Section:
    is_paired = max(len(matrix.domains) for matrix in matrices.values()) <= MOST_PAIRED
    plot, caption = plot_remoteness, "The domains that lie farthest from the sources."
    if is_paired:
        plot = plot_distances
        caption = "Darker pairs differ more. Read each cell against the diagonal."
    first = matrices.get("features") or next(iter(matrices.values()))
    farthest = (
        f"In {SPACES[first.space]}, the domain farthest from the sources is "
        f"{remoteness(first)[0].domain}."
    )
    return Section(
        next(findings(matrices, analysis), farthest),
        [partial(plot, matrix) for matrix in matrices.values()],
        caption,
        [table for matrix in matrices.values() for table in distances_tables(matrix)],
        "A domain is its colour statistics (style space), its features, or linear heads fitted to "
        "its features and labels. Two samples of one domain also differ, by that domain's floor.",
    )


def cells(matrices: Matrices, analysis: Analysis) -> dict[str, str]:
    nearest = nearest_source(analysis)
    return {"To the nearest source, in floors (estimate)": f"{nearest[0]:.2f}"} if nearest else {}


PARTS = [
    Part(
        key="distances",
        heading="How far apart the domains are",
        compute=compute,
        section=section,
        findings=findings,
        cells=cells,
    )
]
