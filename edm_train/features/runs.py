"""The one place where a model, or data alone, becomes a subject."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from edm_train.cache import digest, weights_digest
from edm_train.config import Config
from edm_train.config.settings import Precision
from edm_train.data.discover import open_catalog
from edm_train.data.partition import Part, Task
from edm_train.data.run_data import open_store, target_part, view_batches
from edm_train.data.scope import in_scope, located
from edm_train.data.store import ImageStore, read_image
from edm_train.devices import tune, unrounded
from edm_train.errors import InputError
from edm_train.features.live import Images, with_images
from edm_train.features.subject import Subject, pick_sources
from edm_train.features.views import Design
from edm_train.inference.logits import answers, outputs
from edm_train.model import Model, load_checkpoint
from edm_train.models import extraction
from edm_train.models.preprocessing import Preprocessing
from edm_train.randomness import stream
from edm_train.runs.checkpoint import BEST, is_checkpoint

Piece = tuple[str, ImageStore, Part]
"""Some images, and their role."""

MOST_TRAINING = 2_000
"""Of a source's training images, where each costs a pass. Estimates need only a sample of them."""


def from_checkpoint(
    ckpt: Model | str | Path,
    *,
    data: str | Path | None = None,
    target: str | Path | None = None,
    sources: Sequence[str] | None = None,
    device: str = "auto",
    every_image: bool = False,
    on_demand: bool = False,
) -> Subject:
    """A model and its images, split as its run recorded them. Features are cached on disk.

    Args:
        ckpt: A model, a run folder or a checkpoint file.
        data: Where the run's data has moved.
        target: One of the run's targets, or a new folder of images, labelled or not.
        sources: Which of the run's sources to analyse. By default, all.
        device: auto, cpu, cuda or cuda:INDEX.
        every_image: Keep all of a fine-tuned run's training images, not 2,000 a source.
        on_demand: Leave `features` and `logits` empty. `label` and `certify` need only a few rows.
    """
    model = load_checkpoint(ckpt, device)
    config, network, encoder = model.config, model.extractor.network, model.architecture.encoder
    assert network is not None
    chosen, loaded = pick_sources(model.sources, sources), model.load_data(data, target)
    most = None if every_image or encoder else MOST_TRAINING
    training = [part for part in loaded.sources.train if part.domain in chosen]
    held_out = [part for part in loaded.sources.val if part.domain in chosen]
    pieces = [("source", loaded.store, sample(part, most)) for part in training]
    pieces += [("source", loaded.store, part) for part in held_out]
    pieces += [("target", loaded.target_store, part) for part in loaded.test]
    pieces.append(("taught", loaded.store, loaded.labelled))
    for part in (part for part in loaded.test if loaded.copies[part.domain]):
        copies = target_part(loaded.task, loaded.target_store, part.domain).without(part.rows)
        pieces.append(("seen", loaded.target_store, replace(copies, split="train")))

    tune(model.device)
    table, images = gather(pieces, model.device, str(model.folder))
    passes = Passes(model, pieces)
    images.featurize = passes.featurize
    images.weights = digest(model.architecture, model.extractor.precision, weights_digest(network))
    is_pretrained = encoder is not None and not (
        Path(encoder.weights).name == BEST or is_checkpoint(encoder.weights)
    )
    given = [Path(own) for own in config.target if Path(own).is_absolute()]
    folders = {own.name if own.is_dir() else own.stem: str(own) for own in given}
    table = replace(
        table,
        features=None if on_demand else passes.features(np.arange(len(table.domain))),
        classes=model.classes,
        head=network.as_head(model.selection.penalty),
        frozen=is_pretrained and not (model.architecture.adapter or model.architecture.neck),
        compared=model.selection.compared,
        population=population(model, data, loaded.target_store),
        trained={part.domain: len(part) for part in training if most and len(part) > most},
        caveats=loaded.caveats,
        folder=model.folder,
        data=str(data or config.data),
        locations=folders if target is None else {loaded.test[0].domain: str(target)},
        design=Design(**config.model_dump(include={"eta", "alpha_inter", "alpha_extra"})),
        network=network,
        model=model,
        passes=passes,
    )
    return with_images(table, images, config)


def sample(part: Part, most: int | None) -> Part:
    return part.take(np.sort(stream(0, "sample", part.domain).permutation(len(part))[:most]))


def population(model: Model, data: str | Path | None, store: ImageStore) -> dict[str, int]:
    """The size of each target of which `store` holds only a sample."""
    if not model.config.max_images:
        return {}
    whole = replace(model, config=model.config.replace(max_images=None)).open_catalog(data)
    if whole.location != store.catalog.location:  # A new folder, which is taken whole.
        return {}
    sizes = zip(whole.domains, np.bincount(whole.domain).tolist(), strict=True)
    return {
        n: size for n, size in sizes if size > model.config.max_images and n not in model.sources
    }


