"""What the figures share."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.paper.evidence import Evidence, records
from analysis.paper.study import Study, studies
from edm_theory.common.theme import GREY, PANEL, caption
from edm_train.studies.results.means import NOT_RUN

Figures = Iterator[tuple[str, Figure]]
"""Each with the ending of its file's name."""


def for_each_protocol(
    draw: Callable[[Study], tuple[Figure, Sequence[str]]],
) -> Callable[[Evidence], Figures]:
    """`draw` returns a figure of one closed-set protocol, and paragraphs on it.

    The figure shows their first line or two. Its label holds them all, and the protocol. A protocol
    with nothing to show is left out; if all are so, the largest stands for them.
    """

    def figures(evidence: Evidence) -> Figures:
        drawn = [(study.comparison, *draw(study)) for study in studies(evidence)]
        shown = [own for own in drawn if any(axes.has_data() for axes in own[1].axes)]
        largest = sorted(drawn, key=lambda own: len(own[0].runs))[-1:]
        for comparison, figure, paragraphs in shown or largest:
            caption(figure, re.findall(r"^.{70,}?\.(?=\s|$)", paragraphs[0]) or paragraphs[:1])
            figure.set_label("\n\n".join([*paragraphs, evidence.protocol(comparison)]))
            name = f"_{records(comparison)[0].data}_{evidence.name(comparison)}"
            yield re.sub(r"\W", "_", name), figure

    return figures


def grid(rows: int, columns: int, panel: tuple[float, float] = PANEL) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(max(panel[0] * columns, 2 * PANEL[0]), panel[1] * rows))
    return figure, figure.subplots(rows, columns, squeeze=False)


def not_run(axes: Axes, title: str) -> None:
    axes.text(0.5, 0.5, NOT_RUN, color=GREY, ha="center", va="center", transform=axes.transAxes)
    axes.set(title=title, xticks=[], yticks=[])


def shared_legend(figure: Figure, columns: int = 6) -> None:
    """Above the panels, with each label that any of them has, in place of their own legends."""
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
        if own := axes.get_legend():
            own.remove()
    if entries:
        figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=columns)
