"""`job.json`: what a job must remember beside its labels, its sample and its certificate."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from edm_train.base.errors import InputError
from edm_train.base.files import read_json, write_json

FORMAT_VERSION = 2
"""Format 1 had only `model`, `target` and `fixed`."""


@dataclass(frozen=True)
class Record:
    model: str
    """The hash of the weights that the job started from."""
    target: str | None
    fixed: bool = False
    """Whether teaching has ended."""
    new_classes: tuple[str, ...] = ()
    sample: str | None = None
    """The id of the stored sample that is being labelled."""
    accuracy: float | None = None
    """What that sample is to certify."""
    sealed: dict[str, str] = field(default_factory=dict)
    """By image: its answer at the time when the page first showed a figure that counted it."""
    corrections: dict[str, str] = field(default_factory=dict)
    """By image: a later answer that the check may not count. It will teach."""
    has_shown_guesses: bool = False
    """Whether teaching has shown the model's answer for some image."""
    checked_models: tuple[str, ...] = ()
    """The hashes of those whose check has shown a result and ended."""
    spent: tuple[str, ...] = ()
    """The images that earlier checks used or passed over. No later check draws them."""
    onnx: str | None = None
    """The hash of the ONNX file that the job wrote last. It deletes no other on its own."""


class RecordFile:
    def __init__(self, path: Path, new: Record) -> None:
        """`new` serves if nothing is stored yet."""
        self.path = path
        self.now = new
        self.is_format_1 = False
        if path.exists():
            stored = read_json(path, FORMAT_VERSION)
            self.is_format_1 = stored["format_version"] == 1
            try:
                self.now = TypeAdapter(Record).validate_python(stored)
            except ValidationError as error:
                raise InputError(f"{path} is damaged. Restore it from a copy.") from error

    def update(self, **changes: Any) -> None:
        """A change counts only once it is on disk."""
        record = replace(self.now, **changes)
        write_json(self.path, {"format_version": FORMAT_VERSION} | vars(record))
        self.now = record
        self.is_format_1 = False
