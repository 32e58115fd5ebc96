"""What the figures share."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.paper.evidence import Evidence, records_of
from analysis.paper.study import Study, studies
from edm_theory.common.theme import GREY, PANEL, caption
from edm_train.studies.results.comparison import MethodComparison
from edm_train.studies.results.means import NOT_RUN

Figures = Iterator[tuple[str, Figure]]
"""Each with the ending of its file's name."""

OTHER_RUNS = "The seeds and hardware below are of all the protocol's runs, whether drawn or not."


def for_each_protocol(
    draw: Callable[[Study], tuple[Figure, Sequence[str]]],
) -> Callable[[Evidence], Figures]:
    """Turn `draw`, which gives a figure and paragraphs on it, into one figure for each protocol.

    Only closed-set protocols are drawn. The caption is the first paragraph, and the
    figure's label holds all the paragraphs and the protocol. An empty figure is left out, but if
    all are empty, that of the protocol with the most runs is kept.
    """

    def figures(evidence: Evidence) -> Figures:
        drawn = [_Drawn(study.comparison, *draw(study)) for study in studies(evidence)]
        shown = [each for each in drawn if any(axes.has_data() for axes in each.figure.axes)]
        if not shown:
            shown = sorted(drawn, key=lambda each: len(each.comparison.runs))[-1:]
        for comparison, figure, paragraphs in shown:
            caption(figure, paragraphs[:1])
            figure.set_label("\n\n".join([*paragraphs, OTHER_RUNS, evidence.protocol(comparison)]))
            name = f"_{records_of(comparison)[0].data}_{evidence.name(comparison)}"
            yield re.sub(r"\W", "_", name), figure

    return figures


class _Drawn(NamedTuple):
    comparison: MethodComparison
    figure: Figure
    paragraphs: Sequence[str]


def grid(rows: int, columns: int, panel: tuple[float, float] = PANEL) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(max(panel[0] * columns, 2 * PANEL[0]), panel[1] * rows))
    return figure, figure.subplots(rows, columns, squeeze=False)


def not_run(axes: Axes, title: str) -> None:
    axes.text(0.5, 0.5, NOT_RUN, color=GREY, ha="center", va="center", transform=axes.transAxes)
    axes.set(title=title, xticks=[], yticks=[])


def shared_legend(figure: Figure, columns: int = 6) -> None:
    """Replace the panels' legends by one above them, with each label that any of them has."""
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
        if legend := axes.get_legend():
            legend.remove()
    if entries:
        figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=columns)
