"""The radius against N, and the style plane that explains it."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon, Rectangle
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from PIL import Image

from edm_theory.estimates.radius import StylePlane, is_ranking
from edm_theory.maths.curves import CONTROL, SPACES, Curve, Radius, title
from edm_theory.maths.real_radius import REAL
from edm_theory.theme import (
    BACKING,
    BLUE,
    GREY,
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

if TYPE_CHECKING:
    from edm_theory.reporting.parts import Strip

MEANINGS = {
    "hull": "the distance from the target to the nearest blend of the N domains",
    "nearest": "the distance from the target to the nearest of the N domains",
    "mean": "the mean distance from the target to the N domains",
    "sampling": "the distance between N drawn styles and a far larger draw",
}
UNITS = {"style": "colour statistics", "features": "W1 on features", "heads": "W1 on heads"}
DOMAINS = "N: real sources + synthetic domains"


STRIP_IMAGES, ROW_INCHES = 5, 0.56
MOST_NAMED = 8


def reading(result: Radius) -> str:
    floor = " W1 between samples has a floor; the energy distance has none." * bool(result.energy)
    return f"r is {MEANINGS[result.radius]}. Bands: 95% intervals.{floor}"


def headline(result: Radius) -> str:
    if result.target is None:
        return "Radius r"
    target = short(result.target)
    if REAL in result.curves:
        first, *_, last = (result.energy or result).curves[REAL].r
        change = f"from {first:.3g} with one to {last:.3g} with {result.n[-1]}"
        return f"Real domains take r {change}"
    if result.recommended:
        share = next(each.share for each in result.ranking if each.name == result.recommended)
        return f"{title(result.recommended)} takes the sources {share:.0%} of the way to {target}"
    if result.ranking and result.ranking[0].share is None:
        return f"The target, {target}, is already among the sources"
    if result.ranking:
        return f"No augmentation here clearly comes much closer to the target, {target}"
    return f"Radius r to the target, {target}"


@theme()
def radius_figure(result: Radius, strips: Sequence["Strip"] = ()) -> Figure:
    """Every panel of a result, under its answer. A ranking is drawn beside its `strips`."""
    if is_ranking(result):
        figure, line = ranking_figure(result.energy or result, strips), "Lines: 95% intervals."
    else:
        plots, line = radius_panels(result), reading(result)
        figure, row = panels(len(plots))
        for plot, axes in zip(plots, row, strict=True):
            plot(axes)
    figure.suptitle(headline(result), x=0.01, ha="left", fontweight="bold", fontsize=13, wrap=True)
    caption(figure, [line])
    return figure


def radius_panels(result: Radius) -> list[Panel]:
    parts = result.energy, result, result.style
    plots: list[Panel] = [partial(plot_radius, part) for part in parts if part]
    if result.against_control and result.estimator == "exact" and not result.energy:
        plots.append(partial(plot_against_control, result))
    return plots


def ranking_figure(result: Radius, strips: Sequence["Strip"]) -> Figure:
    rows = len(result.ranking) + 1 + bool(strips)
    figure = Figure(figsize=(8.4, ROW_INCHES * rows + 1))
    if not strips:
        plot_ranking(result, figure.subplots())
        return figure
    pictures, bars = figure.subplots(1, 2, sharey=True, width_ratios=(2, 3))
    plot_ranking(result, bars)
    sources, *curves, target = strips
    for row, strip in enumerate([target, *curves, sources], -1):
        for column, png in enumerate(strip.pictures[:STRIP_IMAGES]):
            box = column + 0.04, column + 0.96, row + 0.46, row - 0.46
            pictures.imshow(Image.open(io.BytesIO(png)), extent=box)
            pictures.add_patch(Rectangle(box[::2], 0.92, -0.92, fill=False, ec=GREY, lw=0.4))
    names = [label.get_text() for label in pictures.get_yticklabels()]
    pictures.set_yticks(range(-1, rows - 1), [short(target.name), *names])
    pictures.set(xlim=(0, STRIP_IMAGES), ylim=(rows - 1.5, -1.5), xticks=[], frame_on=False)
    pictures.set(title="Sample images", anchor="E")
    pictures.grid(visible=False)
    return figure


def plot_ranking(result: Radius, axes: Axes) -> None:
    names = [*(each.name for each in result.ranking), CONTROL]
    ends = [result.curves[name].at(-1) for name in names]
    colors = [BLUE if name == result.recommended else "#BBBBBB" for name in names[:-1]]
    margins = [end.high - end.mean for end in ends]
    rows = range(len(names))
    bars = axes.barh(rows, [end.mean for end in ends], 0.65, xerr=margins, color=[*colors, GREY])
    changes = (each.share and round(-100 * each.share) for each in result.ranking)
    labels = ["" if change is None else f"{change:+}%" for change in changes]
    axes.bar_label(bars, [*labels, ""], padding=4, fontsize=9)
    axes.set_yticks(rows, [*(short(title(name)) for name in names[:-1]), "Sources alone"])
    axes.set(
        title="Distance to the target (estimate)", xlabel="r (energy distance); lower is closer"
    )
    axes.margins(x=0.15)
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)


def plot_curves(axes: Axes, n: list[int], curves: Mapping[str, Curve]) -> None:
    for name, look in looks(curves).items():
        curve = curves[name]
        sns.lineplot(x=n, y=curve.r, label=title(name), ax=axes, **asdict(look))
        axes.fill_between(n, curve.low, curve.high, color=look.color, alpha=0.16, linewidth=0)


def plot_radius(result: Radius, axes: Axes) -> None:
    plot_curves(axes, result.n, result.curves)
    counted = "N: styles drawn" if result.exponents else DOMAINS
    count_axis(axes, result.n, "N: real sources" if REAL in result.curves else counted)
    axes.set_title(f"{SPACES[result.space].capitalize()} ({result.kind})")
    axes.set_ylabel(f"r ({UNITS[result.space]})")
    if result.estimator == "energy":
        axes.set(title=f"Energy distance ({result.kind})", ylabel="r (energy distance)")
        axes.axhline(0, color=INK, linewidth=1, linestyle=(0, (6, 3)), label="like domains")
        if REAL in result.exponents:
            rate = [result.start / n for n in result.n]
            axes.plot(result.n, rate, ":", color=INK, linewidth=1, label="the paper's 1/N")
    elif result.floor is not None:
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
            area = size if len(domains) <= MOST_NAMED else size / 6
            axes.scatter(x, y, color=color, marker=marker, s=area, zorder=3, label=role)
    # Names go below and above in turn, so that those of two close domains stay apart.
    named = plane.sources | plane.targets
    if len(named) > MOST_NAMED:
        named = plane.targets if len(plane.targets) <= MOST_NAMED else {}
    by_contrast = sorted(named.items(), key=lambda item: item[1][1])
    annotate = partial(axes.annotate, textcoords="offset points", ha="center", bbox=BACKING)
    for (name, (x, y)), lift in zip(by_contrast, cycle((8, -15))):
        annotate(short(name), (x, y), xytext=(0, lift), fontsize=9)
    axes.margins(0.12)
    axes.set(xlabel="Brightness: mean of the channels", ylabel="Contrast: their deviation")
    axes.set_title("Styles and hulls (one draw)")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3)
