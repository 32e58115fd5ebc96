"""Which domains the matrix holds. All are sampled to one size, which the smallest would set."""

from collections.abc import Collection, Mapping

import numpy as np

from edm_theory.maths.curves import Space
from edm_theory.maths.distances import FEWEST_ROWS
from edm_theory.radius.draws import labelled_rows
from edm_train.features.errors import UnavailableError
from edm_train.features.subject import Subject

SMALL_SHARE = 1 / 4
ENOUGH_ROWS = {"features": 80, "heads": 80, "style": 16}
"""A domain this large always stays. Style space uses domains whole, so it needs fewer."""


def choose_domains(
    subject: Subject, space: Space, class_conditional: bool
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The rows of each domain to compare, and why each of the others is set aside."""
    rows, set_aside = {}, {}
    for name in subject.sources + subject.targets:
        try:
            rows[name] = usable_rows(subject, name, space, class_conditional)
        except UnavailableError as error:
            set_aside[name] = str(error)
    sizes = {name: len(own) for name, own in rows.items()}
    usual = usual_size(sizes, subject.sources)
    for name, size in sizes.items():
        if size < max(FEWEST_ROWS, min(ENOUGH_ROWS[space], SMALL_SHARE * usual)):
            need = f"a distance needs {FEWEST_ROWS}"
            where = need if size < FEWEST_ROWS else f"others have {usual:,} or more"
            set_aside[name] = f"Domain '{name}' has too few rows: {size}, where {where}."
            del rows[name]
    if len(rows) < 2:
        reasons = [*set_aside.values()][:3] or [f"{subject.name} has one domain."]
        raise UnavailableError(" ".join([*reasons, "A distance needs two domains."]))
    return rows, set_aside


def usual_size(sizes: Mapping[str, int], sources: Collection[str]) -> int:
    """A size that at least two domains reach, one of them a source."""
    second = max(sorted(sizes.values())[:-1], default=0)
    return min(second, max((sizes[name] for name in sources if name in sizes), default=second))


def usable_rows(
    subject: Subject, domain: str, space: Space, class_conditional: bool = False
) -> np.ndarray:
    """Training changes an image's features, but not its style."""
    if space == "heads":
        return labelled_rows(subject, domain)
    rows = subject.rows(domain) if space == "style" else subject.held_out(domain)
    if class_conditional and (subject.label[rows] < 0).all():
        raise UnavailableError(
            f"Domain '{domain}' has no labels, which --class-conditional needs. Put its images in "
            "class folders, or add the array 'label' to a features file."
        )
    return rows
