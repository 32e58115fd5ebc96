"""What a difference in a setting means when runs are compared.

Each setting has one of three roles:

- protocol: runs that differ in it go in different tables.
- row: runs that differ in it go in different rows of one table.
- candidate: runs that differ in it compete for one cell, and a selection rule picks the winner.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from edm_train.base.errors import InputError, unknown
from edm_train.run.result import RunResult
from edm_train.studies.settings import AUGMENT_SETTINGS, BASIC_SETTINGS, SettingValues, settings_of

Role = Literal["protocol", "row", "candidate"]

ROWS = ("method", "augment", "average", "ema_decay", "views", *AUGMENT_SETTINGS)
CANDIDATES = ("lr", "weight_decay")
ALWAYS_PROTOCOL = (
    "data",
    "benchmark",
    "setting",
    "source_count",
    "source_order",
    "split",
    "split_seed",
    "val_fraction",
    "sources",
    "holdout_domains",
    "max_sources",
    "max_images",
    "frozen",
    "from_run",
    "target_informed",
    "labels",
)
"""Runs that differ in these saw different images, in training or before it."""
UNSELECTABLE = (*ALWAYS_PROTOCOL, "seed", "target", "trial", "searched")
DEPENDENT_SETTINGS = {"steps": "eval_every", "backbone": "weights", "optimizer": "nesterov"}
"""The second changes with the first, so it takes whatever role the user gives the first."""


@dataclass(frozen=True)
class Roles:
    """The default roles, with the exceptions that the user names."""

    select: Collection[str] = ()
    rows: Collection[str] = ()

    def of(self, name: str, value: Any) -> Role:
        if _is_named(name, self.select):
            return "candidate"
        if _is_named(name, self.rows):
            return "row"
        if "." in name:  # A method's switches give rows, and its numbers are tuned.
            return "row" if isinstance(value, str | bool) else "candidate"
        if name in ROWS:
            return "row"
        if name in CANDIDATES:
            return "candidate"
        # An unlisted setting separates tables, so it is never averaged over.
        return "protocol"

    def part(self, settings: SettingValues, role: Role) -> SettingValues:
        """The settings with this role. Those that a random search drew are candidates."""
        searched = [name for name in settings.get("searched", ()) if name not in self.rows]
        # Without `basic_augment` only an augmentation reads these, so they are its settings.
        of_augmentation = () if settings.get("basic_augment", True) else BASIC_SETTINGS
        roles = Roles(select=[*self.select, *searched], rows=[*self.rows, *of_augmentation])
        return {
            name: value
            for name, value in settings.items()
            if name != "searched" and roles.of(name, value) == role
        }

    def check(self, results: Iterable[RunResult]) -> None:
        known = {name for result in results for name in settings_of(result)}
        for name in (*self.select, *self.rows):
            if name in UNSELECTABLE:
                raise InputError(f"{name} can be neither selected nor made a row. Leave it out.")
            if name not in known:
                raise unknown("setting of these runs", name, sorted(known - set(UNSELECTABLE)))
            if name in self.select and name in (*self.rows, "method", "augment"):
                raise InputError(f"{name} makes rows, so it cannot also be in `select`.")


def _is_named(name: str, named: Collection[str]) -> bool:
    return name in named or any(DEPENDENT_SETTINGS.get(other) == name for other in named)
