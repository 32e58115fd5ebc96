"""A trained run as it is stored: its weights, its result and its table of images."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import torch
from pandas import DataFrame
from pydantic import TypeAdapter

from edm_train.base import display
from edm_train.base.devices import resolve_device
from edm_train.base.errors import InputError, warn
from edm_train.base.words import counted
from edm_train.config import formats
from edm_train.data.catalog import Catalog
from edm_train.data.image_table import ImageTable
from edm_train.data.layouts.discover import open_catalog
from edm_train.data.scope import in_scope, respelled
from edm_train.networks.classifier import Network, empty_network, place
from edm_train.networks.extraction import Extractor
from edm_train.run import migrations
from edm_train.run.checkpoint import BEST, Description, Selection, read_tensors
from edm_train.run.folder import RunFolder
from edm_train.run.result import RunResult, read_result
from edm_train.run.scores import Score
from edm_train.run.show import describe


@dataclass(frozen=True, repr=False)
class TrainedRun(Description, display.Result):
    """All of a `Model` that `predict`, `evaluate` and `export` build on."""

    path: Path
    """The checkpoint file."""
    selection: Selection
    finished: bool
    """False if the run stopped early or is still going: these are its best weights so far."""
    device: torch.device
    weights: dict[str, torch.Tensor] = field(compare=False)

    @cached_property
    def network(self) -> Network:
        """In evaluation mode. It takes images as `preprocessing` prepares them.

        It is the caller's own copy: changing it changes no answer of this model.
        """
        return self.new_network()

    def new_network(self) -> Network:
        """Like `network`, but built anew and not kept."""
        network = empty_network(self.architecture)
        network.load_state_dict(self.weights)
        network.calibrate(self.selection.temperature)
        place(network.eval(), self.device)
        return network

    @cached_property
    def extractor(self) -> Extractor:
        """Runs the network up to its head, in the fastest runtime and by way of the cache."""
        return Extractor.of(self.new_network())

    @cached_property
    def result(self) -> RunResult:
        if not self._has_result():
            raise InputError(f"{self.path} has no result.json beside it. `evaluate` scores it.")
        return read_result(self.folder)

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.classes

    @property
    def sources(self) -> tuple[str, ...]:
        return self.task.sources

    @property
    def targets(self) -> tuple[str, ...]:
        return self.task.targets

    @property
    def val_accuracy(self) -> float:
        """The unweighted mean of the sources' validation accuracies."""
        return self.selection.val_accuracy

    @property
    def threshold(self) -> float | None:
        """Only in older open-set runs. Newer ones reject by `selection.margin_threshold`."""
        return self.selection.threshold

    @property
    def caveats(self) -> tuple[str, ...]:
        """What any figure about this model should be read with."""
        return tuple(self._caveats())

    def _caveats(self) -> Iterator[str]:
        if not self.finished:
            yield "The run is unfinished: these are its best weights so far."
        if most := self.config.max_images:
            yield f"The run's data is a sample of at most {most:,} images a domain (`max_images`)."
        if self.config.target_informed:
            yield "The run's settings were chosen with the target's images, so it is no blind test."
        if count := len(self.task.target_labels):
            yield f"It trained on {counted(count, 'labelled target image')}, which no score counts."

    def _target_scores(self) -> dict[str, Score]:
        return self.result.target_scores if self._has_result() else {}

    def _has_result(self) -> bool:
        return self.finished and RunFolder(self.folder).result.exists()

    def __str__(self) -> str:
        choice = self.result.encoder_choice if self._has_result() else None
        lines = [str(choice)] if choice else []
        lines.append(f"Source validation accuracy: {self.val_accuracy:.1%}")
        rejects = self.selection.rejection.threshold is not None
        lines += describe(self._target_scores(), rejects)
        if self._has_result() and self.result.teaching:
            lines.append(str(self.result.teaching))
            if self.architecture.adapter or not self.config.frozen:
                lines.append("The cross-validation is of a new head on the starting features.")
        return "\n".join([*lines, *self.caveats])

    def table(self) -> DataFrame:
        """The accuracy on source validation, and on each target."""
        targets = [(name, score.accuracy) for name, score in self._target_scores().items()]
        rows = [("source validation", self.val_accuracy), *targets]
        frame = DataFrame(rows, columns=["domain", "accuracy"])
        return display.with_formats(frame, {"accuracy": display.PERCENT})

    @cached_property
    def images(self) -> ImageTable:
        """The run's table of its images."""
        return self.image_table()

    def image_table(self, data: str | Path | None = None) -> ImageTable:
        """`images`. A checkpoint that has none beside it needs its data, which may be at `data`."""

        def table_of_run(start: str) -> ImageTable:
            return open_run(start).image_table(data)

        stored = RunFolder(self.folder).image_table(self)
        if stored is not None:
            return stored
        return migrations.rebuilt_table(self, self.path, data, self.open_catalog, table_of_run)

    def open_catalog(self, data: str | Path | None = None) -> Catalog:
        """The data that the run remembers, or `data` if that has moved."""
        options = replace(self.config.read_options, rules=self.rules)
        try:
            catalog = open_catalog(data or self.config.data, options)
        except InputError as error:
            if data:
                raise
            raise InputError(f"{error} If the run's data has moved, give `data`.") from error
        return in_scope(respelled(catalog, self.classes), self.config, self.rules)[0]


Run = TypeVar("Run", bound=TrainedRun)


def open_run(run: TrainedRun | str | Path, device: str = "auto") -> TrainedRun:
    """A run folder or a checkpoint file. A run that is open already passes through."""
    if not isinstance(run, TrainedRun):
        return read_run(TrainedRun, run, device)
    return run if device == "auto" else replace(run, device=resolve_device(device))


def read_run(kind: type[Run], path: str | Path, device: str) -> Run:
    path = Path(path).expanduser()
    path = path / BEST if path.is_dir() else path
    if not path.is_file():
        raise InputError(
            f"There is no checkpoint at {path}. Give the `out` folder of an `edm-train fit` run "
            "that has reached its first evaluation."
        )
    weights, metadata = read_tensors(path)
    if "architecture" not in metadata:
        raise InputError(f"{path} is state for resuming `fit`. Give the run folder instead.")
    metadata = formats.checkpoint(metadata, path.parent)
    description = TypeAdapter(Description).validate_python(metadata)
    selection = TypeAdapter(Selection).validate_python(metadata["selection"])
    if not metadata["finished"]:
        warn(
            f"The run of {path} is unfinished: these are its best weights so far, from step "
            f"{selection.step:,} of {description.config.steps:,}. Its `fit` command resumes it."
        )
    return kind(
        **vars(description),
        path=path,
        selection=selection,
        finished=metadata["finished"],
        device=resolve_device(device),
        weights=weights,
    )
