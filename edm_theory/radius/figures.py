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
from edm_theory.radius.draws import named_curves
from edm_theory.radius.options import Curves
from edm_theory.radius.results import CONTROL, REAL, Curve, RadiusNumbers
from edm_theory.radius.style import STYLE_CURVES, PlanePoints
from edm_theory.radius.wording import SPACES, title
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

# Sizes, set by hand to fit the page.
STRIP_IMAGES = 8
RANKED_IMAGES = 5
"""How many of a strip's images stand beside its bar in a ranking."""
THUMBNAIL_PIXELS = 128
ROW_INCHES = 0.56
MOST_NAMED = 8
"""More domains than this get smaller marks in the style plane, and no names."""
LONG_DASHES = 0, (6, 3)


class Strip(NamedTuple):
    """A row of sample images."""

    name: str
    pictures: list[Image.Image]


def sample_strips(
    subject: Subject, target: str | None, curves: Curves | None = None, seed: int | None = None
) -> list[Strip]:
    """A few source images, the same under each curve, and the target's. A file gives none."""
    images = subject.origin.pictures
    if images is None:
        return []
    design = subject.origin.design.updated(seed=seed, target=target)
    rng = stream(design.seed, "samples")

    def strip(name: str, pixels: np.ndarray) -> Strip:
        pictures = [*map(Image.fromarray, pixels)]
        for picture in pictures:
            picture.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
        return Strip(name, pictures)

    rows = rng.permutation(subject.held_out())[:STRIP_IMAGES]
    strips = [strip("Sources", images.pixels(rows))]
    default_curves = [*subject.origin.views.curves, *STYLE_CURVES]
    for name, curve in named_curves(subject, curves, default_curves).items():
        with suppress(UnavailableError):  # Skip a curve that mixes more sources than there are.
            (altered,) = subject.origin.views.tensors(curve, rows, "sample styles", design=design)
            strips.append(strip(title(name), images.as_pixels(altered)))
    if target is not None:
        rows = rng.permutation(subject.rows(target))[:STRIP_IMAGES]
        strips.append(strip(f"Target: {target}", images.pixels(rows)))
    return strips


@theme()
def curves_figure(
    parts: Sequence[RadiusNumbers], headline: str, has_test_beside_w1: bool
) -> Figure:
    """A panel of r against N for each part."""
    figure, row = panels(len(parts))
    figure.set_figwidth(max(figure.get_figwidth(), 6.5))
    for part, axes in zip(parts, row, strict=True):
        plot_radius(part, axes)
    note = f"r is {MEANINGS[parts[0].radius]}. Bands: 95% intervals."
    if has_test_beside_w1:
        note += " The verdict rests on the energy distance, which unlike W1 has no floor."
    add_words(figure, headline, note)
    return figure


@theme()
def ranking_figure(test: RadiusNumbers, headline: str, strips: Sequence[Strip]) -> Figure:
    """A bar for each curve and one for the sources. Strips add a row for the target above them."""
    rows = len(test.ranking) + (2 if strips else 1)
    figure = Figure(figsize=(8.4, ROW_INCHES * rows + 1))
    if strips:
        pictures, bars = figure.subplots(1, 2, sharey=True, width_ratios=(2, 3))
        plot_ranking(test, bars)
        plot_strips(strips, pictures, rows)
    else:
        plot_ranking(test, figure.subplots())
    add_words(figure, headline, "Lines: 95% intervals.")
    return figure


def add_words(figure: Figure, headline: str, note: str) -> None:
    figure.suptitle(headline, x=0.01, ha="left", fontweight="bold", fontsize=13, wrap=True)
    caption(figure, [note])


