"""Refusing input from which any number would mislead."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from edm_train.errors import InputError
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


def finite_matrix(values: ArrayLike, name: str) -> np.ndarray:
    """`values` as a float64 matrix with at least one row and column, all finite."""
    matrix = np.asarray(values, dtype=np.float64)
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"{name} must be rows × columns and not empty, not {matrix.shape}.")
    check_finite(matrix, name)
    return matrix


def check_finite(array: np.ndarray, name: str) -> None:
    if not np.isfinite(array).all():
        count = np.count_nonzero(~np.isfinite(array))
        raise InputError(
            f"Found NaN or infinity in {name} ({count:,} of {array.size:,} values). "
            "Remove those rows, or check that the model has not diverged."
        )


def check_varies(name: str, *samples: np.ndarray) -> None:
    """Refuse samples whose vectors, along the last axis, are all one and the same."""
    first = samples[0].reshape(-1, samples[0].shape[-1])[0]
    if all((sample == first).all() for sample in samples):
        raise UnavailableError(
            f"Every image has the same {name}, so no distance between domains means anything. "
            "Check that the images differ, and that the model has not collapsed."
        )


def check_fraction(value: float, name: str) -> None:
    if not 0 < value < 1:
        raise InputError(f"`{name}` must lie strictly between 0 and 1, such as 0.05; got {value}.")


def check_repeats(repeats: int) -> None:
    if repeats < 2:
        raise InputError(f"An interval needs at least 2 repeats; got {repeats}. Raise `repeats`.")
