"""Which images to embed, and where t-SNE puts them."""

from dataclasses import dataclass

import numpy as np
from sklearn.manifold import TSNE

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
