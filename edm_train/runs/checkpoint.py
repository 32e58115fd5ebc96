"""A trained network with all that is needed to use it: `best.safetensors`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from torch import Tensor

from edm_train.config import Config
from edm_train.config.settings import FORMAT_VERSION
from edm_train.console import warn
from edm_train.data.catalog import Catalog
from edm_train.data.discover import open_catalog
from edm_train.data.partition import Task
from edm_train.data.run_data import RunData, load_data
from edm_train.data.scope import in_scope
from edm_train.devices import resolve_device
from edm_train.errors import InputError
from edm_train.models.networks import Architecture, Network, empty_network, place
from edm_train.models.preprocessing import Preprocessing
from edm_train.runs.tensor_files import read_tensors, write_tensors

BEST = "best.safetensors"


@dataclass(frozen=True)
class Selection:
    """How the weights were chosen, on source validation alone."""

    step: int
    val_accuracy: float
    val_loss: float
    threshold: float | None
    """Open setting: the confidence below which an image is called unknown."""
    compared: int
    """How many candidates the whole run compares on the validation images."""
    val_balanced_accuracy: float | None = None
    """With --balance, which selects on it: the mean over sources of their classes' accuracies."""
    never_right: dict[str, int] = field(default_factory=dict)
    """The number of validation images of each class of which none is classified correctly."""


@dataclass(frozen=True)
class Description:
    config: Config
    task: Task
    preprocessing: Preprocessing
    architecture: Architecture
    fingerprints: dict[str, str]
    """Per domain: a digest of its images, labels and split."""


@dataclass(frozen=True)
class Checkpoint(Description):
    path: Path
    selection: Selection
    network: Network
    """In evaluation mode."""
    finished: bool = True
    """False if the run stopped early or is still going: these are its best weights so far."""
    format_version: int = FORMAT_VERSION

    def open_catalog(self, data: str | Path | None = None) -> Catalog:
        """The data that the run remembers, or `data` if that has moved."""
        options = replace(self.config.read_options, folders_first=self.format_version == 1)
        try:
            catalog = open_catalog(data or self.config.data, options)
        except InputError as error:
            if data:
                raise
            raise InputError(f"{error} If the run's data has moved, give --data.") from error
        return in_scope(catalog, self.config)[0]

    def load_data(self, data: str | Path | None = None) -> RunData:
        """The run's images, split as they were in training."""
        loaded = load_data(self.open_catalog(data), self.task, self.config, self.preprocessing)
        found = loaded.fingerprints()
        if changed := [
            name for name in self.task.sources if found[name] != self.fingerprints[name]
        ]:
            raise InputError(
                f"The images or labels of {', '.join(changed)} differ from those this checkpoint "
                "was trained on, so nothing tells which were held out. Give the original --data."
            )
        return loaded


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


def load_checkpoint(path: str | Path, device: str = "auto") -> Checkpoint:
    """Open a run folder or a checkpoint file. No stored code runs.

    Nothing is downloaded but a frozen run's encoder, if it is not cached when an image needs it.
    """
    path = checkpoint_file(path)
    weights, metadata = read_tensors(path)
    description = _description(path, metadata)
    network = empty_network(description.architecture)
    network.load_state_dict(weights)
    place(network.eval(), resolve_device(device))
    selection = TypeAdapter(Selection).validate_python(metadata["selection"])
    # Version 1 has no such field, so there the files beside it have to tell.
    has_no_result = (path.parent / "config.json").exists() and not (
        path.parent / "result.json"
    ).exists()
    if not (finished := metadata.get("finished", not has_no_result)):
        warn(
            f"The run of {path} is unfinished: these are its best weights so far, from step "
            f"{selection.step:,} of {description.config.steps:,}. Its `fit` command resumes it."
        )
    return Checkpoint(
        **vars(description),
        path=path,
        selection=selection,
        network=network,
        finished=finished,
        format_version=metadata["format_version"],
    )


def read_description(path: str | Path) -> Description:
    """What a checkpoint says of itself, without building its network."""
    path = checkpoint_file(path)
    return _description(path, read_tensors(path)[1])


def checkpoint_file(path: str | Path) -> Path:
    path = Path(path) / BEST if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise InputError(
            f"There is no checkpoint at {path}. Give the --out folder of an `edm-train fit` run "
            "that has reached its first evaluation."
        )
    return path


def _description(path: Path, metadata: Mapping[str, Any]) -> Description:
    if "architecture" not in metadata:
        raise InputError(f"{path} is state for resuming `fit`. Give the run folder instead.")
    return TypeAdapter(Description).validate_python(metadata)
