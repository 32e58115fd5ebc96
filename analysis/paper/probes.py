"""What a network's features keep of class and domain, measured on images it never trained on.

Every sample holds as many images of a class from one domain as from another, so that class
shares cannot give a domain away. That takes the target's labels: whatever includes it is oracle.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import silhouette_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from edm_theory.report.tsne import FEWEST_OF_A_CLASS, IMAGES, Embedding, balanced_sample, tsne
from edm_train.data.image_table import SOURCE_USES
from edm_train.features.subject import Subject

PROBED_IMAGES, EMBEDDED_IMAGES = 1_200, IMAGES
FOLDS = FEWEST_OF_A_CLASS
NEIGHBOURS = 10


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


def probe(subject: Subject) -> Probes:
    rows = balanced_sample(subject, PROBED_IMAGES)
    features = subject.require("features")[rows]
    labels, domains = subject.label[rows], subject.domain[rows]
    source = subject.has_use(*SOURCE_USES)[rows]
    return Probes(
        images=len(rows) // len(set(domains)),
        source_identity=domain_identity(features[source], labels[source], domains[source]),
        domain_identity_oracle=domain_identity(features, labels, domains),
        class_tightness_oracle=float(silhouette_score(features, labels)),
        domain_mixing_oracle=domain_mixing(features, labels, domains),
    )


def embed(subject: Subject) -> Embedding:
    return tsne(subject, images=EMBEDDED_IMAGES)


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
