"""Random search: settings that a sweep file gives as distributions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from edm_train.errors import InputError, unknown
from edm_train.randomness import stream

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
        """It depends on nothing else, so methods try the same values and a search can grow."""
        if number == 0 and self.default is not None:
            return self.default
        # NumPy promises raw bits never to change, and runs are named by their values.
        share = (stream(trial, "search", name, number).bit_generator.random_raw() >> 11) / 2**53
        if self.kind == "choice":
            return self.values[int(share * len(self.values))]
        is_whole = self.kind.startswith("int_")
        low, high = self.values[0], self.values[1] + is_whole
        value = low * (high / low) ** share if "log" in self.kind else low + (high - low) * share
        return math.floor(value) if is_whole else min(max(float(f"{value:.{DIGITS}g}"), low), high)


def read_distribution(name: str, table: Mapping[str, Any]) -> Distribution:
    """From a table such as {loguniform = [1e-5, 1e-3], default = 5e-5}."""
    given = {key.replace("-", "_"): value for key, value in table.items()}
    default = given.pop("default", None)
    for kind in given.keys() - KINDS:
        raise unknown(f"distribution for {name}", kind, KINDS)
    if len(given) != 1:
        raise InputError(f"Give {name} one distribution, as in {{loguniform = [1e-5, 1e-3]}}.")
    ((kind, values),) = given.items()
    if kind == "choice":
        if not (isinstance(values, list) and values):
            raise InputError(f"In {name}, choice takes a list of one value or more.")
    elif not _is_range(values, (int,) if kind.startswith("int_") else (int, float)):
        numbers = "whole numbers" if kind.startswith("int_") else "numbers"
        raise InputError(f"In {name}, {kind} takes two {numbers}, the lower first, not {values}.")
    elif "log" in kind and values[0] <= 0:
        raise InputError(
            f"In {name}, {kind} takes positive values themselves, not their exponents."
        )
    return Distribution(kind, values, default)


def _is_range(values: Any, types: tuple[type, ...]) -> bool:
    is_pair = isinstance(values, list) and len(values) == 2
    are_numbers = is_pair and all(type(end) in types and math.isfinite(end) for end in values)
    return are_numbers and values[0] < values[1]
