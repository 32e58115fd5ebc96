"""The radius against N, and the style plane that explains it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from itertools import cycle
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon, Rectangle
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from PIL import Image

from edm_theory.common.theme import (
    BACKING,
    BLUE,
    GREY,
    INK,
    RED,
    caption,
    count_axis,
    looks,
    panels,
    short,
    theme,
)
from edm_theory.radius.estimate import (
    CONTROL,
    REAL,
    SPACES,
    STYLE_CURVES,
    Curve,
    Curves,
    Radius,
    StylePlane,
    named,
    title,
)
from edm_train.base.errors import UnavailableError
from edm_train.base.randomness import stream
from edm_train.features.subject import Subject

MEANINGS = {
    "hull": "the distance from the target to the nearest blend of the N domains",
    "nearest": "the distance from the target to the nearest of the N domains",
    "mean": "the mean distance from the target to the N domains",
    "sampling": "the distance between N drawn styles and a far larger draw",
}
UNITS = {"style": "colour statistics", "features": "W1 on features", "heads": "W1 on heads"}
DOMAINS = "N: real sources + synthetic domains"
STRIP_IMAGES, LARGEST_SIDE = 8, 128
RANKED_IMAGES, ROW_INCHES = 5, 0.56
MOST_NAMED = 8


class Strip(NamedTuple):
    name: str
    pictures: list[Image.Image]


def sample_strips(
    subject: Subject, target: str | None, curves: Curves | None = None, seed: int | None = None
) -> list[Strip]:
    """A few source images, the same under each curve, and the target's. A file gives none."""
    if (images := subject.origin.pictures) is None:
        return []
    design = subject.origin.design.updated(seed=seed, target=target)
    rng = stream(design.seed, "samples")

    def strip(name: str, pixels: np.ndarray) -> Strip:
        pictures = [*map(Image.fromarray, pixels)]
        for picture in pictures:
            picture.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
        return Strip(name, pictures)

    rows = rng.permutation(subject.held_out())[:STRIP_IMAGES]
    strips = [strip("Sources", images.pixels(rows))]
    for name, curve in named(
        subject, curves or [*subject.origin.views.curves, *STYLE_CURVES], ()
    ).items():
        with suppress(UnavailableError):  # It mixes more sources than there are.
            (altered,) = subject.origin.views.tensors(curve, rows, "sample styles", design=design)
            strips.append(strip(title(name), images.as_pixels(altered)))
    if target is not None:
        rows = rng.permutation(subject.rows(target))[:STRIP_IMAGES]
        strips.append(strip(f"Target: {target}", images.pixels(rows)))
    return strips


@theme()
def radius_figure(result: Radius, strips: Sequence[Strip] = ()) -> Figure:
    """Every panel of a result, under its answer."""
    if result.is_ranking and (result.energy or result).estimator == "energy":
        figure, line = ranking_figure(result.energy or result, strips), "Lines: 95% intervals."
    else:
        parts = [part for part in (result.energy, result, result.style) if part]
        figure, row = panels(len(parts))
        figure.set_figwidth(max(figure.get_figwidth(), 6.5))
        for part, axes in zip(parts, row, strict=True):
            plot_radius(part, axes)
        line = f"r is {MEANINGS[result.radius]}. Bands: 95% intervals."
        if result.energy and result.ranking:
            line += " The verdict rests on the energy distance, which unlike W1 has no floor."
    headline = result.verdict.partition("\n")[0]
    figure.suptitle(headline, x=0.01, ha="left", fontweight="bold", fontsize=13, wrap=True)
    caption(figure, [line])
    return figure


def ranking_figure(result: Radius, strips: Sequence[Strip]) -> Figure:
    rows = len(result.ranking) + 1 + bool(strips)
    figure = Figure(figsize=(8.4, ROW_INCHES * rows + 1))
    if not strips:
        plot_ranking(result, figure.subplots())
        return figure
    pictures, bars = figure.subplots(1, 2, sharey=True, width_ratios=(2, 3))
    plot_ranking(result, bars)
    sources, *curves, target = strips
    for row, strip in enumerate([target, *curves, sources], -1):
        for column, picture in enumerate(strip.pictures[:RANKED_IMAGES]):
            box = column + 0.04, column + 0.96, row + 0.46, row - 0.46
            pictures.imshow(picture, extent=box)
            pictures.add_patch(Rectangle(box[::2], 0.92, -0.92, fill=False, ec=GREY, lw=0.4))
    names = [label.get_text() for label in pictures.get_yticklabels()]
    pictures.set_yticks(range(-1, rows - 1), [short(target.name), *names])
    pictures.set(xlim=(0, RANKED_IMAGES), ylim=(rows - 1.5, -1.5), xticks=[], frame_on=False)
    pictures.set(title="Sample images", anchor="E")
    pictures.grid(visible=False)
    return figure


def plot_ranking(result: Radius, axes: Axes) -> None:
    names = [*(each.name for each in result.ranking), CONTROL]
    ends = [*(each.r for each in result.ranking), result.curves[CONTROL].at(0)]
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
        axes.plot(n, curve.r, label=title(name), **asdict(look))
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


@theme()
def style_plane_figure(plane: StylePlane) -> Figure:
    figure = Figure(figsize=(5.5, 4.5))
    axes = figure.subplots()
    for name, look in looks(plane.synthetic).items():
        x, y = np.reshape(plane.synthetic[name], (-1, 2)).T
        axes.scatter(x, y, 14, look.color, marker=look.marker, alpha=0.6, lw=0, label=title(name))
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
    shown = plane.sources | plane.targets
    if len(shown) > MOST_NAMED:
        shown = plane.targets if len(plane.targets) <= MOST_NAMED else {}
    by_contrast = sorted(shown.items(), key=lambda item: item[1][1])
    annotate = partial(axes.annotate, textcoords="offset points", ha="center", bbox=BACKING)
    for (name, (x, y)), lift in zip(by_contrast, cycle((8, -15))):
        annotate(short(name), (x, y), xytext=(0, lift), fontsize=9)
    axes.margins(0.12)
    axes.set(xlabel="Brightness: mean of the channels", ylabel="Contrast: their deviation")
    axes.set_title("Styles and hulls (one draw)")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3)
    return figure
