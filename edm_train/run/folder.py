"""A run's files, and the rules that keep a run from being lost or mixed with another."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import TypeAdapter
from torch import Tensor

from edm_train.base.destination import check_destination
from edm_train.base.errors import InputError, warn
from edm_train.base.files import PARTIAL_SUFFIX, atomic, read_json, to_json, write_json, write_text
from edm_train.config import formats
from edm_train.config.formats import FORMAT_VERSION
from edm_train.config.settings import EXECUTION_SETTINGS, Config
from edm_train.data.image_table import ImageTable
from edm_train.data.images.store import copy_to_keep
from edm_train.data.partition import Task
from edm_train.data.run_data import RunData
from edm_train.methods.base import method_defaults
from edm_train.networks.backbones import tagged_name
from edm_train.run import migrations
from edm_train.run.checkpoint import BEST, DamagedFile, Description, read_tensors, write_tensors
from edm_train.run.table_file import read_table, write_table

KEPT_STATES = 2
"""If the newest state turns out to be damaged, training resumes from the one before."""
LOCK_SECONDS = 2
"""A process that was just killed takes a moment to let go."""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.json"
        self.metrics = path / "metrics.jsonl"
        self.result = path / "result.json"
        self.best = path / BEST
        self.images = path / "images.npz"
        self.labelled = path / "labelled"
        self.states = path / "resume"

    def require_writable(self) -> None:
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Give `out` a folder.")
        check_destination(self.path)

    def description(self) -> Description | None:
        """What the run in this folder recorded when it began. None if no run has started."""
        if not self.has_started():
            return None
        if not self.config.exists():
            raise InputError(
                f"{self.path} holds {next(filter(Path.exists, self._outputs())).name} but no "
                "config.json, so it cannot be resumed. Nothing was changed; choose another `out`."
            )
        stored = self.read_config()
        stored["config"] = formats.settings(stored)
        return TypeAdapter(Description).validate_python(stored)

    def has_started(self) -> bool:
        """Until a step is saved there is nothing to lose, so the folder takes any settings."""
        return any(path.exists() for path in self._outputs())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The operating system lifts the lock if this process dies."""
        self.require_writable()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / ".lock").acquire(timeout=LOCK_SECONDS)
        except Timeout:
            raise InputError(
                f"Another process is writing {self.path}. Wait for it, or choose another `out`."
            ) from None
        with held:
            for folder in (self.path, self.states):
                for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
                    leftover.unlink()
            yield

    def require_same_settings(self, config: Config) -> None:
        """Refuse `config` unless it would resume the run that is here, if there is one."""
        if stored := self.description():
            self.compare_settings(stored.config, migrations.resumed(config, stored))

    def compare_settings(self, stored: Config, config: Config) -> None:
        """Refuse `config` if it differs from the stored run's in anything that decides a result."""
        if stored.backbone != config.backbone:  # timm may have renamed it since.
            stored = stored.replace(backbone=tagged_name(stored.backbone))
        # An older run lacks the method's settings that were added since.
        method_settings = method_defaults(stored.method) | stored.method_settings
        stored = stored.replace(method_settings=method_settings)
        before = stored.model_dump(exclude=set(EXECUTION_SETTINGS))
        now = config.model_dump(exclude=set(EXECUTION_SETTINGS))
        self._refuse("settings", _differences(before, now))

    def require_same_data(self, task: Task, now: dict[str, str]) -> None:
        """`now` holds each domain's fingerprint."""
        if stored := self.description():
            before = stored.fingerprints
            changed = [name for name in before | now if before.get(name) != now.get(name)]
            lines = [f"the images, labels or split of {name}" for name in changed]
            if stored.task.classes != task.classes:
                lines.append("the classes")
            if stored.task.target_labels != task.target_labels:
                lines.append("the target's labels")
            self._refuse("data", lines)

    def image_table(self, run: Description) -> ImageTable | None:
        """None if the folder has none that belongs to this run."""
        return read_table(self.images, run.data_key, run.task.classes)

    def read_config(self) -> dict[str, Any]:
        return read_json(self.config, FORMAT_VERSION)

    def begin(self, description: Description, data: RunData, provenance: Mapping[str, Any]) -> None:
        """Write down what is about to be trained, and on what."""
        if self.has_started():
            return
        write_table(self.images, data.table, description.data_key)
        # Copies of the labelled images, for later rounds to train on wherever the site has gone.
        for row in data.sources.taught.rows.tolist():
            name, content = copy_to_keep(data.store.catalog, row)
            with atomic(self.labelled / name) as file:
                file.write_bytes(content)
        write_json(
            self.config, {"format_version": FORMAT_VERSION, **vars(description), **provenance}
        )

    def labelled_files(self, task: Task) -> list[Path]:
        return sorted(file for file in self.labelled.glob("*") if file.stem in task.target_labels)

    def write_metrics(self, evaluations: Iterable[Any]) -> None:
        """Always the whole file, so that a resumed run can never repeat a line."""
        lines = (to_json({"format_version": FORMAT_VERSION, **vars(e)}) for e in evaluations)
        write_text(self.metrics, "".join(f"{line}\n" for line in lines))

    def save_state(
        self, taken: int, tensors: Mapping[str, Tensor], rest: Mapping[str, Any]
    ) -> None:
        """Older states go only once the new one is safely on disk."""
        path = self.states / f"step-{taken:09}.safetensors"
        write_tensors(path, tensors, rest)
        for older in [state for state in self._states() if state <= path][KEPT_STATES:]:
            older.unlink()

    def load_state(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        """The newest state that is whole."""
        for path in self._states():
            try:
                return read_tensors(path)
            except DamagedFile:
                warn(f"{path} is damaged, so training goes back to before it.")
        return None

    def _outputs(self) -> tuple[Path, ...]:
        return self.metrics, self.result, self.best, self.states

    def drop_states(self) -> None:
        shutil.rmtree(self.states, ignore_errors=True)

    def _states(self) -> list[Path]:
        return sorted(self.states.glob("step-*.safetensors"), reverse=True)

    def _refuse(self, what: str, differences: list[str]) -> None:
        if differences:
            raise InputError(
                f"{self.path} holds a run with other {what}. What differs: "
                f"{'; '.join(differences)}. Nothing was changed; choose another `out`, "
                f"or go back to that run's {what}."
            )


def _differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    lines = []
    for name in {**before, **now}:
        old = before.get(name)
        new = now.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            lines += _differences(old, new)
        elif to_json(old) != to_json(new):
            lines.append(f"{name} was {to_json(old)}, now {to_json(new)}")
    return lines
