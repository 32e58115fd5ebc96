"""`rehearse`: how a model fares on each source when its head is fitted without that source."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from edm_theory.forecast.left_out import left_out_heads
from edm_theory.forecast.show import Rehearsals
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject

if TYPE_CHECKING:
    from edm_train.run.model import Model


def rehearse(subject: Model | Subject, target: str | Path | None = None) -> Rehearsals:
    """Measure L and r in error ≈ source error + L·r, by leaving each source out in turn.

    Args:
        subject: A model, or a table of features.
        target: The target whose r is measured. If there are several and none is named, only L is.
    """
    subject = as_subject(subject, target)
    subject.require("features")
    name = subject.pick_target(target) if target or len(subject.targets) == 1 else None
    return Rehearsals.of(left_out_heads(subject).rehearsals(name))
