"""What a network's features keep of class and domain, measured on images it never trained on.

Every sample holds as many images of a class from one domain as from another, so that class
shares cannot give a domain away. Balancing the target takes its labels, so each measure that
includes the target is marked as an oracle.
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

from edm_theory.report.options import IMAGES
from edm_theory.report.tsne.coordinates import FEWEST_OF_A_CLASS, balanced_sample
from edm_theory.report.tsne.estimate import tsne
from edm_theory.report.tsne.show import Embedding
from edm_train.data.image_table import SOURCE_USES
from edm_train.features.subject import Subject

PROBED_IMAGES = 1_200  # Set by hand.
EMBEDDED_IMAGES = IMAGES
FOLDS = FEWEST_OF_A_CLASS  # So every fold has an image of each class in each domain.
NEIGHBOURS = 10  # Set by hand.
INVERSE_PENALTY = 0.1  # The probe's C, in scikit-learn's terms. Set by hand.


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
    labels = subject.label[rows]
    domains = subject.domain[rows]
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
    strata = [f"{label} {domain}" for label, domain in zip(labels, domains, strict=True)]
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(features, strata)
    model = make_pipeline(StandardScaler(), LogisticRegression(C=INVERSE_PENALTY, max_iter=1_000))
    predicted = cross_val_predict(model, features, domains, cv=folds)
    return float(np.mean(predicted == domains))


def domain_mixing(features: np.ndarray, labels: np.ndarray, domains: np.ndarray) -> float:
    """The share of an image's nearest classmates that are from another domain, over the share
    of all its classmates that are. 1 is fully mixed, and 0 is fully apart."""
    ratios = []
    for label in np.unique(labels):
        points = features[labels == label]
        class_domains = domains[labels == label]
        distances = cdist(points, points)
        np.fill_diagonal(distances, np.inf)
        nearest_first = distances.argsort(axis=1)[:, :-1]  # The last is the image itself.
        is_foreign = class_domains[nearest_first] != class_domains[:, None]
        # With more neighbours than its own domain offers, no image could score 0.
        count = min(NEIGHBOURS, (~is_foreign).sum(axis=1).min())
        ratios.append(is_foreign[:, :count].mean(axis=1) / is_foreign.mean(axis=1))
    return float(np.concatenate(ratios).mean())
