"""Leaving out a part of a result, where any number would mislead."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from edm_train.features.subject import UnavailableError

T = TypeVar("T")


def attempt(
    left_out: dict[str, str], name: str, compute: Callable[..., T], /, *args: Any, **kwargs: Any
) -> T | None:
    """A part of a result, or else None with the reason in `left_out`. Bad input still raises."""
    try:
        return compute(*args, **kwargs)
    except UnavailableError as error:
        left_out[name] = str(error)
        return None


def check_varies(name: str, *samples: np.ndarray) -> None:
    """Refuse samples whose vectors, along the last axis, are all one and the same."""
    first = samples[0].reshape(-1, samples[0].shape[-1])[0]
    if all((sample == first).all() for sample in samples):
        raise UnavailableError(
            f"Every image has the same {name}, so no distance between domains means anything. "
            "Check that the images differ, and that the model has not collapsed."
        )
