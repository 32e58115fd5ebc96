"""The distance between every two domains, and from each domain to itself: its floor."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from edm_theory.common.options import keywords
from edm_theory.distances.options import DistancesOptions
from edm_theory.distances.show import Distances, explain_too_few_domains
from edm_theory.distances.survey import Survey
from edm_train.base.errors import UnavailableError, warn
from edm_train.base.words import some
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject

if TYPE_CHECKING:
    from edm_train.run.model import Model


@keywords(DistancesOptions)
def distances(
    subject: Model | Subject, *, target: str | Path | None = None, options: DistancesOptions
) -> Distances:
    """The matrix of distances between domains, with each domain's floor.

    Without `estimator` it is by exact W1, and in feature space `energy` holds a second matrix.

    Args:
        subject: A model, or a table of features.
        target: One of the run's targets, or a new folder of images.
    """
    subject = as_subject(subject, target)
    survey = Survey(subject, options)
    rows, set_aside = survey.choose_domains()
    if len(rows) < 2:
        raise UnavailableError(explain_too_few_domains(subject.name, set_aside))
    numbers = survey.measure(rows, set_aside)
    without_floor = [name for name, floor in numbers.floor.items() if not floor]
    if without_floor and numbers.estimator != "energy":
        warn(f"Nothing varies within {some(without_floor)}, so distances in floors mean little.")
    return Distances.of(numbers)
