"""t-SNE's coordinates as a table and as figures."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from edm_theory.report.tsne.coordinates import NO_LABEL, Coordinates
from edm_train.base.display import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# These sizes were set by hand.
COLUMNS = 4
"""The most panels in a row."""
PANEL_INCHES = 4.2
LONGEST_TITLE = 35
"""Characters. A longer title keeps its end, which is where the paths of two runs differ."""

SOURCE_MARKERS = "o^sPXv*"
TARGET_MARKER = "D"
CAUTION = "No image here was trained on. t-SNE keeps neighbours, but not distances or sizes."


@dataclass(frozen=True, repr=False)
class Embedding(Result, Coordinates):
    """t-SNE coordinates on a grid of 0 to 999. A colour shows the class, and a shape the domain."""

    def __str__(self) -> str:
        return f"t-SNE of {len(self.x):,} images from {len(self.domains):,} domains. {CAUTION}"

    def table(self) -> pd.DataFrame:
        label = pd.Categorical.from_codes(self.label, self.classes)
        domain = pd.Categorical.from_codes(self.domain, self.domains)
        return pd.DataFrame({"x": self.x, "y": self.y, "label": label, "domain": domain})

    def plot(self) -> Figure:
        return side_by_side({"": self})

    def looks(self) -> list[dict[str, Any]]:
        """Each domain's marker. Targets are edged diamonds, and many sources share one shape."""
        sources = len(self.domains) - self.targets
        markers = SOURCE_MARKERS[:sources] if sources <= len(SOURCE_MARKERS) else "o" * sources
        of_sources = [{"marker": marker, "mew": 0, "markersize": 4.2} for marker in markers]
        of_a_target = {"marker": TARGET_MARKER, "mec": "#8C8C8C", "mew": 0.7, "markersize": 3.8}
        return of_sources + [of_a_target] * self.targets

    def draw(self, axes: Axes, title: str) -> None:
        from edm_theory.common.theme import CLASS_COLORS

        looks = self.looks()
        groups = self.table().groupby([np.array(self.domain), np.array(self.label)])
        for (domain, label), points in groups:
            color = CLASS_COLORS[label]
            axes.plot(points["x"], points["y"], linestyle="", color=color, **looks[domain])
        axes.set(title=title, xticks=[], yticks=[])
        axes.margins(0.03)
        axes.spines[:].set_visible(True)

    def add_legend(self, figure: Any, columns: int = 11) -> None:
        from matplotlib.lines import Line2D

        from edm_theory.common.theme import CLASS_COLORS, GREY, short

        classes = dict(enumerate(self.classes))
        if NO_LABEL in self.label:
            classes[NO_LABEL] = "unlabelled"
        handles = [
            Line2D([], [], color=CLASS_COLORS[label], linewidth=6, label=short(name, 16))
            for label, name in classes.items()
        ]

        # One entry for each shape, which several domains may share.
        looks = self.looks()
        for marker, look in {look["marker"]: look for look in looks}.items():
            is_target = marker == TARGET_MARKER
            sharing = looks.count(look)
            if sharing > 1:
                name = f"{sharing} {'targets' if is_target else 'sources'}"
            else:
                name = short(self.domains[looks.index(look)], 16)
                name += " (target)" if is_target else ""
            large: dict[str, Any] = look | {"markersize": 7, "c": "white" if is_target else GREY}
            handles.append(Line2D([], [], linestyle="", label=name, **large))
        figure.legend(handles=handles, loc="outside upper center", ncols=columns, columnspacing=1.2)


def side_by_side(embeddings: Mapping[str, Embedding]) -> Figure:
    """One legend if all show the same classes and domains, and otherwise one for each."""
    from matplotlib.figure import Figure

    from edm_theory.common.theme import caption, theme

    columns = min(len(embeddings), COLUMNS)
    rows = math.ceil(len(embeddings) / columns)
    legends = {(*embedding.classes, *embedding.domains) for embedding in embeddings.values()}
    share_a_legend = len(legends) == 1
    row_inches = PANEL_INCHES if share_a_legend else 5
    with theme():
        figure = Figure(figsize=(max(PANEL_INCHES * columns, 6), row_inches * rows + 0.5))
        panels = figure.subfigures(rows, columns, squeeze=False).flat
        for (name, embedding), panel in zip(embeddings.items(), panels, strict=False):
            title = name if len(name) <= LONGEST_TITLE else f"…{name[-LONGEST_TITLE:]}"
            embedding.draw(panel.subplots(), title)
            if not share_a_legend:
                embedding.add_legend(panel, columns=3)
        if share_a_legend:
            first = next(iter(embeddings.values()))
            first.add_legend(figure, columns=max(3 * columns, 4))
        caption(figure, [CAUTION])
    return figure
