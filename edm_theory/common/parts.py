"""Leaving out a part of a result that the input cannot support, and saying why."""

from collections.abc import Callable
from typing import Any, TypeVar

from edm_train.base.errors import UnavailableError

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
