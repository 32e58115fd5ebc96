"""What an analysis found, in a few plain sentences, and as one row of a comparison."""

from collections.abc import Iterator, Sequence

from edm_theory.maths.curves import Radius, title
from edm_theory.maths.verdict import SENTENCES
from edm_theory.page.analysis import Analysis
from edm_theory.tables import Table, vacuity


def findings(analysis: Analysis) -> Iterator[str]:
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


def on_radius(radius: Radius) -> Iterator[str]:
    if radius.floor:
        yield (
            f"To this model, {radius.target} lies {radius.start / radius.floor:.2f} times as far "
            "from the sources as from another sample of itself (estimate)."
        )
    for name, found in list(radius.against_control.items())[:1]:
        change = found.difference.at(-1)
        yield (
            f"With {radius.n[-1] - radius.n[0]} synthetic domains from {title(name)}: "
            f"{SENTENCES[found.outcome]}. That distance, r = {radius.start:.3g}, changes by "
            f"{change:+.2f} against a control (estimate)."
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
        if radius and radius.floor:
            cells["r, in floors (estimate)"] = f"{radius.start / radius.floor:.2f}"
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
            "Each model's features have their own scale, so r is in multiples of its floor. "
            "The certificates count every checkpoint of every run here as compared. "
            "One run of each kind ranks nothing: training seeds alone move these numbers."
        ],
    )
