"""Embeddings as scatter plots: colour is the class, and shape the domain."""

from collections.abc import Mapping
from itertools import cycle, islice
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from edm_theory.theme import GREY, INK, PALETTE, caption, short, theme
from edm_theory.tsne.estimate import Embedding

CLASS_COLORS = [*PALETTE, INK, *sns.color_palette("colorblind")[5:9:3], "#332288"]
UNLABELLED = "#DDDDDD"
SOURCE_MARKERS = "o^sPXv*"
COLUMNS = 4
LINE = "No image here was trained on. t-SNE keeps neighbours, but not distances or sizes."


def domain_looks(embedding: Embedding) -> list[dict[str, Any]]:
    """Targets are edged diamonds. Sources share one shape if there are too many to tell apart."""
    sources = len(embedding.domains) - embedding.targets
    markers = islice(cycle(SOURCE_MARKERS if sources <= len(SOURCE_MARKERS) else "o"), sources)
    plain = [{"marker": marker, "markeredgewidth": 0, "markersize": 4.2} for marker in markers]
    edged = {"marker": "D", "markeredgecolor": "#8C8C8C", "markeredgewidth": 0.7, "markersize": 3.8}
    return [*plain, *[edged] * embedding.targets]


def plot_embedding(axes: Axes, title: str, embedding: Embedding) -> None:
    x, y = np.array([embedding.x, embedding.y])
    looks, colors = domain_looks(embedding), [*CLASS_COLORS, UNLABELLED]
    for domain, label in sorted(set(zip(embedding.domain, embedding.label, strict=True))):
        own = np.equal(embedding.domain, domain) & np.equal(embedding.label, label)
        axes.plot(x[own], y[own], linestyle="", color=colors[label], **looks[domain])
    axes.set(title=title, xticks=[], yticks=[])
    axes.margins(0.03)
    axes.spines[:].set_visible(True)


def add_legend(figure: Any, embedding: Embedding, columns: int = 11) -> None:
    classes = [*zip(embedding.classes, CLASS_COLORS, strict=False)]
    classes += [("unlabelled", UNLABELLED)] * (-1 in embedding.label)
    handles = [Line2D([], [], color=color, linewidth=6, label=short(c, 16)) for c, color in classes]
    looks = domain_looks(embedding)
    for look in {look["marker"]: look for look in looks}.values():
        names = [name for name, own in zip(embedding.domains, looks, strict=True) if own == look]
        is_target = look["marker"] == "D"
        name = short(names[0], 16) + " (target)" * is_target
        name = f"{len(names)} {'targets' if is_target else 'sources'}" if names[1:] else name
        large: dict[str, Any] = look | {"markersize": 7, "color": "white" if is_target else GREY}
        handles.append(Line2D([], [], linestyle="", label=name, **large))
    figure.legend(handles=handles, loc="outside upper center", ncols=columns, columnspacing=1.2)


@theme()
def tsne_figure(embeddings: Mapping[str, Embedding]) -> Figure:
    """One legend if all show the same classes and domains, and otherwise one for each."""
    columns, first = min(len(embeddings), COLUMNS), next(iter(embeddings.values()))
    rows = -(-len(embeddings) // columns)
    are_alike = all(
        (e.classes, e.domains) == (first.classes, first.domains) for e in embeddings.values()
    )
    figure = Figure(figsize=(max(4.2 * columns, 6), (4.2 if are_alike else 5) * rows + 0.5))
    parts = figure.subfigures(rows, columns, squeeze=False).flat
    for (name, embedding), part in zip(embeddings.items(), parts, strict=False):
        plot_embedding(part.subplots(), name if len(name) < 36 else f"…{name[-35:]}", embedding)
        if not are_alike:
            add_legend(part, embedding, 3)
    if are_alike:
        add_legend(figure, first, max(3 * columns, 4))
    caption(figure, [LINE])
    return figure
