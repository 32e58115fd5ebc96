"""A sweep's runs: checked, each with a folder named after its settings."""

import functools
import getpass
import hashlib
import itertools
import json
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from edm_train.base.errors import InputError, RunError
from edm_train.base.files import read_json, to_json, write_json, write_text
from edm_train.base.memory import keep_freed_memory
from edm_train.config import formats
from edm_train.config.formats import FORMAT_VERSION
from edm_train.config.messages import messages_shown
from edm_train.config.presets import PRESETS
from edm_train.config.reading import ReadOptions
from edm_train.config.settings import Config
from edm_train.data.catalog import Catalog
from edm_train.data.layouts.discover import open_catalog
from edm_train.data.partition import Task
from edm_train.run.folder import RunFolder
from edm_train.studies.results.finding import ERROR, PLAN_SUFFIX
from edm_train.studies.settings import (
    LONGEST_NAME,
    data_name,
    departures,
    folder_part,
    unused_settings,
)
from edm_train.studies.sweeps.sweep_file import Grid, choices, expand
from edm_train.training.planning import prepare_data, resolve
from edm_train.training.processes import Processes
from edm_train.training.trainer import fit

HELD_OUT_AT_ONCE = {"each": 1, "pairs": 2}
"""The two words that stand for many targets: every domain in turn, and every two."""

JOB_ID = "slurm-job.txt"
TO_DO = ("new", "interrupted", "failed")

RunState = Literal["finished", "running", "queued", "failed", "interrupted", "new"]
CatalogOf = Callable[[str, ReadOptions], Catalog]
BegunRuns = Callable[[Path], list[dict[str, Any]]]
"""From a study's folder, the stored `config.json` of each run that has begun in it."""


@dataclass(frozen=True)
class PlannedRun:
    config: Config
    folder: Path

    @property
    def study(self) -> Path:
        """The folder of all runs with this data, setting and preset."""
        return self.folder.parents[1]

    def state(self) -> RunState:
        files = RunFolder(self.folder)
        if files.result.exists():
            return "finished"
        if _is_held(self.folder / ".lock"):
            return "running"
        if (self.folder / ERROR).exists():
            return "failed"
        return "interrupted" if files.config.exists() else "new"


def plan_runs(grids: Sequence[Grid], out: Path) -> list[PlannedRun]:
    """Every distinct run, in order. What can be refused without training is refused here."""
    catalog_of = functools.cache(open_catalog)
    begun_in = functools.cache(_begun_in)
    configs = [config for grid in grids for config in _configs(grid, catalog_of)]
    if _began_with_frozen_default(configs, catalog_of, out, begun_in):
        configs = [_with_frozen_default(config) for config in configs]
    runs: dict[Path, PlannedRun] = {}
    for given in configs:
        catalog = catalog_of(given.data, given.read_options)
        run, task = _planned(given, catalog, out)
        config = run.config
        first = runs.setdefault(run.folder, run)
        if first is run:
            _require_same_run(run, task, catalog)
        elif first.config.data != config.data:
            raise InputError(
                f"{first.config.data} and {config.data} go by the same name, so their runs would "
                "share folders. Sweep each into its own `out`."
            )
        elif first.config.precision != config.precision:
            raise InputError("To compare precisions, give `precision` float32 and bfloat16.")
    return [_with_precision_of_study(run, begun_in) for run in runs.values()]


def _planned(given: Config, catalog: Catalog, out: Path) -> tuple[PlannedRun, Task]:
    config, task = resolve(_without_unused(given), catalog, Processes())
    return PlannedRun(config, out / _folder_name(config, task)), task


def _began_with_frozen_default(
    configs: list[Config], catalog_of: CatalogOf, out: Path, begun_in: BegunRuns
) -> bool:
    """Whether the sweep has runs from when the default preset was `frozen`, and must keep it."""
    for config in filter(_names_no_preset, configs):
        catalog = catalog_of(config.data, config.read_options)
        run, _ = _planned(_with_frozen_default(config), catalog, out)
        for stored in begun_in(run.study):
            if formats.defaulted_to_frozen(stored["format_version"]):
                return True
    return False


def _names_no_preset(config: Config) -> bool:
    return config.preset == "auto" and "preset" not in config.model_fields_set


def _with_frozen_default(config: Config) -> Config:
    return config.replace(preset="frozen") if _names_no_preset(config) else config


def _with_precision_of_study(run: PlannedRun, begun_in: BegunRuns) -> PlannedRun:
    """A new run with precision `auto` takes that of the runs that have begun, if they agree.

    Otherwise each processor would choose for itself, and the runs would not share a table.
    """
    config = run.config
    if config.precision != "auto" or RunFolder(run.folder).has_started():
        return run
    alike = [
        stored
        for stored in begun_in(run.study)
        if stored["config"].get("frozen", False) == config.frozen
    ]
    if config.frozen:
        precisions = {stored["architecture"].get("precision", "float32") for stored in alike}
    else:
        precisions = {formats.training_precision(stored) for stored in alike}
    if len(precisions) != 1:
        return run
    return replace(run, config=config.replace(precision=precisions.pop()))


