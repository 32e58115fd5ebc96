"""The labels that a frozen run's features dispute."""

import numpy as np
from scipy.special import softmax

from edm_train.base.errors import InputError
from edm_train.data.audit import Doubt
from edm_train.data.catalog import UNLABELLED, Catalog
from edm_train.data.images import copies
from edm_train.data.images.store import ImageStore
from edm_train.data.partition import groups_of
from edm_train.networks import head
from edm_train.networks.extraction import Images
from edm_train.run.trained import TrainedRun


def doubted_labels(catalog: Catalog, model: TrainedRun) -> list[Doubt]:
    """The labels that a head fitted to the other images disputes, likeliest to be wrong first.

    Copies and groups share a fold, so that a wrong label cannot vouch for itself.
    """
    if not model.architecture.encoder:
        raise InputError('Finding wrong labels needs a run trained with `preset="frozen"`.')
    store = ImageStore(catalog, model.preprocessing, cache_gb=0)
    store.check_levels()
    rows = np.setdiff1d(np.flatnonzero(catalog.label != UNLABELLED), [*store.unreadable])
    labels = catalog.label[rows]
    groups = groups_of(catalog)[rows]
    copy_sets = copies.copy_sets(store.thumbnails[rows])
    clusters = copies.merge_sets(copy_sets, np.flatnonzero(groups != ""), groups[groups != ""])
    if len(np.unique(clusters)) < 2 or len(catalog.classes) < 2:
        return []

    features = model.extractor.extract(Images.of(store, rows))
    folds = head.group_folds(labels, clusters)
    logits = head.held_out_logits(features, labels, len(catalog.classes), folds)
    probabilities = softmax(logits / head.fit_temperature(logits, labels), axis=1)
    predicted = probabilities.argmax(axis=1)
    confidence = probabilities.max(axis=1)
    # How much likelier the predicted class is than the label: zero where the two agree.
    margins = confidence - probabilities[np.arange(len(rows)), labels]
    disputed = np.argsort(-margins)[: np.count_nonzero(margins)]
    return [
        Doubt(
            catalog.names[rows[at]],
            catalog.classes[labels[at]],
            catalog.classes[predicted[at]],
            float(confidence[at]),
        )
        for at in disputed
    ]
