"""Which images to embed, and where t-SNE puts them."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from sklearn.manifold import TSNE

from edm_theory.theme import GREY, INK, PALETTE, caption, short, theme
from edm_train.errors import InputError
from edm_train.features.errors import UnavailableError
from edm_train.features.subject import Subject
from edm_train.randomness import stream

IMAGES, MOST_CLASSES, FEWEST_OF_A_CLASS = 560, 10, 4
GRID = 999


@dataclass(frozen=True)
class Embedding:
    """t-SNE coordinates on a grid of 0 to 999. Labels and domains index the two lists of names.

    An image without a label has −1.
    """

    classes: list[str]
    domains: list[str]
    x: list[int]
    y: list[int]
    label: list[int]
    domain: list[int]
    targets: int = 1
    """How many of the domains, at their end."""


def tsne(subject: Subject, *, images: int = IMAGES, seed: int = 0) -> Embedding:
    """About `images` images, the same for every run on this data, of at most ten classes."""
    if images < 10 or seed < 0:
        raise InputError("--images must be at least 10, and --seed at least 0.")
    try:
        rows = balanced_sample(subject, images, MOST_CLASSES)
    except UnavailableError:
        rows = plain_sample(subject, images)
    model = TSNE(perplexity=min(30, (len(rows) - 1) / 3), random_state=seed)
    points = model.fit_transform(subject.column("features", rows))
    points -= points.min(axis=0)
    x, y = np.rint(points * (GRID / points.max())).astype(int).T.tolist()
    labels = sorted(set(subject.label[rows].tolist()) - {-1})
    label = [labels.index(own) if own >= 0 else -1 for own in subject.label[rows]]
    domains = [*subject.sources, *subject.targets]
    domain = [domains.index(name) for name in subject.domain[rows]]
    classes = [subject.classes[own] for own in labels]
    return Embedding(classes, domains, x, y, label, domain, len(subject.targets))


def plain_sample(subject: Subject, images: int) -> np.ndarray:
    """As many from each domain, where classes cannot be matched."""
    held_out = [subject.held_out(domain) for domain in (*subject.sources, *subject.targets)]
    rng, each = stream(0, "probes"), max(images // len(held_out), 2)
    usable = (rows[subject.label[rows] < MOST_CLASSES] for rows in held_out)
    if len(rows := np.concatenate([rng.permutation(own)[:each] for own in usable])) < 10:
        raise UnavailableError(f"t-SNE needs 10 images that were not trained on, not {len(rows)}.")
    return rows


def balanced_sample(subject: Subject, images: int, classes: int | None = None) -> np.ndarray:
    """About `images` held-out rows, the same for every run on this data and target."""
    held_out = [subject.held_out(domain) for domain in (*subject.sources, *subject.targets)]
    by_class = [
        [rows[subject.label[rows] == label] for rows in held_out]
        for label in range(len(subject.classes))
    ]
    shared = [cells for cells in by_class if min(map(len, cells)) >= FEWEST_OF_A_CLASS][:classes]
    if len(shared) < 2 or len(subject.sources) < 2:
        raise UnavailableError(
            f"It takes two sources, and two classes with {FEWEST_OF_A_CLASS} held-out, labelled "
            "images in every domain."
        )
    most, rng = max(images // (len(shared) * len(held_out)), FEWEST_OF_A_CLASS), stream(0, "probes")
    return np.concatenate(
        [rng.permutation(rows)[: min(most, *map(len, cells))] for cells in shared for rows in cells]
    )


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
