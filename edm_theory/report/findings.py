"""What an analysis found, in a few plain sentences, and as one row of a comparison."""

import math
from collections.abc import Iterator, Sequence

from edm_theory.maths.curves import Radius, title
from edm_theory.maths.verdict import SENTENCES, too_small
from edm_theory.report.analysis import Analysis
from edm_theory.tables import Table, vacuity


def nearest_source(analysis: Analysis) -> tuple[float, str] | None:
    """In floors, which compare feature distances between samples of one size."""
    if analysis.target is None or (matrix := analysis.distances.get("features")) is None:
        return None
    row = dict(
        zip(matrix.domains, matrix.in_floors[matrix.domains.index(analysis.target)], strict=True)
    )
    return min(((row[s], s) for s in analysis.sources if math.isfinite(row[s])), default=None)


def findings(analysis: Analysis) -> Iterator[str]:
    if nearest := nearest_source(analysis):
        yield (
            f"To this model, {analysis.target} lies {nearest[0]:.2f} times as far from its nearest "
            f"source, {nearest[1]}, as two samples of one domain lie apart (estimate)."
        )
    if (radius := analysis.radius) is not None:
        yield from on_radius(radius)
    elif analysis.target is None:
        yield "There is no target, so only the sources are analysed. Name one with --target."
    if (bound := analysis.bound) is not None:
        yield f"The paper's bound (a proxy) {vacuity(bound.as_printed)}"
    if analysis.certificates is not None:
        mean = analysis.certificates.environment
        yield (
            f"On source images in EDM's styles, the error is at most {mean.bound:.1%} (certified "
            f"with probability {1 - mean.delta:g}). That does not bound the target's error."
        )
    if (forecast := analysis.forecast) is not None:
        truth = forecast.true_error_oracle
        yield (
            f"Without labels, the target's error is forecast at {forecast.predicted_error:.1%} "
            f"(COT, a proxy); the four methods span {min(forecast.estimates.values()):.1%} to "
            f"{max(forecast.estimates.values()):.1%}."
        ) + ("" if truth is None else f" The true error is {truth:.1%} (oracle).")
        yield from forecast.cautions


def on_radius(radius: Radius) -> Iterator[str]:
    for name, found in list(radius.against_control.items())[:1]:
        change = found.difference.at(-1)
        yield (
            f"With {radius.n[-1] - radius.n[0]} of {title(name)}'s styles added, "
            f"{SENTENCES[found.outcome].replace('no fall', 'there is no fall in r')}. The distance "
            f"to the nearest blend of domains, r = {radius.start:.3g}, changes against a "
            f"control by {change:+.2f}{too_small(change, found.outcome).rstrip(',')} (estimate)."
        )
    style = radius if radius.space == "style" else radius.style
    if style is not None and len(style.n) > 1:
        ends = ", ".join(f"{c.r[-1]:.2f} with {title(name)}" for name, c in style.curves.items())
        yield (
            f"In colour statistics alone, {style.n[-1] - style.n[0]} synthetic domains take r from "
            f"{style.start:.2f} to {ends} (estimates)."
        )


def comparison(analyses: Sequence[Analysis]) -> Table:
    def column(analysis: Analysis) -> dict[str, str]:
        radius, bound, forecast = analysis.radius, analysis.bound, analysis.forecast
        cells = {}
        if nearest := nearest_source(analysis):
            cells["To the nearest source, in floors (estimate)"] = f"{nearest[0]:.2f}"
        if radius:
            for name, found in radius.against_control.items():
                cells[f"{title(name)} against the control"] = SENTENCES[found.outcome]
        if bound:
            cells["Theorem 1 as printed (proxy)"] = f"{bound.as_printed.total:.2f}"
        if analysis.certificates:
            most = analysis.certificates.environment.bound
            cells["Error in EDM's styles, at most (certified)"] = f"{most:.1%}"
        if forecast:
            cells["Forecast error (proxy)"] = f"{forecast.predicted_error:.1%}"
            if forecast.true_error_oracle is not None:
                cells["True error (oracle)"] = f"{forecast.true_error_oracle:.1%}"
        return cells

    columns = [column(analysis) for analysis in analyses]
    names = dict.fromkeys(name for cells in columns for name in cells)
    return Table(
        "Side by side",
        ["", *(analysis.title for analysis in analyses)],
        [[name, *(cells.get(name, "–") for cells in columns)] for name in names],
        [
            "Each model's features have their own scale, so distances are in floors. "
            "The certificates count every checkpoint of every run here as compared. "
            "One run of each kind ranks nothing: training seeds alone move these numbers."
        ],
    )
