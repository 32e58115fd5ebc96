"""The terms of Theorem 1, and the certificates, as bars."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edm_theory.bound.certificates import Certificates
from edm_theory.bound.estimate import Bound
from edm_theory.bound.words import vacuity, versions
from edm_theory.maths.theorem import Terms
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
