"""What a subject's labelled targets guarantee about one more domain like them."""

from dataclasses import replace

import numpy as np

from edm_theory.maths.new_domain import NewDomain, new_domain_certificate
from edm_train.data.spelling import some
from edm_train.features.errors import UnavailableError
from edm_train.features.extractor import Extractor
from edm_train.features.subject import Subject

WORST = 5


def new_domain(subject: Subject, *, delta: float = 0.05, epsilon: float = 0.1) -> NewDomain:
    """From the targets whose images all have a label that the model knows."""
    if (
        isinstance(subject, Extractor)
        and subject.checkpoint
        and subject.checkpoint.task.target_labels
    ):
        raise UnavailableError("The run trained on labelled target images, so those are not new.")
    rows = {name: subject.rows(name) for name in subject.targets}
    labelled = {name: own for name, own in rows.items() if (subject.label[own] >= 0).all()}
    if len(labelled) < 2:
        raise UnavailableError(
            "It needs many labelled domains that were held out, as by `fit --holdout-domains 30`."
        )
    if others := [name for name in rows if name not in labelled]:
        subject.warn_once(
            f"The guarantee for a new domain leaves out {some(others)}, where some images have no "
            "label, or one that the model lacks."
        )
    errors = {
        name: float(np.mean(subject.column("logits", own).argmax(axis=1) != subject.label[own]))
        for name, own in labelled.items()
    }
    worst = dict(sorted(errors.items(), key=lambda item: -item[1])[:WORST])
    return replace(new_domain_certificate([*errors.values()], delta, epsilon), worst=worst)
