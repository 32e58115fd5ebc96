"""The radius against N, and the style plane that explains it."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from itertools import cycle

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from edm_theory.maths.curves import SPACES, Curve, Radius, title
from edm_theory.radius.style_plane import StylePlane
from edm_theory.theme import (
    BACKING,
    INK,
    RED,
    Panel,
    caption,
    count_axis,
    looks,
    panels,
    short,
    theme,
)

MEANINGS = {
    "hull": "the distance from the target to the nearest blend of the N domains",
    "nearest": "the distance from the target to the nearest of the N domains",
    "mean": "the mean distance from the target to the N domains",
    "sampling": "the distance between N drawn styles and a far larger draw",
}
UNITS = {"style": "colour statistics", "features": "W1 on features", "heads": "W1 on heads"}
DOMAINS = "N: real sources + synthetic domains"


def reading(result: Radius) -> str:
    return f"r is {MEANINGS[result.radius]}. Bands: 95% intervals."


@theme()
def radius_figure(result: Radius) -> Figure:
    """Every panel of a result, under one title."""
    plots = radius_panels(result)
    figure, row = panels(len(plots))
    for plot, axes in zip(plots, row, strict=True):
        plot(axes)
    to = f" to the target, {short(result.target)}" if result.target else ""
    figure.suptitle(f"Radius r{to}", x=0.01, ha="left", fontweight="bold", fontsize=13)
    caption(figure, [reading(result)])
    return figure


def radius_panels(result: Radius) -> list[Panel]:
    plots: list[Panel] = [partial(plot_radius, part) for part in (result.style, result) if part]
    return [*plots, partial(plot_against_control, result)] if result.against_control else plots


def plot_curves(axes: Axes, n: list[int], curves: Mapping[str, Curve]) -> None:
    for name, look in looks(curves).items():
        curve = curves[name]
        sns.lineplot(x=n, y=curve.r, label=title(name), ax=axes, **asdict(look))
        axes.fill_between(n, curve.low, curve.high, color=look.color, alpha=0.16, linewidth=0)


def plot_radius(result: Radius, axes: Axes) -> None:
    plot_curves(axes, result.n, result.curves)
    count_axis(axes, result.n, "N: styles drawn" if result.exponents else DOMAINS)
    axes.set_title(f"{SPACES[result.space].capitalize()} ({result.kind})")
    axes.set_ylabel(f"r ({UNITS[result.space]})")
    if result.floor is not None:
        label = f"floor ({result.target_images} images)"
        axes.axhline(result.floor, color=INK, linewidth=1, linestyle=(0, (6, 3)), label=label)
    elif result.cited_exponent is None:
        top = max(max(curve.high) for curve in result.curves.values())
        axes.set_ylim(0, max(1.06 * top, 1e-3))
    else:
        start, n = result.start, np.array(result.n, dtype=float)
        rates = {"paper": (1.0, "--"), "cited theorem": (result.cited_exponent, ":")}
        for name, (b, dashes) in rates.items():
            axes.plot(
                n, start * n**-b, dashes, color=INK, linewidth=1, label=f"{name}: b = {b:.2g}"
            )
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.legend()


def plot_against_control(result: Radius, axes: Axes) -> None:
    differences = {name: found.difference for name, found in result.against_control.items()}
    plot_curves(axes, result.n, differences)
    axes.axhline(0, color=INK, linewidth=1)
    count_axis(axes, result.n, DOMAINS)
    axes.set(title=f"Against the control ({result.kind})", ylabel="r minus the control's r")
    axes.legend()


def plot_style_plane(plane: StylePlane, axes: Axes) -> None:
    for name, look in looks(plane.synthetic).items():
        x, y = np.reshape(plane.synthetic[name], (-1, 2)).T
        style = {"color": look.color, "marker": look.marker, "s": 14, "alpha": 0.6, "linewidth": 0}
        sns.scatterplot(x=x, y=y, label=title(name), ax=axes, **style)
        x, y = np.transpose(plane.hulls[name])
        axes.fill(x, y, fill=False, edgecolor=look.color, linestyle=look.linestyle, linewidth=1.2)
    axes.add_patch(Polygon(plane.hulls["sources"], color=INK, alpha=0.2, label="sources' hull"))
    marks = (plane.sources, INK, "o", 36, "source"), (plane.targets, RED, "*", 170, "target")
    for domains, color, marker, size, role in marks:
        if domains:
            x, y = np.transpose([*domains.values()])
            axes.scatter(x, y, color=color, marker=marker, s=size, zorder=3, label=role)
    # Names go below and above in turn, so that those of two close domains stay apart.
    by_contrast = sorted((plane.sources | plane.targets).items(), key=lambda item: item[1][1])
    annotate = partial(axes.annotate, textcoords="offset points", ha="center", bbox=BACKING)
    for (name, (x, y)), lift in zip(by_contrast, cycle((8, -15))):
        annotate(short(name), (x, y), xytext=(0, lift), fontsize=9)
    axes.margins(0.12)
    axes.set(xlabel="Brightness: mean of the channels", ylabel="Contrast: their deviation")
    axes.set_title("Styles and hulls (one draw)")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3)
