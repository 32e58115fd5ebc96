"""Measuring a run that was taught target labels, for `run.teaching.review` to judge its round."""

from dataclasses import replace

import numpy as np

from edm_train.config import Config
from edm_train.data.images.store import ImageStore, hex_digests
from edm_train.data.partition import stacked
from edm_train.data.run_data import RunData
from edm_train.networks.classifier import Network
from edm_train.networks.extraction import Extractor, Images
from edm_train.networks.head_problem import weighting_of
from edm_train.run.logits import outputs
from edm_train.run.model import Model
from edm_train.run.teaching import Round, review
from edm_train.training.solving import problem_of

SAMPLE = 1_000
"""About the most images that a review passes through a network, to keep it quick. Set by hand."""


def review_round(
    config: Config, data: RunData, network: Network, start: Model | None
) -> Round | None:
    """What the run's new target labels gained. None if there are none, or no fair way to tell."""
    classes = data.task.classes
    taught = data.sources.taught
    store = data.store
    earlier_labels = start.task.target_labels if start else {}
    is_new = ~np.isin(hex_digests(store)[taught.rows], list(earlier_labels))
    if not is_new.any():
        return None
    # Cross-validation needs features that were not trained on the new labels.
    if config.frozen and not network.architecture.adapter:
        untaught = network
    elif start:
        untaught = start.network
    else:
        return None

    before = np.full(len(taught), -1)
    changed = None
    if start and set(start.classes) <= set(classes):
        renumbered = np.array([classes.index(name) for name in start.classes])
        before = np.where(is_new, renumbered[_predictions(start.network, store, taught.rows)], -1)
        others, _ = stacked(data.test)
        if len(others):
            others = others[:: len(others) // SAMPLE + 1]
            old = renumbered[_predictions(start.network, store, others)]
            new = _predictions(network, store, others)
            changed = float(np.mean(old != new))

    # A frozen encoder's features are all cached. Otherwise a sample stands for the sources.
    sources = data.sources.train
    stride = 1 if config.frozen else sum(map(len, sources)) // SAMPLE + 1
    parts = [*(part.take(np.arange(0, len(part), stride)) for part in sources), taught]
    features, _ = _outputs(untaught, store, stacked(parts)[0])
    problem = problem_of(parts, features, len(classes), weighting_of(config))
    counts = np.where(problem.is_taught, 1, stride)
    problem = replace(problem, penalty=config.penalty, counts=counts)
    return review(problem, classes, before, changed, data.sources.clusters[taught.rows])


def _outputs(
    network: Network, store: ImageStore, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return outputs(Extractor.of(network.eval()), Images.of(store, rows))


def _predictions(network: Network, store: ImageStore, rows: np.ndarray) -> np.ndarray:
    _, logits = _outputs(network, store, rows)
    return logits.argmax(axis=1)
