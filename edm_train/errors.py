"""Errors that the command line shows as a message instead of a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user can put right. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """Valid input, but the work could not be finished: a diverged loss, say."""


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
