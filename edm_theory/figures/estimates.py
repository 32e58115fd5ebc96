"""Distances, the bound, the certificates and the forecast."""

from collections.abc import Mapping

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from edm_theory.bound.certificates import Certificates
from edm_theory.bound.estimate import Bound
from edm_theory.distances.estimate import Distances
from edm_theory.maths.forecast import Forecast
from edm_theory.maths.theorem import Terms
from edm_theory.maths.verdict import decimals
from edm_theory.tables import FORECASTS, SPACES, vacuity, versions
from edm_theory.theme import (
    BACKING,
    BLUE,
    GREY,
    INK,
    ORANGE,
    RED,
    SKY,
    caption,
    panels,
    short,
    theme,
)

MOST_ANNOTATED = 8


def plot_distances(result: Distances, axes: Axes) -> None:
    matrix = np.array(result.distance) + np.diag(list(result.floor.values()))
    names = [short(name, 18) + " (target)" * (name in result.targets) for name in result.domains]
    numbered = len(names) <= MOST_ANNOTATED
    places = max(decimals(matrix.max()) - 1, 0)
    cells = {"annot": numbered, "fmt": f".{places}f", "cbar": not numbered, "vmin": 0}
    sns.heatmap(matrix, xticklabels=False, yticklabels=False, cmap="Blues", ax=axes, **cells)
    centres = np.arange(len(names)) + 0.5
    axes.set_xticks(centres, names, rotation=30, ha="right", rotation_mode="anchor")
    axes.set_yticks(centres, names)
    axes.set_title(f"{SPACES[result.space].capitalize()} ({result.kind})")
    axes.set_xlabel("The diagonal is each domain's floor")


@theme()
def distances_figure(result: Distances) -> Figure:
    figure, (axes,) = panels()
    plot_distances(result, axes)
    caption(figure, [f"By {result.metric}. {result.sampling}"])
    return figure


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


def plot_errors(axes: Axes, bars: Mapping[str, tuple[float, str]]) -> None:
    errors, colors = zip(*bars.values(), strict=True)
    drawn = axes.barh(list(bars), errors, color=colors, height=0.65)
    axes.bar_label(drawn, [f"{error:.1%}" for error in errors], padding=3)
    axes.invert_yaxis()
    axes.set_xlim(0, max(1.25 * max(errors), 0.05))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(axis="y", visible=False)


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


def plot_forecast(result: Forecast, axes: Axes) -> None:
    bars = {
        FORECASTS[key]: (x, BLUE if key == "cot" else SKY) for key, x in result.estimates.items()
    }
    bars["Source validation"] = result.validation_error, GREY
    if result.true_error_oracle is not None:
        bars["True (oracle)"] = result.true_error_oracle, INK
    plot_errors(axes, bars)
    axes.set(title="Forecast error (proxy)", xlabel=f"Error on {short(str(result.target))}")


@theme()
def forecast_figure(result: Forecast) -> Figure:
    figure, (axes,) = panels()
    plot_forecast(result, axes)
    return figure
