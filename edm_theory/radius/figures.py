"""The radius against N, and the style plane that explains it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from itertools import cycle, product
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
    PALETTE,
    PANEL,
    RED,
    caption,
    count_axis,
    looks,
    short,
    theme,
)
from edm_theory.radius.draws import named_curves
from edm_theory.radius.options import Curves
from edm_theory.radius.results import CONTROL, REAL, Blend, Curve, PlanePoints, RadiusNumbers
from edm_theory.radius.runs import RunGroup
from edm_theory.radius.style import STYLE_CURVES
from edm_theory.radius.wording import INTERVALS_OF_RUNS, SPACES, group_name, title, variation_name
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
MOST_BLENDED = 5
"""More sources than this share one bar in a blend."""
LONG_DASHES = 0, (6, 3)


class Strip(NamedTuple):
    """A row of sample images."""

    name: str
    pictures: list[Image.Image]


def sample_strips(
    subject: Subject, target: str | None, curves: Curves | None = None, **drawn_with: float | None
) -> list[Strip]:
    """A few source images, the same under each curve, and the target's. A file gives none.

    `drawn_with` are fields of a `Design`.
    """
    images = subject.origin.pictures
    if images is None:
        return []
    design = subject.origin.design.updated(target=target, **drawn_with)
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
    parts: Sequence[RadiusNumbers], strips: Sequence[Strip], headline: str, why: str
) -> Figure:
    """A panel of r against N for each part, and below them the panels that explain it."""
    explanations: list[Callable[[Axes], None]] = []
    if plane := parts[-1].plane:
        explanations.append(partial(plot_style_plane, plane))
    if parts[0].blends and parts[0].ranking and parts[0].radius != "mean":
        explanations.append(partial(plot_blends, parts[0].blends, parts[0].n[-1]))
    if strips:
        explanations.append(partial(plot_samples, strips))
    elif parts[-1].variations:
        explanations.append(partial(plot_variations, parts[-1]))
    curves: list[Callable[[Axes], None]] = [partial(plot_radius, part) for part in parts]
    fit_in_a_row = len(curves) + len(explanations) <= 3
    rows = [curves + explanations] if fit_in_a_row else [curves, explanations]

    columns = max(map(len, rows))
    figure = Figure(figsize=(max(PANEL[0] * columns, 6.5), (PANEL[1] + 0.6) * len(rows)))
    grid = figure.add_gridspec(len(rows), columns)
    for row, plots in enumerate(rows):
        for column, plot in enumerate(plots):
            plot(figure.add_subplot(grid[row, column]))
    note = f"r is {MEANINGS[parts[0].radius]}. Bands: 95% intervals."
    if parts[0].against_control:
        note += f" In {SPACES[parts[0].space]} they are for the change in r."
    add_words(figure, headline, *filter(None, [why, note]))
    return figure


@theme()
def comparison_figure(groups: Sequence[RunGroup], runs: Sequence[RadiusNumbers]) -> Figure:
    """A panel for each group. Thin lines are the single runs of one that is pooled."""
    columns = min(len(groups), 3)
    rows = -(-len(groups) // columns)
    figure = Figure(figsize=(max(PANEL[0] * columns, 6.5), (PANEL[1] + 0.6) * rows))
    first = runs[0]
    for place, group in enumerate(groups, 1):
        axes = figure.add_subplot(rows, columns, place)
        # Every curve starts with the control's band, which would only hide theirs.
        curves = {name: curve for name, curve in group.curves.items() if name != CONTROL}
        plot_curves(axes, group.n, curves)
        if len(group.runs) > 1:
            for (name, look), run in product(looks(curves).items(), group.runs):
                axes.plot(group.n, runs[run].curves[name].r, color=look.color, lw=0.6, alpha=0.6)
        n_axis(axes, group.n, first)
        unit = "energy distance" if first.estimator == "energy" else UNITS[first.space]
        to_target = f" to {short(group.target, 18)}" if group.target else ""
        axes.set(title=short(group_name(group), 40), ylabel=f"r{to_target} ({unit})")
        axes.set_ylim(bottom=min(0, *(min(curve.r) for curve in group.curves.values())))
        legend_below(axes)
    note = f"r is {MEANINGS[first.radius]} ({first.kind}). {INTERVALS_OF_RUNS}"
    if len(groups) < len(runs):
        note += " Thin lines are single seeds."
    caption(figure, [note])
    return figure


def plot_blends(blends: Mapping[str, Blend], n: int, axes: Axes) -> None:
    """A stacked bar for each curve."""
    names = ["sources\nalone" if name == CONTROL else short(title(name), 14) for name in blends]
    sources = list(next(iter(blends.values())).sources)
    weights = np.array([[*blend.sources.values(), blend.synthetic] for blend in blends.values()])
    if len(sources) > MOST_BLENDED:
        sources = [f"{len(sources)} sources"]
        weights = np.column_stack([weights[:, :-1].sum(axis=1), weights[:, -1]])
    colors = [*(str(shade) for shade in np.linspace(0.35, 0.85, len(sources))), PALETTE[-1]]
    lefts = weights.cumsum(axis=1) - weights
    for part, color, widths, left in zip(
        [*sources, "synthetic"], colors, weights.T, lefts.T, strict=True
    ):
        axes.barh(names, widths, 0.6, left, color=color, edgecolor="white", label=short(part, 14))
    axes.set(title=f"The nearest blend in features, N = {n}", xlabel="Weight", xlim=(0, 1))
    axes.invert_yaxis()
    axes.grid(visible=False)
    legend_below(axes)


def plot_variations(style: RadiusNumbers, axes: Axes) -> None:
    """A bar for each change to EDM."""
    names = [short(variation_name(variation), 20) for variation in style.variations]
    r = [variation.r for variation in style.variations]
    margins = [variation.change.high - variation.change.mean for variation in style.variations]
    rows = range(len(names))
    axes.barh(rows, r, 0.6, xerr=margins, color=BLUE)
    axes.axvline(style.variations[0].unchanged, color=INK, linewidth=1, label="nothing changed")
    axes.set_yticks(rows, names)
    axes.set(title="EDM with one change", xlabel=f"r ({UNITS['style']}) at N = {style.n[-1]}")
    axes.locator_params(axis="x", nbins=5)
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)
    legend_below(axes)


def plot_samples(strips: Sequence[Strip], axes: Axes) -> None:
    for row, strip in enumerate(strips):
        plot_strip(strip, row, axes)
    axes.set_yticks(range(len(strips)), [short(strip.name, 18) for strip in strips])
    axes.set(xlim=(0, RANKED_IMAGES), ylim=(len(strips) - 0.5, -0.5), xticks=[], frame_on=False)
    axes.set(title="Sample images", anchor="N")
    axes.grid(visible=False)


def plot_strip(strip: Strip, row: int, axes: Axes) -> None:
    for column, picture in enumerate(strip.pictures[:RANKED_IMAGES]):
        left = column + 0.04
        bottom = row + 0.46
        axes.imshow(picture, extent=(left, column + 0.96, bottom, row - 0.46))
        axes.add_patch(Rectangle((left, bottom), 0.92, -0.92, fill=False, ec=GREY, lw=0.4))


def legend_below(axes: Axes) -> None:
    """Outside the axes, where no line can cross it."""
    axes.legend(
        loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3, columnspacing=0.8, handlelength=1.6
    )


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


def add_words(figure: Figure, headline: str, *notes: str) -> None:
    if headline:
        figure.suptitle(headline, x=0.01, ha="left", fontweight="bold", fontsize=13, wrap=True)
    caption(figure, notes)


def plot_strips(strips: Sequence[Strip], axes: Axes, rows: int) -> None:
    """The axes share their rows with the ranking's bars, which start at 0. The target's is −1."""
    sources, *curves, target = strips
    for row, strip in enumerate([target, *curves, sources], -1):
        plot_strip(strip, row, axes)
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
        layer = 1.9 if name == CONTROL else 2  # A flat curve stays in sight.
        axes.plot(n, curve.r, label=title(name), zorder=layer, **asdict(look))
        axes.fill_between(n, curve.low, curve.high, color=look.color, alpha=0.16, linewidth=0)


def with_paired_bands(result: RadiusNumbers) -> dict[str, Curve]:
    """The error in the sources' r is common to all curves, and would hide how they differ."""
    if not result.against_control:
        return result.curves
    control = result.curves[CONTROL]
    curves = {}
    for name, tested in result.against_control.items():
        low = np.add(control.r, tested.difference.low).tolist()
        high = np.add(control.r, tested.difference.high).tolist()
        curves[name] = replace(result.curves[name], low=low, high=high)
    return curves | {CONTROL: replace(control, low=control.r, high=control.r)}


