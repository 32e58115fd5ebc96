"""Which images to embed, and where t-SNE puts them."""

from dataclasses import dataclass

import numpy as np

from edm_theory.report.options import FEWEST_EMBEDDED, TsneOptions
from edm_train.base.errors import UnavailableError
from edm_train.base.randomness import stream
from edm_train.features.subject import Subject

MOST_CLASSES = 10
"""The figure has colours for this many."""
FEWEST_OF_A_CLASS = 4
"""A balanced sample takes a class only if every domain has this many of it. Set by hand."""
PERPLEXITY = 30
"""scikit-learn's default."""
GRID = 999
"""Coordinates are rounded to whole numbers from 0 to this, which keeps a stored result small."""
NO_LABEL = -1


@dataclass(frozen=True)
class Coordinates:
    """One entry of `x`, `y`, `label` and `domain` for each image."""

    classes: list[str]
    domains: list[str]
    """The sources, and then the targets."""
    x: list[int]
    y: list[int]
    label: list[int]
    """An index into `classes`, or −1 for an image without a label."""
    domain: list[int]
    """An index into `domains`."""
    targets: int = 1
    """How many of the domains are targets."""


def embed(subject: Subject, options: TsneOptions) -> Coordinates:
    from sklearn.manifold import TSNE

    try:
        rows = balanced_sample(subject, options.images, MOST_CLASSES)
    except UnavailableError:
        rows = plain_sample(subject, options.images)
    # t-SNE looks at three times as many neighbours as its perplexity, so a small sample lowers it.
    perplexity = min(PERPLEXITY, (len(rows) - 1) / 3)
    embedder = TSNE(perplexity=perplexity, random_state=options.seed)
    points = embedder.fit_transform(subject.require("features")[rows])
    points -= points.min(axis=0)
    on_grid = np.rint(points * (GRID / points.max())).astype(int)

    labels = subject.label[rows].tolist()
    present = sorted(set(labels) - {NO_LABEL})
    domains = [*subject.sources, *subject.targets]
    return Coordinates(
        classes=[subject.classes[label] for label in present],
        domains=domains,
        x=on_grid[:, 0].tolist(),
        y=on_grid[:, 1].tolist(),
        label=[present.index(label) if label >= 0 else NO_LABEL for label in labels],
        domain=[domains.index(name) for name in subject.domain[rows]],
        targets=len(subject.targets),
    )


def balanced_sample(subject: Subject, images: int, classes: int | None = None) -> np.ndarray:
    """About `images` held-out rows, of at most `classes` classes that every domain has.

    Each domain gives as many of a class as the others do. The rows are the same for every run on
    this data and target.
    """
    held_out = _held_out_by_domain(subject)
    shared_classes = []
    for label in range(len(subject.classes)):
        by_domain = [rows[subject.label[rows] == label] for rows in held_out]
        if min(map(len, by_domain)) >= FEWEST_OF_A_CLASS:
            shared_classes.append(by_domain)
    shared_classes = shared_classes[:classes]
    if len(shared_classes) < 2 or len(subject.sources) < 2:
        raise UnavailableError(
            f"It takes two sources, and two classes with {FEWEST_OF_A_CLASS} held-out, labelled "
            "images in every domain."
        )

    wanted = max(images // (len(shared_classes) * len(held_out)), FEWEST_OF_A_CLASS)
    rng = stream(0, "probes")
    samples = []
    for by_domain in shared_classes:
        size = min(wanted, *map(len, by_domain))
        samples += [rng.permutation(rows)[:size] for rows in by_domain]
    return np.concatenate(samples)


def plain_sample(subject: Subject, images: int) -> np.ndarray:
    """Equally many held-out rows from each domain, for when classes cannot be matched."""
    held_out = _held_out_by_domain(subject)
    size = max(images // len(held_out), 2)
    rng = stream(0, "probes")
    usable = [rows[subject.label[rows] < MOST_CLASSES] for rows in held_out]
    sample = np.concatenate([rng.permutation(rows)[:size] for rows in usable])
    if len(sample) < FEWEST_EMBEDDED:
        raise UnavailableError(
            f"t-SNE needs {FEWEST_EMBEDDED} images that were not trained on, not {len(sample)}."
        )
    return sample


def _held_out_by_domain(subject: Subject) -> list[np.ndarray]:
    return [subject.held_out(domain) for domain in (*subject.sources, *subject.targets)]
