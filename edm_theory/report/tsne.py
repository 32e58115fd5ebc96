"""Which images to embed, and where t-SNE puts them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from edm_train.base.display import Result
from edm_train.base.errors import InputError, UnavailableError
from edm_train.base.randomness import stream
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from edm_train.run.model import Model

IMAGES, MOST_CLASSES, FEWEST_OF_A_CLASS = 560, 10, 4
GRID, COLUMNS = 999, 4
SOURCE_MARKERS = "o^sPXv*"
CAUTION = "No image here was trained on. t-SNE keeps neighbours, but not distances or sizes."


@dataclass(frozen=True, repr=False)
class Embedding(Result):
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

    def __str__(self) -> str:
        return f"t-SNE of {len(self.x):,} images from {len(self.domains):,} domains. {CAUTION}"

    def table(self) -> pd.DataFrame:
        label = pd.Categorical.from_codes(self.label, self.classes)
        domain = pd.Categorical.from_codes(self.domain, self.domains)
        return pd.DataFrame({"x": self.x, "y": self.y, "label": label, "domain": domain})

    def plot(self) -> Figure:
        return side_by_side({"": self})

    def looks(self) -> list[dict[str, Any]]:
        """Targets are edged diamonds. Too many sources to tell apart share one shape."""
        sources = len(self.domains) - self.targets
        markers = SOURCE_MARKERS[:sources] if sources <= len(SOURCE_MARKERS) else "o" * sources
        plain = [{"marker": marker, "mew": 0, "markersize": 4.2} for marker in markers]
        edged = {"marker": "D", "mec": "#8C8C8C", "mew": 0.7, "markersize": 3.8}
        return [*plain, *[edged] * self.targets]

    def draw(self, axes: Axes, title: str) -> None:
        from edm_theory.common.theme import CLASS_COLORS

        looks, keys = self.looks(), [np.array(self.domain), np.array(self.label)]
        for (domain, label), own in self.table().groupby(keys):
            axes.plot(own["x"], own["y"], linestyle="", color=CLASS_COLORS[label], **looks[domain])
        axes.set(title=title, xticks=[], yticks=[])
        axes.margins(0.03)
        axes.spines[:].set_visible(True)

    def add_legend(self, figure: Any, columns: int = 11) -> None:
        from matplotlib.lines import Line2D

        from edm_theory.common.theme import CLASS_COLORS, GREY, short

        classes = [*enumerate(self.classes)]
        if -1 in self.label:
            classes.append((-1, "unlabelled"))
        handles = [Line2D([], [], c=CLASS_COLORS[n], lw=6, label=short(c, 16)) for n, c in classes]
        looks = self.looks()
        for look in {look["marker"]: look for look in looks}.values():
            names = [name for name, own in zip(self.domains, looks, strict=True) if own == look]
            is_target = look["marker"] == "D"
            name = short(names[0], 16) + (" (target)" if is_target else "")
            if len(names) > 1:
                name = f"{len(names)} {'targets' if is_target else 'sources'}"
            large: dict[str, Any] = look | {"markersize": 7, "c": "white" if is_target else GREY}
            handles.append(Line2D([], [], linestyle="", label=name, **large))
        figure.legend(handles=handles, loc="outside upper center", ncols=columns, columnspacing=1.2)


def tsne(
    subject: Model | Subject,
    *,
    target: str | Path | None = None,
    images: int = IMAGES,
    seed: int = 0,
) -> Embedding:
    """About `images` images, the same for every run on this data, of at most ten classes."""
    from sklearn.manifold import TSNE

    if images < 10 or seed < 0:
        raise InputError("`images` must be at least 10, and `seed` at least 0.")
    subject = as_subject(subject, target)
    try:
        rows = balanced_sample(subject, images, MOST_CLASSES)
    except UnavailableError:
        rows = plain_sample(subject, images)
    embedder = TSNE(perplexity=min(30, (len(rows) - 1) / 3), random_state=seed)
    points = embedder.fit_transform(subject.require("features")[rows])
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


def side_by_side(embeddings: Mapping[str, Embedding]) -> Figure:
    """One legend if all show the same classes and domains, and otherwise one for each."""
    from matplotlib.figure import Figure

    from edm_theory.common.theme import caption, theme

    columns, first = min(len(embeddings), COLUMNS), next(iter(embeddings.values()))
    rows = -(-len(embeddings) // columns)
    are_alike = len({(*own.classes, *own.domains) for own in embeddings.values()}) == 1
    with theme():
        figure = Figure(figsize=(max(4.2 * columns, 6), (4.2 if are_alike else 5) * rows + 0.5))
        parts = figure.subfigures(rows, columns, squeeze=False).flat
        for (name, embedding), part in zip(embeddings.items(), parts, strict=False):
            embedding.draw(part.subplots(), name if len(name) < 36 else f"…{name[-35:]}")
            if not are_alike:
                embedding.add_legend(part, 3)
        if are_alike:
            first.add_legend(figure, max(3 * columns, 4))
        caption(figure, [CAUTION])
    return figure
