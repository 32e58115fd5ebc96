"""The distances as a heat map."""

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edm_theory.distances.estimate import Distances
from edm_theory.maths.curves import SPACES
from edm_theory.maths.verdict import decimals
from edm_theory.theme import (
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
