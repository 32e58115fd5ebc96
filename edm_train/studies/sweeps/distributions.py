"""The distributions of a random search, as a sweep file writes them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from edm_train.base.errors import InputError, unknown
from edm_train.base.randomness import stream

KINDS = ("uniform", "loguniform", "int_uniform", "int_loguniform", "choice")
DIGITS = 4
"""Few enough to read, and to keep a run's name from depending on a machine's last bit."""


@dataclass(frozen=True)
class Distribution:
    kind: str
    values: list[Any]
    """The two ends, or the choices."""
    default: Any = None
    """If there is one, it is the first draw."""

    def draw(self, name: str, trial: int, number: int) -> Any:
        """A draw depends only on these arguments.

        So every method tries the same values, and more draws leave the earlier ones as they were.
        """
        if number == 0 and self.default is not None:
            return self.default
        quantile = _uniform(name, trial, number)
        if self.kind == "choice":
            return self.values[int(quantile * len(self.values))]
        low, high = self.values
        is_whole = self.kind.startswith("int_")
        if is_whole:
            high += 1  # Rounding down can then reach the upper end.
        is_logarithmic = "log" in self.kind
        value = low * (high / low) ** quantile if is_logarithmic else low + (high - low) * quantile
        if is_whole:
            return math.floor(value)
        rounded = float(f"{value:.{DIGITS}g}")
        return min(max(rounded, low), high)


def _uniform(name: str, trial: int, number: int) -> float:
    """A number in [0, 1), from the top 53 of 64 random bits: as many as a float holds.

    Runs are named by their values, and NumPy promises only of raw bits that they never change.
    """
    bits = stream(trial, "search", name, number).bit_generator.random_raw()
    return (bits >> 11) / 2**53


def read_distribution(name: str, table: Mapping[str, Any]) -> Distribution:
    """From a table such as {loguniform = [1e-5, 1e-3], default = 5e-5}."""
    given = {key.replace("-", "_"): value for key, value in table.items()}
    default = given.pop("default", None)
    for kind in given.keys() - KINDS:
        raise unknown(f"distribution for {name}", kind, KINDS)
    if len(given) != 1:
        raise InputError(f"Give {name} one distribution, as in {{loguniform = [1e-5, 1e-3]}}.")
    kind, values = given.popitem()
    is_whole = kind.startswith("int_")
    if kind == "choice":
        if not (isinstance(values, list) and values):
            raise InputError(f"In {name}, choice takes a list of one value or more.")
    elif not _is_range(values, (int,) if is_whole else (int, float)):
        numbers = "whole numbers" if is_whole else "numbers"
        raise InputError(f"In {name}, {kind} takes two {numbers}, the lower first, not {values}.")
    elif "log" in kind and values[0] <= 0:
        raise InputError(
            f"In {name}, {kind} takes positive values themselves, not their exponents."
        )
    return Distribution(kind, values, default)


def _is_range(values: Any, types: tuple[type, ...]) -> bool:
    if not (isinstance(values, list) and len(values) == 2):
        return False
    are_numbers = all(type(end) in types and math.isfinite(end) for end in values)
    return are_numbers and values[0] < values[1]