def _begun_in(study: Path) -> list[dict[str, Any]]:
    return [read_json(path, FORMAT_VERSION) for path in study.glob("*/*/config.json")]


def states_of(runs: Sequence[PlannedRun]) -> list[RunState]:
    """A run whose Slurm job is still waiting or running is queued, and must not start again."""
    states = {run.folder: run.state() for run in runs}
    submitted = [
        folder for folder, state in states.items() if state in TO_DO and (folder / JOB_ID).exists()
    ]
    if submitted and shutil.which("squeue"):
        queued = _queued_job_ids()
        for folder in submitted:
            if (folder / JOB_ID).read_text().strip() in queued:
                states[folder] = "queued"
    return list(states.values())


def _queued_job_ids() -> list[str]:
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode:
        raise RunError(f"Cannot tell which runs are queued, as squeue failed: {answer.stderr}")
    return answer.stdout.split()


def write_plan(runs: Sequence[PlannedRun], out: Path, name: str) -> None:
    """Lets `results` name the runs that have not even started."""
    folders = [run.folder.relative_to(out).as_posix() for run in runs]
    write_json(out / f"{name}{PLAN_SUFFIX}", {"format_version": FORMAT_VERSION, "runs": folders})


def _configs(grid: Grid, catalog_of: CatalogOf) -> Iterator[Config]:
    for data in choices(grid, "data"):
        # The data is opened only to list its domains, so the first value of each option will do.
        given = [field.name for field in fields(ReadOptions) if field.name in grid]
        first = Config(data=data, **{name: choices(grid, name)[0] for name in given})
        domains = catalog_of(first.data, first.read_options).domains
        on_this_data = grid | {"data": data}
        if "target" in grid:
            on_this_data["target"] = list(_targets(grid, domains))
        yield from expand(on_this_data)


def _targets(grid: Grid, domains: Sequence[str]) -> Iterator[Any]:
    """With "each" and "pairs" written out, unless the data has a domain of that name."""
    for target in choices(grid, "target"):
        if isinstance(target, str) and target in HELD_OUT_AT_ONCE and target not in domains:
            yield from map(list, itertools.combinations(domains, HELD_OUT_AT_ONCE[target]))
        else:
            yield target


def _without_unused(config: Config) -> Config:
    """Runs that differ only in settings that they never read then become one run."""
    unused = unused_settings(config.model_dump())
    used = Config(**config.model_dump(exclude_unset=True, exclude=unused))
    return used.replace(searched=[name for name in config.searched if name not in unused])


def _folder_name(config: Config, task: Task) -> Path:
    """Only what departs from the defaults is hashed, so a new setting renames no folder."""
    recorded = config.model_dump(mode="json")
    # A class split is identified by its content, and not by the path of its file.
    class_split = config.class_split and to_json(task.class_split)
    identity = departures(recorded) | {"class_split": class_split}
    identity.pop("precision", None)
    identity |= _precision_in_name(config)
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:8]
    targets = "+".join(task.targets) or "no-target"
    if config.holdout_domains or len(targets.encode()) > LONGEST_NAME:
        targets = f"{len(task.targets)}-targets"
    parts = (
        f"{data_name(recorded)}-{config.setting}-{config.preset}",
        targets,
        f"{config.method}-{config.augment}-seed{config.seed}-{digest}",
    )
    return Path(*map(folder_part, parts))


def _precision_in_name(config: Config) -> dict[str, str]:
    """The precision, if it is to be hashed into the folder's name.

    A frozen run's default used to be float32, and is now `auto`. The two hash alike, so that
    stored sweeps keep their folders.
    """
    preset = PRESETS[config.preset]
    default = "float32" if preset.get("frozen") else preset.get("precision", "auto")
    precision = "float32" if config.frozen and config.precision == "auto" else config.precision
    return {} if precision == default else {"precision": precision}


def _require_same_run(run: PlannedRun, task: Task, catalog: Catalog) -> None:
    """A finished run is skipped, so it must be the run that is asked for."""
    files = RunFolder(run.folder)
    files.require_same_settings(run.config)
    if files.result.exists():
        before = read_json(files.config, FORMAT_VERSION)["config"]
        if before["data"] != run.config.data:
            data = prepare_data(run.config, task, catalog, files.description())
            files.require_same_data(data.task, data.fingerprints)


def _is_held(lock: Path) -> bool:
    if not lock.exists():
        return False
    try:
        with FileLock(lock, timeout=0):
            return False
    except Timeout:
        return True


def train(run: PlannedRun) -> None:
    """Train or resume. The cause of a failure is left in the folder, for `results` to quote."""
    keep_freed_memory()
    (run.folder / ERROR).unlink(missing_ok=True)
    try:
        with messages_shown():
            fit(run.config, run.folder)
    except Exception as error:
        expected = isinstance(error, InputError | RunError)
        write_text(run.folder / ERROR, f"{error if expected else repr(error)}\n")
        raise