def plot_strips(strips: Sequence[Strip], axes: Axes, rows: int) -> None:
    """The axes share their rows with the ranking's bars, which start at 0. The target's is −1."""
    sources, *curves, target = strips
    for row, strip in enumerate([target, *curves, sources], -1):
        for column, picture in enumerate(strip.pictures[:RANKED_IMAGES]):
            left = column + 0.04
            bottom = row + 0.46
            axes.imshow(picture, extent=(left, column + 0.96, bottom, row - 0.46))
            axes.add_patch(Rectangle((left, bottom), 0.92, -0.92, fill=False, ec=GREY, lw=0.4))
    bar_names = [label.get_text() for label in axes.get_yticklabels()]
    axes.set_yticks(range(-1, rows - 1), [short(target.name), *bar_names])
    axes.set(xlim=(0, RANKED_IMAGES), ylim=(rows - 1.5, -1.5), xticks=[], frame_on=False)
    axes.set(title="Sample images", anchor="E")
    axes.grid(visible=False)


def plot_ranking(test: RadiusNumbers, axes: Axes) -> None:
    names = [ranked.name for ranked in test.ranking]
    radii = [*(ranked.r for ranked in test.ranking), test.curves[CONTROL].at(0)]
    colors = [BLUE if name == test.recommended else "#BBBBBB" for name in names]
    margins = [r.high - r.mean for r in radii]
    rows = range(len(radii))
    bars = axes.barh(rows, [r.mean for r in radii], 0.65, xerr=margins, color=[*colors, GREY])
    changes = [
        "" if ranked.share is None else f"{round(-100 * ranked.share):+}%"
        for ranked in test.ranking
    ]
    axes.bar_label(bars, [*changes, ""], padding=4, fontsize=9)
    axes.set_yticks(rows, [*(short(title(name)) for name in names), "Sources alone"])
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


def plot_radius(result: RadiusNumbers, axes: Axes) -> None:
    plot_curves(axes, result.n, result.curves)
    counted = "N: styles drawn" if result.radius == "sampling" else DOMAINS
    count_axis(axes, result.n, "N: real sources" if REAL in result.curves else counted)
    axes.set_title(f"{SPACES[result.space].capitalize()} ({result.kind})")
    axes.set_ylabel(f"r ({UNITS[result.space]})")
    if result.estimator == "energy":
        axes.set(title=f"Energy distance ({result.kind})", ylabel="r (energy distance)")
        axes.axhline(0, color=INK, linewidth=1, linestyle=LONG_DASHES, label="like domains")
        if REAL in result.exponents:
            rate = [result.start / n for n in result.n]
            axes.plot(result.n, rate, ":", color=INK, linewidth=1, label="the paper's 1/N")
    elif result.floor is not None:
        label = f"floor ({result.target_images} images)"
        axes.axhline(result.floor, color=INK, linewidth=1, linestyle=LONG_DASHES, label=label)
    elif result.cited_exponent is None:
        top = max(max(curve.high) for curve in result.curves.values())
        axes.set_ylim(0, max(1.06 * top, 1e-3))
    else:
        plot_rates(result, result.cited_exponent, axes)
    axes.legend()


def plot_rates(result: RadiusNumbers, cited_exponent: float, axes: Axes) -> None:
    """The two rates that the paper offers, on logarithmic axes, where each is a straight line."""
    n = np.array(result.n, dtype=float)
    for name, b, dashes in ("paper", 1.0, "--"), ("cited theorem", cited_exponent, ":"):
        label = f"{name}: b = {b:.2g}"
        axes.plot(n, result.start * n**-b, dashes, color=INK, linewidth=1, label=label)
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


@theme()
def style_plane_figure(plane: PlanePoints) -> Figure:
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
    shown = plane.sources | plane.targets
    if len(shown) > MOST_NAMED:
        shown = plane.targets if len(plane.targets) <= MOST_NAMED else {}
    by_contrast = sorted(shown.items(), key=lambda item: item[1][1])
    annotate = partial(axes.annotate, textcoords="offset points", ha="center", bbox=BACKING)
    # Names go above and below in turn, so that those of two close domains stay apart.
    for (name, (x, y)), lift in zip(by_contrast, cycle((8, -15))):
        annotate(short(name), (x, y), xytext=(0, lift), fontsize=9)
    axes.margins(0.12)
    axes.set(xlabel="Brightness: mean of the channels", ylabel="Contrast: their deviation")
    axes.set_title("Styles and hulls (one draw)")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3)
    return figure
