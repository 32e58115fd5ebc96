"""The distances as a heat map."""

from typing import cast

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edm_theory.distances.estimate import Distances
from edm_theory.maths.curves import SPACES
from edm_theory.maths.verdict import decimals
from edm_theory.theme import (
    PANEL,
    caption,
    panels,
    short,
    theme,
)

MOST_ANNOTATED = 8
NAME_HEIGHT = 0.2
"""Inches."""


def plot_distances(result: Distances, axes: Axes) -> None:
    matrix = np.array(result.distance) + np.diag(list(result.floor.values()))
    names = [short(name, 18) + " (target)" * (name in result.targets) for name in result.domains]
    # The figure grows with the domains, so that their names never overlap.
    if (side := NAME_HEIGHT * len(names) + 2) > PANEL[0]:
        cast(Figure, axes.figure).set_size_inches(side + 1, side)
    numbered = len(names) <= MOST_ANNOTATED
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


@theme()
def distances_figure(result: Distances) -> Figure:
    figure, (axes,) = panels()
    plot_distances(result, axes)
    caption(
        figure,
        [f"By {result.metric}.", *(f"Set aside: {short(name)}." for name in result.set_aside)],
    )
    return figure
