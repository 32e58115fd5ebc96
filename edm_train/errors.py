"""Errors that the command line shows as a message instead of a traceback."""

import difflib
import errno
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user can put right. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """Valid input, but the work could not be finished: a diverged loss, say."""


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
    if 0 < len(by_lower_case) <= (12 if nearest else 70):
        message += f" Choose from: {', '.join(by_lower_case.values())}."
    return InputError(message)
