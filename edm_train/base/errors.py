"""Errors and warnings, which the command line shows as a message instead of a traceback.

A message names an argument as Python does, in backticks: `data`, or `weights="none"`. A command
shows those as its flags.
"""

import difflib
import errno
import importlib
import logging
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

_LOGGING_SETTINGS = threading.RLock()


class InputError(ValueError):
    """Something the user can put right. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """Valid input, but the work could not be finished: a diverged loss, say."""


class InputWarning(UserWarning):
    """The result is right, but the user should know something about the input."""


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)


@contextmanager
def quiet() -> Iterator[None]:
    """For converters, which warn of their own internals. We check their results instead."""
    with _LOGGING_SETTINGS, warnings.catch_warnings(action="ignore"):
        before = logging.root.manager.disable
        logging.disable(logging.WARNING)
        try:
            yield
        finally:
            logging.disable(before)


def import_extra(module: str, extra: str) -> ModuleType:
    """A package that only one of our extras installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}. Install it with: pip install 'edm-dg[{extra}]'"
        ) from error


def is_out_of_memory(error: BaseException) -> bool:
    """On a CPU, torch reports it as a plain RuntimeError, known only by its words."""
    words = "out of memory", "can't allocate memory", "not enough memory", "bad_alloc"
    is_system_error = isinstance(error, OSError) and error.errno == errno.ENOMEM
    is_torch_error = isinstance(error, RuntimeError) and (
        type(error).__name__ == "OutOfMemoryError" or any(word in str(error) for word in words)
    )
    return isinstance(error, MemoryError) or is_system_error or is_torch_error


def unknown(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """The error for a name that is not among `valid`, naming the nearest ones that are."""
    by_lower_case = {choice.lower(): choice for choice in valid}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, cutoff=0.6)
    message = f"Unknown {kind} '{name}'."
    if nearest:
        message += f" Did you mean {' or '.join(by_lower_case[key] for key in nearest)}?"
    most_listed = 12 if nearest else 70  # A long list helps only if nothing could be suggested.
    if 0 < len(by_lower_case) <= most_listed:
        message += f" Choose from: {', '.join(by_lower_case.values())}."
    return InputError(message)


class UnavailableError(InputError):
    """The input is sound, but lacks something that this estimate needs."""
