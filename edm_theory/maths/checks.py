"""Refusing samples on which no distance means anything."""

import numpy as np

from edm_train.base.errors import UnavailableError


def check_varies(name: str, *samples: np.ndarray) -> None:
    """Refuse samples whose vectors, along the last axis, are all one and the same."""
    first = samples[0].reshape(-1, samples[0].shape[-1])[0]
    if all((sample == first).all() for sample in samples):
        raise UnavailableError(
            f"Every image has the same {name}, so no distance between domains means anything. "
            "Check that the images differ, and that the model has not collapsed."
        )
