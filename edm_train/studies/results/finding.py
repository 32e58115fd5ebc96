"""Finding the runs under a folder, finished or not."""

from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from edm_train.base.errors import InputError
from edm_train.base.files import read_json
from edm_train.config import formats
from edm_train.config.formats import FORMAT_VERSION
from edm_train.run.result import RunResult, read_result

T = TypeVar("T")

ERROR = "error.txt"
PLAN_SUFFIX = ".plan.json"


def finished_runs(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder of a sweep.")
    return sorted(path.parent for path in _find(folder, "result.json"))


def unfinished_runs(folder: Path) -> dict[Path, str]:
    """Each run that was planned or started but has no result, with what became of it."""
    started = _find(folder, "config.json") + _find(folder, ERROR)
    runs = {path.parent for path in started}
    for plan in _find(folder, f"*{PLAN_SUFFIX}"):
        runs |= {plan.parent / name for name in read_json(plan, FORMAT_VERSION)["runs"]}
    return {run: _status(run) for run in sorted(runs) if not (run / "result.json").exists()}


def read_results(folder: Path) -> list[RunResult]:
    """From the runs under `folder` or, failing those, from records that were made of runs."""
    if runs := finished_runs(folder):
        return [read_result(run) for run in runs]
    if unfinished_runs(folder):
        return []
    return [read_record(path, RunResult) for path in sorted(_find(folder, "*.json"))]


def read_record(path: Path, kind: type[T]) -> T:
    """Read a run's record as a `kind`, with its settings converted to the current format."""
    stored = read_json(path, FORMAT_VERSION)
    try:
        return TypeAdapter(kind).validate_python(stored | {"config": formats.settings(stored)})
    except (KeyError, TypeError, ValidationError) as error:
        raise InputError(
            f"{path} is not a whole record of a run. Give the folder of a sweep, or of records."
        ) from error


def failure_of(run: Path) -> str:
    return " ".join((run / ERROR).read_text(encoding="utf-8").split())


def _status(run: Path) -> str:
    if (run / ERROR).exists():
        return f"failed: {failure_of(run)}"
    return "running or interrupted" if (run / "config.json").exists() else "not started"


def _find(folder: Path, pattern: str) -> list[Path]:
    """`rglob` alone passes over linked folders, which is how people gather runs to compare."""
    linked = [path for path in folder.iterdir() if path.is_symlink() and path.is_dir()]
    return [path for root in (folder, *linked) for path in root.rglob(pattern)]
