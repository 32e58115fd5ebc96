"""What a network's features keep of class and domain, measured on images it never trained on.

Every sample holds as many images of a class from one domain as from another, so that class
shares cannot give a domain away. That takes the target's labels: whatever includes it is oracle.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import TSNE
from sklearn.metrics import silhouette_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from edm_train.features.errors import UnavailableError
from edm_train.features.subject import Subject
from edm_train.randomness import stream

PROBED_IMAGES, EMBEDDED_IMAGES, EMBEDDED_CLASSES = 1_200, 560, 10
FOLDS = 4
"""Also the fewest images of a class that each domain must have."""
NEIGHBOURS = 10
GRID = 999


@dataclass(frozen=True)
class Probes:
    images: int
    """From each domain."""
    source_identity: float
    """A linear probe's accuracy at naming the source. Chance is 1/N."""
    domain_identity_oracle: float
    """The same with the target as one more domain."""
    class_tightness_oracle: float
    domain_mixing_oracle: float


@dataclass(frozen=True)
class Embedding:
    """t-SNE coordinates on a grid of 0 to 999. Labels and domains index the two lists of names."""

    classes: list[str]
    domains: list[str]
    x: list[int]
    y: list[int]
    label: list[int]
    domain: list[int]


def probe(subject: Subject) -> Probes:
    rows = balanced_sample(subject, PROBED_IMAGES)
    features = subject.column("features", rows)
    labels, domains = subject.label[rows], subject.domain[rows]
    source = subject.role[rows] == "source"
    return Probes(
        images=len(rows) // len(set(domains)),
        source_identity=domain_identity(features[source], labels[source], domains[source]),
        domain_identity_oracle=domain_identity(features, labels, domains),
        class_tightness_oracle=float(silhouette_score(features, labels)),
        domain_mixing_oracle=domain_mixing(features, labels, domains),
    )


def embed(subject: Subject) -> Embedding:
    rows = balanced_sample(subject, EMBEDDED_IMAGES, EMBEDDED_CLASSES)
    tsne = TSNE(perplexity=min(30, (len(rows) - 1) / 3), random_state=0)
    points = tsne.fit_transform(subject.column("features", rows))
    points -= points.min(axis=0)
    x, y = np.rint(points * (GRID / points.max())).astype(int).T.tolist()
    labels, label = np.unique(subject.label[rows], return_inverse=True)
    domains = [*subject.sources, *subject.targets]
    domain = [domains.index(name) for name in subject.domain[rows]]
    return Embedding([subject.classes[i] for i in labels], domains, x, y, label.tolist(), domain)


def domain_identity(features: np.ndarray, labels: np.ndarray, domains: Sequence[str]) -> float:
    """The cross-validated accuracy of a logistic regression from features to domain."""
    cells = [f"{label} {domain}" for label, domain in zip(labels, domains, strict=True)]
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(features, cells)
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1_000))
    return float(np.mean(cross_val_predict(model, features, domains, cv=folds) == domains))


def domain_mixing(features: np.ndarray, labels: np.ndarray, domains: np.ndarray) -> float:
    """The share of an image's nearest classmates that are from another domain, over the share
    of all its classmates that are. 1 is fully mixed, and 0 is fully apart."""
    ratios = []
    for label in np.unique(labels):
        points, own = features[labels == label], domains[labels == label]
        distances = cdist(points, points)
        np.fill_diagonal(distances, np.inf)
        foreign = np.take_along_axis(own != own[:, None], distances.argsort(axis=1), axis=1)[:, :-1]
        # With more neighbours than its own domain offers, no image could score 0.
        count = min(NEIGHBOURS, (~foreign).sum(axis=1).min())
        ratios.append(foreign[:, :count].mean(axis=1) / foreign.mean(axis=1))
    return float(np.concatenate(ratios).mean())


def balanced_sample(subject: Subject, images: int, classes: int | None = None) -> np.ndarray:
    """About `images` held-out rows, the same for every run on this data and target."""
    held_out = [subject.held_out(domain) for domain in (*subject.sources, *subject.targets)]
    by_class = [
        [rows[subject.label[rows] == label] for rows in held_out]
        for label in range(len(subject.classes))
    ]
    shared = [cells for cells in by_class if min(map(len, cells)) >= FOLDS][:classes]
    if len(shared) < 2 or len(subject.sources) < 2:
        raise UnavailableError(
            f"It takes two sources, and two classes with {FOLDS} held-out, labelled images in "
            "every domain."
        )
    most, rng = max(images // (len(shared) * len(held_out)), FOLDS), stream(0, "probes")
    return np.concatenate(
        [rng.permutation(rows)[: min(most, *map(len, cells))] for cells in shared for rows in cells]
    )