class Passes:
    """A model's outputs for any of a subject's rows, by way of the shared cache."""

    def __init__(self, model: Model, pieces: Sequence[Piece]) -> None:
        self.model, self.pieces = model, pieces
        self.is_rounded = model.extractor.precision != "float32"

    def features(self, rows: np.ndarray) -> np.ndarray:
        return self._read(rows, lambda images: outputs(self.model.extractor, images)[0])

    def logits_by_precision(self, rows: np.ndarray) -> dict[Precision | None, np.ndarray]:
        extractor, close_call = self.model.extractor, self.model.selection.close_call
        return {
            extractor.precision: self._read(rows, lambda own: answers(extractor, own, close_call)),
            "float32": self._read(rows, lambda own: outputs(extractor.in_float32, own)[1]),
        }

    def featurize(self, images: Tensor) -> Tensor:
        """For normalised images that are no rows, such as altered ones."""
        extracted = self.model.extractor(images)
        if not self.model.architecture.encoder:
            return extracted
        assert self.model.extractor.network is not None
        with unrounded():
            return self.model.extractor.network.features(extracted)

    def _read(
        self, rows: np.ndarray, measure: Callable[[extraction.Images], np.ndarray]
    ) -> np.ndarray:
        def of_store(store: ImageStore, own: np.ndarray) -> Tensor:
            return torch.from_numpy(measure(extraction.Images.of(store, own)))

        return row_reader(self.pieces, of_store)(rows).numpy()


def from_data(
    data: str | Path,
    *,
    target: str | None = None,
    sources: Sequence[str] | None = None,
    image_size: int = 64,
) -> Subject:
    """Images without a model, which is enough for style space."""
    catalog = open_catalog(data)
    config = Config(data=str(data), preset="fast", image_size=image_size)
    targets: tuple[str, ...] = ()
    if target is not None:
        config = config.replace(target=located(catalog, str(target)))
        catalog, added = in_scope(catalog, config)
        (name,) = added.values() or config.target
        targets = (catalog.domains[catalog.find_domain(name)],)
    if not (chosen := pick_sources([n for n in catalog.domains if n not in targets], sources)):
        raise InputError(f"{data} has no domain besides the target. Add a source.")
    task = Task(catalog.classes, tuple(chosen), targets, "random", 0, config.val_fraction)
    store = open_store(catalog, config, Preprocessing(image_size), skip_unreadable=True)
    roles = dict.fromkeys(chosen, "source") | dict.fromkeys(targets, "target")
    pieces = [(role, store, target_part(task, store, name)) for name, role in roles.items()]
    table, images = gather(pieces, torch.device("cpu"), str(data))
    table = replace(table, classes=catalog.classes, locations=dict.fromkeys(targets, str(target)))
    return with_images(table, images, config)


def gather(pieces: Sequence[Piece], device: torch.device, name: str) -> tuple[Subject, Images]:
    """The pieces' images, one after another, with no model yet."""
    roles, stores, parts = zip(*pieces, strict=True)
    sizes, preprocessing = [*map(len, parts)], stores[0].preprocessing
    files = [(store.catalog, row) for _, store, part in pieces for row in part.rows.tolist()]
    digests = np.concatenate([store.digests[part.rows] for _, store, part in pieces])
    table = Subject(
        name=name,
        domain=np.repeat([part.domain for part in parts], sizes),
        role=np.repeat(roles, sizes),
        split=np.repeat([part.split for part in parts], sizes),
        label=np.concatenate([part.labels for part in parts]),
        unknown=np.concatenate([part.unknown for part in parts]),
        path=np.array([catalog.names[row] for catalog, row in files]),
        digest=np.array([row.tobytes().hex() for row in digests]),
    )

    def read_whole(row: int) -> Image.Image:
        return read_image(*files[row], preprocessing.scale)

    def normalised(store: ImageStore, rows: np.ndarray) -> Tensor:
        return torch.cat([*view_batches(store, rows, device)])

    tensor = row_reader(pieces, normalised)
    return table, Images(tensor, lambda: preprocessing, read_whole=read_whole, digests=digests)


def row_reader(
    pieces: Sequence[Piece], read_store: Callable[[ImageStore, np.ndarray], Tensor]
) -> Callable[[np.ndarray], Tensor]:
    """From a subject's rows to what `read_store` gives for them in their stores."""
    stores = list(dict.fromkeys(store for _, store, _ in pieces))
    owner = np.concatenate([np.full(len(part), stores.index(store)) for _, store, part in pieces])
    store_row = np.concatenate([part.rows for *_, part in pieces])

    def read(rows: np.ndarray) -> Tensor:
        owners = owner[rows]
        found = [read_store(stores[at], store_row[rows[owners == at]]) for at in np.unique(owners)]
        if len(found) == 1:
            return found[0]
        return torch.cat(found)[owners.argsort(kind="stable").argsort()]

    return read
