"""Reading a sweep file: `fit`'s settings, each one value, a list or a distribution."""

import itertools
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edm_train.base.errors import InputError, unknown
from edm_train.base.plugins import load_plugin
from edm_train.config.schema import read_table
from edm_train.config.settings import Config, configure
from edm_train.methods import METHODS, find_method
from edm_train.studies.roles import UNSELECTABLE
from edm_train.studies.settings import standard_name
from edm_train.studies.sweeps.distributions import KINDS, Distribution, read_distribution

Grid = dict[str, Any]
"""Settings by name. A method's settings have a dot, as in `dann.alpha`."""

# A plain list is one value of these, so it takes a list of lists to vary them.
LIST_VALUED = ("decay_at", "source_order", "sources", "pixel_range", "log")
# A sweep is a nest of loops, with every other setting between these. The runs that are compared
# with each other then follow one another.
OUTERMOST = ("trial", "seed", "target")
INNERMOST = ("method", "augment")
DRAWS = "draws"
"""How many times the settings that are distributions are drawn."""


@dataclass(frozen=True)
class SweepFile:
    grids: list[Grid]
    slurm: dict[str, Any]


def read_sweep_file(path: Path, overrides: Grid) -> SweepFile:
    """Each `[[grid]]` overrides the top of the file, and `overrides` overrides them all."""
    shared = read_table(path)
    slurm = shared.pop("slurm", {})
    grids = shared.pop("grid", {})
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
        overrides[name] = _parse_value(text)
    return overrides


def _parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith("[") and text.endswith("]"):
            return [item.strip() for item in text[1:-1].split(",")]
        return text


def choices(grid: Grid, name: str) -> list[Any]:
    """The values that a setting takes in turn."""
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
    outer_names = [name for name in (*OUTERMOST, *others, "method") if name in grid]
    # The number of each draw is looped over like any other setting.
    grid = grid | {DRAWS: list(range(grid.get(DRAWS, 1)))}
    for outer in _combinations(grid, outer_names):
        method = str(outer.get("method", "erm")).lower()
        of_method = [name for name in grid if name.startswith(f"{method}.")]
        inner_names = [*of_method, "augment"] if "augment" in grid else of_method
        for inner in _combinations(grid, inner_names):
            values = _drawn(outer | inner)
            method_settings = {name.partition(".")[2]: values.pop(name) for name in of_method}
            yield configure(values, {method: method_settings})


def _drawn(combination: Grid) -> Grid:
    """With a value drawn from each distribution, and their names listed in `searched`."""
    settings = dict(combination)
    number = settings.pop(DRAWS, 0)
    # Going through `Config` refuses a bad trial before it seeds a draw.
    trial = Config(data="any", trial=settings.get("trial")).trial or 0
    drawn = {
        name: value.draw(name, trial, number)
        for name, value in settings.items()
        if isinstance(value, Distribution)
    }
    if drawn:
        settings |= drawn | {"searched": sorted(drawn)}
    return settings


def _combinations(grid: Grid, names: Sequence[str]) -> Iterator[Grid]:
    for values in itertools.product(*(choices(grid, name) for name in names)):
        yield dict(zip(names, values, strict=True))


def _flat(table: Mapping[str, Any]) -> Grid:
    """A method's table becomes dotted names, and each name gets its one spelling."""
    pairs = []
    for name, value in table.items():
        if isinstance(value, dict) and not _is_distribution(name, value):
            pairs += [(f"{name}.{inner}", item) for inner, item in value.items()]
        else:
            pairs.append((name, value))
    flat: Grid = {}
    for name, value in pairs:
        method, dot, setting = name.rpartition(".")
        name = standard_name(method.lower() + dot + setting)
        if name in flat:
            raise InputError(f"The setting {name} is given twice. Keep one, with a list of values.")
        flat[name] = read_distribution(name, value) if isinstance(value, dict) else value
    return flat


def _is_distribution(name: str, table: Mapping[str, Any]) -> bool:
    """A table in a sweep file is either a distribution or a method's settings."""
    is_setting = name.replace("-", "_") in Config.model_fields.keys() - {"method_settings"}
    return is_setting or "." in name or not table.keys().isdisjoint(KINDS)


def _check_names(grids: Sequence[Grid]) -> None:
    for grid in grids:
        plugins = choices(grid, "plugin") if "plugin" in grid else []
        for plugin in filter(None, plugins):  # They may register methods that the grid names.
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
        draws = grid.get(DRAWS, 1)
        if type(draws) is not int or draws < 1:
            raise InputError(f"draws is {draws!r}. Give a whole number, as in: draws = 20.")


def _require_methods_of_settings(grids: Sequence[Grid]) -> None:
    methods: set[str] = set()
    for grid in grids:
        listed = choices(grid, "method") if "method" in grid else ["erm"]
        methods.update(find_method(str(name).lower()).name for name in listed)
    for name in itertools.chain.from_iterable(grids):
        method, dot, _ = name.partition(".")
        if dot and method not in methods:
            raise InputError(
                f"{name} is set, but no run uses {method}. Add that method, or remove the setting."
            )