def n_axis(axes: Axes, n: list[int], result: RadiusNumbers) -> None:
    if REAL in result.curves:
        count_axis(axes, n, "N: real sources")
    elif result.radius == "sampling":
        count_axis(axes, n, "N: styles drawn")
    else:  # Spaced by the synthetic domains, which hundreds of sources would crowd together.
        count_axis(axes, n, DOMAINS, origin=n[0] - 1)


def plot_radius(result: RadiusNumbers, axes: Axes) -> None:
    plot_curves(axes, result.n, with_paired_bands(result))
    n_axis(axes, result.n, result)
    axes.set_title(f"{SPACES[result.space].capitalize()} ({result.kind})")
    axes.set_ylabel(f"r ({UNITS[result.space]})")
    if result.estimator == "energy":
        axes.set_ylabel("r (energy distance)")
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
        plot_limits(result, axes)
    else:
        plot_rates(result, result.cited_exponent, axes)
    legend_below(axes)


def plot_limits(style: RadiusNumbers, axes: Axes) -> None:
    if "edm" not in style.limits or style.outside_span is None:
        return
    label = "EDM's limit"
    axes.axhline(style.limits["edm"], color=BLUE, linewidth=1, linestyle=":", label=label)
    label = "least, any η"
    axes.axhline(style.outside_span, color=INK, linewidth=1, linestyle=LONG_DASHES, label=label)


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
    plot_style_plane(plane, figure.subplots())
    return figure


def plot_style_plane(plane: PlanePoints, axes: Axes) -> None:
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
    legend_below(axes)
