"""The public function, which computes the coordinates and returns them ready to show."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from edm_theory.common.options import keywords
from edm_theory.report.options import TsneOptions
from edm_theory.report.tsne.coordinates import embed
from edm_theory.report.tsne.show import Embedding
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject

if TYPE_CHECKING:
    from edm_train.run.model import Model


@keywords(TsneOptions)
def tsne(
    subject: Model | Subject, *, target: str | Path | None = None, options: TsneOptions
) -> Embedding:
    """t-SNE of the features of held-out images, which are the same for every run on this data.

    Args:
        subject: A model, or a table of features.
        target: One of the run's targets, or a new folder of images. By default, every target.
    """
    return Embedding(**vars(embed(as_subject(subject, target), options)))
