"""Reading a sweep file: `fit`'s settings, each one value, a list or a distribution."""

import itertools
import math
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edm_train.base.errors import InputError, unknown
from edm_train.base.plugins import load_plugin
from edm_train.base.randomness import stream
from edm_train.config.schema import read_table
from edm_train.config.settings import Config, configure
from edm_train.methods import METHODS, find_method
from edm_train.studies.settings import UNSELECTABLE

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


Grid = dict[str, Any]
"""Settings by name. A method's own have a dot, as in `dann.alpha`."""

# A plain list is one value of these, so it takes a list of lists to vary them.
LIST_VALUED = ("decay_at", "source_order", "sources", "pixel_range", "log")
# Whatever else varies goes between these, so the runs of a comparison follow one another.
OUTERMOST, INNERMOST = ("trial", "seed", "target"), ("method", "augment")
DRAWS = "draws"
"""How many times the settings that are distributions are drawn."""


@dataclass(frozen=True)
class SweepFile:
    grids: list[Grid]
    slurm: dict[str, Any]


def read_sweep_file(path: Path, overrides: Grid) -> SweepFile:
    """Each `[[grid]]` overrides the top of the file, and `overrides` overrides them all."""
    shared = read_table(path)
    slurm, grids = shared.pop("slurm", {}), shared.pop("grid", {})
    grids = grids if isinstance(grids, list) else [grids]
    if not (grids and all(isinstance(table, dict) for table in (slurm, *grids))):
        raise InputError(f"In {path}, write grid and slurm as headings: [[grid]] and [slurm].")
    layered = [_flat(shared) | _flat(grid) | _flat(overrides) for grid in grids]
    _check_search(layered)
    _check_names(layered)
    # Narrowing the methods from the command line is no reason to edit the file.
    if "method" not in overrides:
        _require_methods_of_settings(layered)
    return SweepFile(layered, {name.replace("-", "_"): value for name, value in slurm.items()})


def parse_overrides(assignments: Sequence[str]) -> Grid:
    """From NAME=VALUE, where a value is as in TOML, or text without quotes."""
    overrides = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        if not text:
            raise InputError(f"--set takes NAME=VALUE, as in steps=100, but got '{assignment}'.")
        try:
            overrides[name] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            is_list = text.startswith("[") and text.endswith("]")
            overrides[name] = [item.strip() for item in text[1:-1].split(",")] if is_list else text
    return overrides


def choices(grid: Grid, name: str) -> list[Any]:
    value = grid[name]
    if not isinstance(value, list):
        return [value]
    if name in LIST_VALUED and not any(isinstance(item, list) for item in value):
        return [value]
    if not value:
        raise InputError(f"The list for {name} is empty, so no run is left. Add a value.")
    return value


def expand(grid: Grid) -> Iterator[Config]:
    """Every combination, with seeds changing slowest and augmentations fastest."""
    others = [name for name in grid if "." not in name and name not in OUTERMOST + INNERMOST]
    order = [name for name in (*OUTERMOST, *others, "method") if name in grid]
    grid = grid | {DRAWS: list(range(grid.get(DRAWS, 1)))}
    for shared in _combinations(grid, order):
        method = str(shared.get("method", "erm")).lower()
        own = [name for name in grid if name.startswith(f"{method}.")]
        for inner in _combinations(grid, [*own, "augment"] if "augment" in grid else own):
            values = _drawn(shared | inner)
            table = {name.partition(".")[2]: values.pop(name) for name in own}
            yield configure(values, {method: table})


def _drawn(settings: Grid) -> Grid:
    number, trial = settings.pop(DRAWS, 0), Config(data="any", trial=settings.get("trial")).trial
    random = {name: own for name, own in settings.items() if isinstance(own, Distribution)}
    drawn = {name: own.draw(name, trial or 0, number) for name, own in random.items()}
    return settings | drawn | ({"searched": sorted(drawn)} if drawn else {})


def _combinations(grid: Grid, names: Sequence[str]) -> Iterator[Grid]:
    for values in itertools.product(*(choices(grid, name) for name in names)):
        yield dict(zip(names, values, strict=True))


def _flat(table: Mapping[str, Any]) -> Grid:
    pairs = []
    for name, value in table.items():
        if isinstance(value, dict) and not _is_distribution(name, value):
            pairs += [(f"{name}.{inner}", item) for inner, item in value.items()]
        else:
            pairs.append((name, value))
    flat: Grid = {}
    for name, value in pairs:
        method, dot, setting = name.rpartition(".")
        name = method.lower().replace("_", "-") + dot + setting.replace("-", "_")
        if name in flat:
            raise InputError(f"The setting {name} is given twice. Keep one, with a list of values.")
        flat[name] = read_distribution(name, value) if isinstance(value, dict) else value
    return flat


def _is_distribution(name: str, table: Mapping[str, Any]) -> bool:
    """Otherwise the table holds a method's settings."""
    is_setting = name.replace("-", "_") in Config.model_fields.keys() - {"method_settings"}
    return is_setting or "." in name or not table.keys().isdisjoint(KINDS)


def _check_names(grids: Sequence[Grid]) -> None:
    for grid in grids:
        for plugin in filter(None, choices({"plugin": None} | grid, "plugin")):
            load_plugin(Path(str(plugin)))
        for name in grid:
            method, dot, _ = name.partition(".")
            if dot and method not in METHODS:
                raise unknown("method or heading", method, [*METHODS, "grid", "slurm"])
            if not dot and name not in (*Config.model_fields, DRAWS):
                raise unknown("setting", name, [*Config.model_fields, DRAWS])
        if "data" not in grid:
            raise InputError('The sweep names no data. Add a line data = "...", or give `data`.')


def _check_search(grids: Sequence[Grid]) -> None:
    for grid in grids:
        for name, value in grid.items():
            if isinstance(value, list) and any(isinstance(item, dict) for item in value):
                raise InputError(f"The list for {name} holds a table. Give it a [[grid]] instead.")
            if isinstance(value, Distribution) and name in (*UNSELECTABLE, *INNERMOST, "plugin"):
                raise InputError(f"{name} cannot be drawn at random. Give it a list of values.")
            if isinstance(value, Distribution) and DRAWS not in grid:
                raise InputError(f"{name} is drawn at random. Say how often, as in: draws = 20.")
        if type(draws := grid.get(DRAWS, 1)) is not int or draws < 1:
            raise InputError(f"draws is {draws!r}. Give a whole number, as in: draws = 20.")


def _require_methods_of_settings(grids: Sequence[Grid]) -> None:
    listed = (name for grid in grids for name in choices({"method": "erm"} | grid, "method"))
    methods = {find_method(str(name).lower()).name for name in listed}
    for name in (name for grid in grids for name in grid if "." in name):
        if (method := name.partition(".")[0]) not in methods:
            raise InputError(
                f"{name} is set, but no run uses {method}. Add that method, or remove the setting."
            )
