"""Choosing images to label: those that teach most, or a random sample to check the model on."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import softmax

from edm_theory.common.options import keywords
from edm_theory.site.options import DEFAULT_COUNTS, LabelFiles, LabelOptions
from edm_theory.site.sample.estimate import (
    class_names,
    names_of,
    prelabelled_answers,
    score_labels,
)
from edm_theory.site.sample.order import is_reserved, random_order
from edm_theory.site.sheet import check_replaceable, path_of, write_table_and_sheet
from edm_train.base.errors import InputError, warn
from edm_train.base.words import counted
from edm_train.data.labels import BLANK, read_labels
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject

if TYPE_CHECKING:
    from edm_train.run.model import Model

MOST_CLUSTERED = 3000
"""Of a larger site, the first round clusters a random sample, so that k-means stays quick."""
SHORTLIST = 3
"""After the first round, this many doubtful images are considered for each that is picked. Set by
hand."""
K_MEANS_STARTS = 4
"""Set by hand."""


@keywords(LabelOptions, positional=("count",))
def label(
    subject: "Model | Subject",
    *,
    target: str | Path | None = None,
    out: str | Path | None = None,
    options: LabelOptions,
) -> pd.DataFrame:
    """Pick images of the target to label: a table of `path`, and an empty `label`.

    Args:
        subject: A model, or a table of features.
        target: One of the run's targets, or a new folder of images.
        out: Also write the table to this .csv file, with a contact sheet beside it.
    """
    if out is not None:
        check_replaceable(Path(out))
    subject = as_subject(subject, target, on_demand=True)
    rows = _choose(subject, subject.pick_target(target), options)
    if out is not None:
        write_table_and_sheet(subject, rows, Path(out))
    return pd.DataFrame({"path": [path_of(subject, row) for row in rows], "label": ""})


def _choose(subject: Subject, site: str, options: LabelOptions) -> np.ndarray:
    count = options.count or DEFAULT_COUNTS[options.purpose]
    rows = unlabelled(subject, site, options.seed)
    if options.labels and options.purpose == "checking":
        rows = _rest_of_sample(subject, site, options.labels, if_none_answered=rows)
    elif options.labels:
        rows = _still_blank(subject, rows, options.labels)
    if not len(rows):
        raise InputError(f"Every image of {site} is labelled already. Add images to it.")
    if len(rows) < count:
        warn(f"{site} has only {counted(len(rows), 'image')} to label, so all are listed.")
    if options.purpose == "training":
        taught_labels = subject.label[subject.use == "taught"]
        logits = subject.logits_of(rows)
        rows = teaching_order(subject, rows, logits, taught_labels, count, options.seed)
    return rows[:count]


def unlabelled(subject: Subject, site: str, seed: int = 0) -> np.ndarray:
    """The site's rows that the data set does not label, in this model's random order."""
    rows = subject.rows(site)
    blank_rows = rows[prelabelled_answers(subject, rows) == BLANK]
    order = random_order(subject, site, seed)
    return order[np.isin(order, blank_rows)]


def _rest_of_sample(
    subject: Subject, site: str, labels: LabelFiles, if_none_answered: np.ndarray
) -> np.ndarray:
    """The rest of the sample that `labels` begin, whichever model or seed it was drawn for."""
    sample = score_labels(subject, site, labels)
    if sample is None:
        return if_none_answered
    if sample.following is None:
        raise InputError(
            "These labels do not begin a random sample that this model can be checked on. "
            "Drop `labels` to start one."
        )
    return sample.following


def _still_blank(subject: Subject, rows: np.ndarray, labels: LabelFiles) -> np.ndarray:
    given = read_labels(labels, names_of(subject).tolist(), class_names(subject)).answers
    return rows[[given.get(row, BLANK) == BLANK for row in rows.tolist()]]


def teaching_order(
    subject: Subject,
    rows: np.ndarray,
    logits: np.ndarray,
    taught_labels: np.ndarray,
    count: int,
    seed: int = 0,
) -> np.ndarray:
    """`rows`, led by the `count` that teach most, with those reserved for checking last."""
    is_free = ~is_reserved(subject, rows)
    free = rows[is_free]
    has_features = subject.features is not None or subject.origin.passes is not None
    points = subject.features_of(free) if has_features and len(free) else logits[is_free]
    best = most_instructive(points, logits[is_free], taught_labels, count, seed)
    return np.concatenate([free[best], np.delete(free, best), rows[~is_free]])


def most_instructive(
    features: np.ndarray, logits: np.ndarray, taught_labels: np.ndarray, count: int, seed: int = 0
) -> np.ndarray:
    """The images nearest to `count` k-means centres, those of the largest clusters first.

    With no labels yet, the whole site is clustered. Once there are some, only the images in most
    doubt are.
    """
    from sklearn.cluster import KMeans

    if len(features) <= count:
        return np.arange(len(features))
    if len(taught_labels):
        candidates = np.argsort(-_doubt(logits, taught_labels))[: SHORTLIST * count]
    else:
        candidates = np.random.default_rng(seed).permutation(len(features))[:MOST_CLUSTERED]

    cluster_count = min(count, len(candidates))
    k_means = KMeans(cluster_count, n_init=K_MEANS_STARTS, random_state=seed)
    distances = k_means.fit_transform(features[candidates])  # Candidates × centres.
    cluster_sizes = np.bincount(k_means.labels_, minlength=cluster_count)
    picked = []
    for cluster in np.argsort(-cluster_sizes):
        nearest = distances[:, cluster].argmin()
        picked.append(nearest)
        distances[nearest] = np.inf  # So that no other centre picks it too.
    return candidates[picked]


def _doubt(logits: np.ndarray, taught_labels: np.ndarray) -> np.ndarray:
    """Margin sampling, weighted towards images that may be of a class with few labels."""
    probabilities = softmax(logits, axis=1)
    second, first = np.sort(probabilities, axis=1)[:, -2:].T
    margin = first - second
    labels_per_class = np.bincount(taught_labels, minlength=probabilities.shape[1])
    expected_rarity = probabilities @ (1 / (1 + labels_per_class))
    return (1 - margin) * np.sqrt(expected_rarity)
