"""Safetensors files with JSON metadata, a format version and a checksum. They hold no code."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from edm_train.base.errors import InputError
from edm_train.base.files import atomic, check_version, to_json
from edm_train.config import formats
from edm_train.config.formats import FORMAT_VERSION
from edm_train.config.settings import Config
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.data.partition import Task
from edm_train.networks.classifier import Architecture
from edm_train.run.scores import Rejection, confidence, margin

BEST = "best.safetensors"


class DamagedFile(InputError):
    pass


@dataclass(frozen=True, kw_only=True)
class Selection:
    """How the weights were chosen, on source validation alone."""

    step: int
    val_accuracy: float
    val_loss: float
    threshold: float | None = None
    """Only in older open-set runs: the confidence below which an image is called unknown."""
    compared: int
    """How many candidates the whole run compares on the validation images."""
    val_balanced_accuracy: float | None = None
    """With `balance`, which selects on it: the mean over sources of their classes' accuracies."""
    never_right: dict[str, int] = field(default_factory=dict)
    """The number of validation images of each class of which none is classified correctly."""
    temperature: float = 1.0
    """Divides the stored weights' logits, to calibrate their confidence."""
    penalty: float = 1.0
    """The L2 penalty of a solved head."""
    margin_threshold: float | None = None
    """Open setting: the margin below which an image is unknown. It overrules `threshold`."""
    close_call: float | None = None
    """A best logit that leads by less is computed again in float32. It is measured when training
    ends, and until then every answer is in float32."""
    none_class: int | None = None
    """As in the run's `Task`."""

    @property
    def rejection(self) -> Rejection:
        if self.margin_threshold is None:
            return Rejection(self.threshold, confidence, self.none_class)
        return Rejection(self.margin_threshold, margin, self.none_class)


@dataclass(frozen=True, repr=False)
class Description:
    """What is settled before a run's first step."""

    config: Config
    task: Task
    preprocessing: Preprocessing
    architecture: Architecture
    fingerprints: dict[str, str]
    """Per domain: a digest of its images, labels and split."""
    format_version: int
    """That in which the run began. It keeps it when it resumes."""

    @property
    def rules(self) -> formats.Rules:
        return formats.rules_of(self.format_version)

    @property
    def data_key(self) -> str:
        """Ties a table of images to its run."""
        return to_json([self.fingerprints, self.task.target_labels])


def save_checkpoint(
    path: Path,
    weights: Mapping[str, Tensor],
    description: Description,
    selection: Selection,
    finished: bool = True,
) -> None:
    task = description.task
    for_readers = {"classes": task.classes, "domains": task.sources + task.targets}
    progress = {"selection": selection, "finished": finished}
    write_tensors(path, weights, vars(description) | for_readers | progress)


def is_checkpoint(path: str | Path) -> bool:
    """Whether a file of weights is a run's own, and so has been trained on its images."""
    try:
        with safe_open(path, framework="pt") as file:
            return {"checksum", "architecture"} <= (file.metadata() or {}).keys()
    except (OSError, SafetensorError):
        return False


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> None:
    plain = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    header = {name: to_json(value) for name, value in metadata.items()}
    header.setdefault("format_version", str(FORMAT_VERSION))
    header["checksum"] = _checksum(plain, header)
    with atomic(path) as partial:
        # Not `save_file`, which ignores the umask and hides why a write failed.
        partial.write_bytes(save(plain, header))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    remedy = "Give a run folder or its best.safetensors, or restore the file from a copy."
    try:
        with safe_open(path, framework="pt") as file:
            header = file.metadata() or {}
            if not header.get("format_version", "").isdecimal():
                raise DamagedFile(f"{path} is damaged, or EDM did not write it. {remedy}")
            check_version(path, header, FORMAT_VERSION)
            # Copies, since Windows can neither delete nor replace a file that is still mapped.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise DamagedFile(f"{path} is not a readable checkpoint ({error}). {remedy}") from error
    if header.pop("checksum", None) != _checksum(tensors, header):
        raise DamagedFile(f"{path} is damaged: its checksum does not match. {remedy}")
    return tensors, {name: json.loads(text) for name, text in header.items()}


def _checksum(tensors: Mapping[str, Tensor], header: Mapping[str, str]) -> str:
    checksum = zlib.crc32(json.dumps([sorted(header.items()), sorted(tensors)]).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, checksum)
    return str(checksum)
