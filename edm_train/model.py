"""`Model`: the one handle on a trained run."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from pandas import DataFrame
from pydantic import TypeAdapter

from edm_train import display, migrations
from edm_train.data.catalog import Catalog
from edm_train.data.discover import open_catalog
from edm_train.data.partition import fingerprint
from edm_train.data.run_data import (
    RunData,
    labelled_part,
    open_store,
    recorded_sources,
    target_part,
    unseen,
)
from edm_train.data.scope import in_scope, is_folder, open_folder, respelled
from edm_train.data.spelling import counted, some
from edm_train.devices import resolve_device
from edm_train.errors import InputError, warn
from edm_train.inference.scores import Score, describe
from edm_train.models.extraction import Extractor
from edm_train.models.networks import Network, empty_network, place
from edm_train.runs.checkpoint import BEST, Description, Selection, read_tensors
from edm_train.runs.folder import RunFolder
from edm_train.runs.record import Record, read_record
from edm_train.runs.result import Result, read_result

if TYPE_CHECKING:
    from edm_train.inference.evaluate import Scores
    from edm_train.inference.export import Export


@dataclass(frozen=True, repr=False)
class Model(Description, display.Result):
    """A trained run, from `fit` or `load_checkpoint`.

    The keys of its `result.json`, such as `target_accuracy`, are attributes too.
    """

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
        return self._new_network()

    def _new_network(self) -> Network:
        network = empty_network(self.architecture)
        network.load_state_dict(self.weights)
        network.calibrate(self.selection.temperature)
        place(network.eval(), self.device)
        return network

    @cached_property
    def extractor(self) -> Extractor:
        """Runs the network up to its head, in the fastest runtime and by way of the cache."""
        return Extractor.of(self._new_network())

    @cached_property
    def result(self) -> Result:
        if not self._has_result():
            raise InputError(f"{self.path} has no result.json beside it. `evaluate` scores it.")
        return read_result(self.folder)

    def __getattr__(self, name: str) -> Any:
        if name not in Result.__annotations__:
            raise AttributeError(f"'Model' object has no attribute '{name}'")
        return getattr(self.result, name)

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
        lines += describe(self._target_scores(), self.threshold)
        if self._has_result() and (taught := self.result.teaching):
            lines.append(str(taught))
            if self.architecture.adapter or not self.config.frozen:
                lines.append("The cross-validation is of a new head on the starting features.")
        return "\n".join([*lines, *self.caveats])

    def table(self) -> DataFrame:
        """The accuracy on source validation, and on each target."""
        targets = [(name, score.accuracy) for name, score in self._target_scores().items()]
        rows = [("source validation", self.val_accuracy), *targets]
        frame = DataFrame(rows, columns=["domain", "accuracy"])
        return display.with_formats(frame, {"accuracy": display.PERCENT})

    def predict(self, images: Any, **options: Any) -> DataFrame:
        """The label and confidence of a path, paths, PIL images or a tensor."""
        from edm_train.inference.predict import predict

        return predict(self, images, **options)

    def evaluate(self, data: str | Path | None = None, **options: Any) -> "Scores":
        """Accuracy per domain and class, on the run's own data or on `data`."""
        from edm_train.inference.evaluate import evaluate

        return evaluate(self, data, **options)

    def export(self, out: str | Path, **options: Any) -> "Export":
        """Write an ONNX file, and check it against this model."""
        from edm_train.inference.export import export

        return export(self, out, **options)

    @cached_property
    def images(self) -> Record:
        """The run's record of its images."""
        return self.record()

    def record(self, data: str | Path | None = None) -> Record:
        """`images`. A checkpoint that has none beside it needs its data, which may be at `data`."""
        stored = read_record(RunFolder(self.folder).record, self.data_key)
        return stored or migrations.rebuilt_record(self, data)

    def open_catalog(self, data: str | Path | None = None) -> Catalog:
        """The data that the run remembers, or `data` if that has moved."""
        options = replace(self.config.read_options, format_version=self.format_version)
        try:
            catalog = open_catalog(data or self.config.data, options)
        except InputError as error:
            if data:
                raise
            raise InputError(f"{error} If the run's data has moved, give `data`.") from error
        return in_scope(respelled(catalog, self.classes), self.config, self.format_version)[0]

    def load_data(
        self, data: str | Path | None = None, target: str | Path | None = None
    ) -> RunData:
        """The source images as the run recorded them, and the target images that it has not seen.

        `target` picks a domain of the data, or names a new folder of images.
        """
        task, config, record = self.task, self.config, self.record(data)
        kept = RunFolder(self.folder).labelled_files(task)
        store = open_store(self.open_catalog(data), config, self.preprocessing, True, kept)
        sources, target_store, caveats = recorded_sources(record, task, store), store, []
        if lost := [part.domain for part in (*sources.train, *sources.val) if not len(part)]:
            raise InputError(
                f"The images of {lost[0]} differ from those this model was trained on. "
                "Give the original `data`."
            )
        expected = int(((record.split == "train") | (record.split == "val")).sum())
        labelled = labelled_part(task, store)
        if (gone := expected - sum(map(len, [*sources.train, *sources.val, labelled]))) > 0:
            caveats.append(f"{gone:,} of the run's images are gone or changed, and left out.")

        if target is None:
            names = [name for name in task.targets if store.catalog.has_domain(name)]
            if absent := [name for name in task.targets if name not in names]:
                warn(f"The data no longer has the target {some(absent)}.")
        elif name := self._domain_named(store.catalog, target):
            names = [name]
        else:
            path = Path(target).expanduser().resolve()
            folder = open_folder(path, task.classes, task.sources, config.read_options)
            target_store = open_store(folder, config, self.preprocessing, True)
            task, names = replace(task, class_split=None), [*folder.domains]
        parts = [target_part(task, target_store, name) for name in names]
        found = {part.domain: fingerprint([part], target_store.digests) for part in parts}
        changed = [name for name, now in found.items() if self.fingerprints.get(name, now) != now]
        if changed:
            caveats.append(f"The target {some(changed)} has changed since training.")
        test, copied = unseen(record, target_store, parts)
        copies = {part.domain: len(part) for part in copied}
        if counts := [f"{counted(n, 'image')} of {name}" for name, n in copies.items() if n]:
            caveats.append(f"Left out, as trained on or nearly the same: {some(counts)}.")
        task, told = replace(self.task, targets=tuple(names)), (*self.caveats, *caveats)
        fingerprints = self.fingerprints | found
        return RunData(
            task, sources, labelled, test, copies, record, fingerprints, target_store, told
        )

    def _domain_named(self, catalog: Catalog, target: str | Path) -> str | None:
        """The run's name for the domain that `target` means. None for a folder elsewhere."""
        folder, name = Path(target).expanduser().resolve(), str(target)
        if folder.parent == Path(catalog.location) and catalog.has_domain(folder.name):
            name = folder.name
        elif is_folder(folder) and (isinstance(target, Path) or not catalog.has_domain(name)):
            return None
        try:
            index = catalog.find_domain(name)
        except InputError as error:
            raise InputError(f"{error} Or give a folder of images.") from error
        own = (name for name in self.sources + self.targets if catalog.has_domain(name))
        name = next((n for n in own if catalog.find_domain(n) == index), catalog.domains[index])
        if name in self.sources:
            raise InputError(
                f"The model was trained on {name}, so it is no target. "
                f"Choose {some([*self.targets, 'a folder of new images'], separator=' or ')}."
            )
        return name


def load_checkpoint(path: Model | str | Path, device: str = "auto") -> Model:
    """Open a run folder or a checkpoint file. No stored code runs.

    Nothing is downloaded but a frozen run's encoder, if it is not cached when an image needs it.
    """
    if isinstance(path, Model):
        return path if device == "auto" else replace(path, device=resolve_device(device))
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
    metadata = migrations.checkpoint(metadata, path.parent)
    description = TypeAdapter(Description).validate_python(metadata)
    selection = TypeAdapter(Selection).validate_python(metadata["selection"])
    if not metadata["finished"]:
        warn(
            f"The run of {path} is unfinished: these are its best weights so far, from step "
            f"{selection.step:,} of {description.config.steps:,}. Its `fit` command resumes it."
        )
    return Model(
        **vars(description),
        path=path,
        selection=selection,
        finished=metadata["finished"],
        device=resolve_device(device),
        weights=weights,
    )
