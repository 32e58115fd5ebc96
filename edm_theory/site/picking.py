"""Choosing images to label: those that teach most, or a random sample to check the model on."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import softmax

from edm_theory.common.options import keywords
from edm_theory.site.certificate.sites import require_fresh_site
from edm_theory.site.options import DEFAULT_COUNTS, LabelFiles, LabelOptions
from edm_theory.site.sample.drawing import attempt_of, draw
from edm_theory.site.sample.estimate import (
    SampleNumbers,
    answerable_classes,
    prelabelled_answers,
    score_labels,
)
from edm_theory.site.sample.order import independent_sets, is_reserved, random_order
from edm_theory.site.sample.show import independence_sentence, plan_sentences
from edm_theory.site.sample.stored import Plan, names_of, stored_certificates
from edm_theory.site.sheet import check_replaceable, path_of, write_table_and_sheet
from edm_train.base.errors import InputError, warn
from edm_train.base.words import counted
from edm_train.data.labels import BLANK, read_labels
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject
from edm_train.run.referral import SiteCertificate, pick_site

if TYPE_CHECKING:
    from edm_train.run.model import Model

MOST_CLUSTERED = 3000
"""Of a larger site, the first round clusters a random sample, so that k-means stays quick."""
SHORTLIST = 3
"""After the first round, this many doubtful images are considered for each that is picked. Set by
hand."""
GRID = 12
"""How many images the browser shows at once. Set by hand."""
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

    A sample for checking is stored with the run. The table's `attrs` hold its `plan`, if an
    accuracy was stated, and `notes` to read before labelling.

    Args:
        subject: A model, or a table of features.
        target: One of the run's targets, or a new folder of images.
        out: Also write the table to this .csv file, with a contact sheet beside it.
    """
    if out is not None:
        check_replaceable(Path(out))
    subject = as_subject(subject, target, on_demand=True)
    name = subject.pick_target(target)
    count = options.count or DEFAULT_COUNTS[options.purpose]
    plan = None
    notes: list[str] = []
    if options.purpose == "training":
        rows = _for_teaching(subject, name, count, options)
    elif options.labels and (begun := score_labels(subject, name, options.labels)):
        rows = _rest_of_sample(begun, options.accuracy)
        plan = begun.plan
    else:
        rows, plan, notes = _new_sample(subject, name, options)
    if not len(rows):
        raise InputError(f"{name} has no more images to label for this. Add images to it.")
    if len(rows) < count and not plan:  # A plan says itself where its test ends.
        warn(f"{name} has only {counted(len(rows), 'image')} to label for this, so all are listed.")
    rows = rows[:count]

    if out is not None:
        write_table_and_sheet(subject, rows, Path(out))
    table = pd.DataFrame({"path": [path_of(subject, row) for row in rows], "label": ""})
    table.attrs = {"notes": notes, "plan": plan}
    return table


def _new_sample(
    subject: Subject, target: str, options: LabelOptions
) -> tuple[np.ndarray, Plan | None, list[str]]:
    """Its rows that need a label, its plan, and what to know before labelling."""
    certificates = stored_certificates(subject)
    if options.site not in (None, target):
        pick_site(certificates, options.site)
    elif not options.site:
        require_fresh_site(subject, target, certificates)
    sample = draw(subject, target, options.seed, options.accuracy, options.site)
    site_rows = subject.rows(target)
    notes = []
    independent = len(np.unique(independent_sets(subject, target)))
    if independent < len(site_rows):
        notes.append(independence_sentence(len(site_rows), independent))
    if sample.plan:
        certificate = certificates.get(sample.site, SiteCertificate(sample.site))
        attempt = attempt_of(certificate, sample.plan.accuracy, sample.id)
        notes += plan_sentences(sample.plan, attempt)
        notes.append(
            "You can certify after any row. That costs nothing, and says whether to go on."
        )
    return _without_prelabelled(subject, target, site_rows[sample.to_label]), sample.plan, notes


def _for_teaching(subject: Subject, target: str, count: int, options: LabelOptions) -> np.ndarray:
    if options.accuracy is not None or options.site is not None:
        raise InputError("`accuracy` and `site` are for checking. Drop them to pick for training.")
    rows = unlabelled(subject, target, options.seed)
    rows = rows[~is_reserved(subject, rows) & ~is_set_aside(subject, rows)]
    if options.labels:
        rows = _still_blank(subject, rows, options.labels)
    if not len(rows):
        return rows
    taught_labels = subject.label[subject.use == "taught"]
    logits = subject.logits_of(rows)
    return teaching_order(subject, rows, logits, taught_labels, count, options.seed)


def is_set_aside(subject: Subject, rows: np.ndarray) -> np.ndarray:
    """Whether an earlier round of teaching answered "cannot tell"."""
    model = subject.origin.model
    if model is None:
        return np.zeros(len(rows), bool)
    return np.isin(subject.require("digest")[rows], list(model.task.set_aside))


def unlabelled(subject: Subject, site: str, seed: int = 0) -> np.ndarray:
    """The site's rows that the data set does not label, in this model's random order."""
    return _without_prelabelled(subject, site, random_order(subject, site, seed))


def _without_prelabelled(subject: Subject, site: str, order: np.ndarray) -> np.ndarray:
    rows = subject.rows(site)
    blank_rows = rows[prelabelled_answers(subject, rows) == BLANK]
    return order[np.isin(order, blank_rows)]


def _rest_of_sample(sample: SampleNumbers, accuracy: float | None) -> np.ndarray:
    """Whichever model or seed it was drawn for."""
    if sample.following is None:
        raise InputError(
            "These labels do not begin a random sample that this model can be checked on. "
            "Drop `labels` to start one."
        )
    if accuracy is not None and (sample.plan is None or sample.plan.accuracy != accuracy):
        raise InputError(
            f"These labels were not drawn for {100 * accuracy:g}%. Drop `accuracy` to go on with "
            "them, or `labels` to start a sample for it."
        )
    return sample.following


def _still_blank(subject: Subject, rows: np.ndarray, labels: LabelFiles) -> np.ndarray:
    given = read_labels(labels, names_of(subject).tolist(), answerable_classes(subject)).answers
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


def grid_of_one_class(
    features: np.ndarray, logits: np.ndarray, taught_labels: np.ndarray, seed: int = 0
) -> tuple[int, np.ndarray]:
    """The class whose grid would hold most doubt, and its most instructive images, surest first."""
    predicted = logits.argmax(axis=1)
    doubt = _doubt(logits, taught_labels)
    label = max(np.unique(predicted), key=lambda c: np.sort(doubt[predicted == c])[-GRID:].sum())
    members = np.flatnonzero(predicted == label)
    best = members[most_instructive(features[members], logits[members], taught_labels, GRID, seed)]
    return int(label), best[doubt[best].argsort()]


def _doubt(logits: np.ndarray, taught_labels: np.ndarray) -> np.ndarray:
    """Margin sampling, weighted towards images that may be of a class with few labels."""
    probabilities = softmax(logits, axis=1)
    second, first = np.sort(probabilities, axis=1)[:, -2:].T
    margin = first - second
    labels_per_class = np.bincount(taught_labels, minlength=probabilities.shape[1])
    expected_rarity = probabilities @ (1 / (1 + labels_per_class))
    return (1 - margin) * np.sqrt(expected_rarity)
