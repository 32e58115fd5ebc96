"""The distances as a heat map or, among many domains, as a ranking."""

from typing import cast

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edm_theory.distances.estimate import Distances
from edm_theory.distances.summary import MOST_LISTED, MOST_PAIRED, remoteness
from edm_theory.maths.curves import SPACES
from edm_theory.maths.verdict import decimals
from edm_theory.theme import BLUE, INK, ORANGE, PANEL, caption, panels, short, theme
from edm_train.data.spelling import some

MOST_MAPPED = 40
NAME_HEIGHT = 0.2
"""Inches."""


def labelled(result: Distances, name: str) -> str:
    return short(name, 18) + " (target)" * (name in result.targets)


def plot_distances(result: Distances, axes: Axes) -> None:
    matrix = np.array(result.distance) + np.diag(list(result.floor.values()))
    names = [labelled(result, name) for name in result.domains]
    # The figure grows with the domains, so that their names never overlap.
    if (side := NAME_HEIGHT * len(names) + 2) > PANEL[0]:
        cast(Figure, axes.figure).set_size_inches(side + 1, side)
    numbered = len(names) <= MOST_PAIRED
    places = max(decimals(matrix.max()) - 1, 0)
    cells = {"annot": numbered, "fmt": f".{places}f", "cbar": not numbered, "vmin": 0}
    sns.heatmap(matrix, xticklabels=False, yticklabels=False, cmap="Blues", ax=axes, **cells)
    centres = np.arange(len(names)) + 0.5
    axes.set_xticks(
        centres,
        names,
        rotation=30 if numbered else 90,
        ha="right",
        va="top" if numbered else "center",
        rotation_mode="anchor",
    )
    axes.set_yticks(centres, names)
    axes.set_title(f"{SPACES[result.space].capitalize()} ({result.kind})")
    axes.set_xlabel("The diagonal is each domain's floor")


def plot_remoteness(result: Distances, axes: Axes) -> None:
    ranked = remoteness(result)
    shown = ranked[:MOST_LISTED]
    places = range(len(shown))
    colors = [ORANGE if each.domain in result.targets else BLUE for each in shown]
    axes.scatter([each.mean for each in shown], places, color=colors, zorder=3)
    median = float(np.median([each.mean for each in ranked]))
    axes.axvline(median, color=INK, linewidth=1, linestyle="--")
    axes.set_yticks(places, [labelled(result, each.domain) for each in shown], fontsize=9)
    axes.invert_yaxis()
    axes.locator_params("x", nbins=4)
    axes.set_title(SPACES[result.space].capitalize())
    axes.set_xlabel(f"Mean distance to the sources\nDashed: the median of {len(ranked):,}")


@theme()
def distances_figure(result: Distances) -> Figure:
    plot = plot_distances if len(result.domains) <= MOST_MAPPED else plot_remoteness
    # A heat map of many domains needs the whole figure.
    beside = [result.energy] if result.energy and len(result.domains) <= MOST_PAIRED else []
    figure, row = panels(1 + len(beside))
    for matrix, axes in zip([result, *beside], row, strict=True):
        plot(matrix, axes)
    if beside:
        row[0].set_title(f"W1 ({result.kind})")
        row[1].set_title(f"Energy distance ({beside[0].kind})")
    set_aside = some([*map(short, result.set_aside)], 3)
    caption(
        figure,
        [
            f"By {result.metric}{', and by energy distance' * bool(beside)}."
            + f" Set aside: {set_aside}." * bool(set_aside)
        ],
    )
    return figure
