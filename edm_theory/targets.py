"""Which target to look at, where a run holds out too many to name."""

import numpy as np

from edm_train.console import note
from edm_train.features.folds import FEWEST_IMAGES
from edm_train.features.subject import Subject

MOST_NAMED = 6


def has_many_targets(subject: Subject) -> bool:
    return len(subject.targets) > (1 if subject.config.holdout_domains else MOST_NAMED)


def by_remoteness(subject: Subject, column: str = "features") -> list[str]:
    """The targets, led by the one whose mean lies farthest from the sources'. It reads no label."""

    def centre(rows: np.ndarray) -> np.ndarray:
        return subject.column("style" if column == "style" else "features", rows).mean(axis=0)

    held_out = subject.held_out()
    sources = centre(held_out if len(held_out) else np.flatnonzero(subject.role == "source"))

    def rank(name: str) -> tuple[bool, float]:
        rows = subject.rows(name)
        return len(rows) < 2 * FEWEST_IMAGES, -float(np.linalg.norm(centre(rows) - sources))

    return sorted(subject.targets, key=rank)


def chosen_target(subject: Subject, name: str | None, column: str = "features") -> str:
    if name is None and has_many_targets(subject):
        name = by_remoteness(subject, column)[0]
        note(
            f"Of {len(subject.targets):,} targets, this is for {name}, the farthest from the "
            "sources. --target picks another."
        )
    return subject.pick_target(name)
