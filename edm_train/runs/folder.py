"""A run's files, and the rules that keep a run from being lost or mixed with another."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import TypeAdapter
from torch import Tensor

from edm_train.config.settings import EXECUTION_SETTINGS, FORMAT_VERSION, Config
from edm_train.console import warn
from edm_train.data.partition import Task
from edm_train.destination import check_destination
from edm_train.errors import InputError
from edm_train.files import PARTIAL_SUFFIX, read_json, to_json, write_json, write_text
from edm_train.frozen.encoder import Encoder
from edm_train.models.backbones import tagged_name
from edm_train.models.preprocessing import Preprocessing
from edm_train.results.effective import method_defaults
from edm_train.runs.checkpoint import BEST
from edm_train.runs.tensor_files import DamagedFile, read_tensors, write_tensors

KEPT_STATES = 2
LOCK_SECONDS = 2
"""A process that was just killed takes a moment to let go."""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.json"
        self.metrics = path / "metrics.jsonl"
        self.result = path / "result.json"
        self.best = path / BEST
        self.states = path / "resume"

    def require_writable(self) -> None:
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Give --out a folder.")
        check_destination(self.path)

    def preprocessing(self) -> Preprocessing | None:
        """That of a run in progress, which keeps it even where a later release has another."""
        stored = self.read_config()["preprocessing"] if self.has_started() else None
        return TypeAdapter(Preprocessing | None).validate_python(stored)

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
                f"Another process is writing {self.path}. Wait for it, or choose another --out."
            ) from None
        with held:
            for folder in (self.path, self.states):
                for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
                    leftover.unlink()
            yield

    def with_stored_view(self, config: Config) -> Config:
        """A run that began before `keep_aspect` goes on squeezing, whatever its preset now says."""
        is_run = self.config.exists() and self.has_started()
        is_older = is_run and "keep_aspect" not in self.read_config()["config"]
        if is_older and "keep_aspect" not in config.model_fields_set:
            return config.replace(keep_aspect=False)
        return config

    def require_same_settings(self, config: Config) -> None:
        if not self.config.exists():
            for path in self._outputs():
                if path.exists():
                    raise InputError(
                        f"{self.path} holds {path.name} but no config.json, so it cannot be "
                        "resumed. Nothing was changed; choose another --out."
                    )
        if not self.has_started():
            return
        stored, config = Config(**self.read_config()["config"]), self.with_stored_view(config)
        if stored.backbone != config.backbone:  # timm may have renamed it since.
            stored = stored.replace(backbone=tagged_name(stored.backbone))
        # An older run lacks the method's settings that were added since.
        own = method_defaults(stored.method) | stored.method_settings
        stored = stored.replace(method_settings=own)
        before, now = (c.model_dump(exclude=set(EXECUTION_SETTINGS)) for c in (stored, config))
        self._refuse("settings", _differences(before, now))

    def require_same_data(self, task: Task, now: dict[str, str]) -> None:
        """`now` holds each domain's fingerprint."""
        if self.config.exists() and self.has_started():
            stored = self.read_config()
            before = stored["fingerprints"]
            changed = [name for name in before | now if before.get(name) != now.get(name)]
            lines = [f"the images, labels or split of {name}" for name in changed]
            if tuple(stored["task"]["classes"]) != task.classes:
                lines.append("the classes")
            if stored["task"].get("target_labels", {}) != task.target_labels:
                lines.append("the labels of target images")
            self._refuse("data", lines)

    def require_same_encoder(self, encoder: Encoder) -> None:
        stored = self.read_config()["architecture"]["encoder"] if self.has_started() else None
        if stored and stored["digest"] != encoder.digest:
            self._refuse("encoder weights", [f"those of {encoder.backbone}"])

    def read_config(self) -> dict[str, Any]:
        return read_json(self.config, FORMAT_VERSION)

    def write_config(self, record: Mapping[str, Any]) -> None:
        if not (self.config.exists() and self.has_started()):
            write_json(self.config, {"format_version": FORMAT_VERSION, **record})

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

    def forget_if_unstarted(self) -> None:
        if not self.has_started():
            self.config.unlink(missing_ok=True)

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
                f"{'; '.join(differences)}. Nothing was changed; choose another --out, "
                f"or go back to that run's {what}."
            )


def _differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    lines = []
    for name in {**before, **now}:
        old, new = before.get(name), now.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            lines += _differences(old, new)
        elif to_json(old) != to_json(new):
            lines.append(f"{name} was {to_json(old)}, now {to_json(new)}")
    return lines
