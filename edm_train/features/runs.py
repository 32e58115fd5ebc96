"""The one place where a model, or data alone, becomes a subject."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from edm_train.base.cache import digest, weights_digest
from edm_train.base.devices import tune
from edm_train.base.errors import InputError
from edm_train.base.randomness import stream
from edm_train.config import Config
from edm_train.data.image_table import ImageTable, concatenated
from edm_train.data.images.batches import view_batches
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.data.images.store import ImageStore, read_image
from edm_train.data.layouts.discover import open_catalog
from edm_train.data.opening import open_store
from edm_train.data.partition import Part, Task
from edm_train.data.scope import in_scope, located
from edm_train.data.uses import readable_part, table_of
from edm_train.features.live import with_pictures
from edm_train.features.origin import Origin
from edm_train.features.passes import Passes, Piece, row_reader
from edm_train.features.pictures import Pictures
from edm_train.features.subject import Subject, pick_sources
from edm_train.features.views import STYLE_SETTINGS, Design
from edm_train.networks.classifier import Architecture
from edm_train.networks.head_problem import weighting_of
from edm_train.run.checkpoint import BEST, is_checkpoint
from edm_train.run.loading import load_folder_alone
from edm_train.run.model import Model, load_checkpoint

MOST_TRAINING = 2_000
"""Of a source's training images, where each costs a pass through a fine-tuned network. Estimates
need only a sample of them, whose size was set by hand."""
TRAINING_PER_CLASS = 30
"""With many classes the sample grows to this many for each, so that heads can be fitted to it."""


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
        every_image: Keep all of a fine-tuned run's training images, not only a sample.
        on_demand: Leave `features` and `logits` empty. `label` and `certify` need only a few rows,
            and with a folder as `target` they need none of the run's data.
    """
    model = load_checkpoint(ckpt, device)
    config = model.config
    network = model.extractor.network
    assert network is not None
    chosen = pick_sources(model.sources, sources)
    is_folder_alone = on_demand and data is None and _has_only_folder(model, target)
    loaded = (
        load_folder_alone(model, str(target)) if is_folder_alone else model.load_data(data, target)
    )
    enough = max(MOST_TRAINING, TRAINING_PER_CLASS * len(model.classes))
    most = None if every_image or model.architecture.encoder else enough
    training = [part for part in loaded.sources.train if part.domain in chosen]
    held_out = [part for part in loaded.sources.val if part.domain in chosen]
    pieces = [(loaded.store, sample(part, most)) for part in training]
    pieces += [(loaded.store, part) for part in held_out]
    pieces += [(loaded.target_store, target.test) for target in loaded.targets]
    pieces.append((loaded.store, loaded.sources.taught))
    pieces += [(loaded.target_store, target.copies) for target in loaded.targets]

    tune(model.device)
    table, pictures = gather(pieces, model.classes, model.device)
    passes = Passes(model, pieces)
    pictures.featurize = passes.featurize
    pictures.weights = digest(
        model.architecture, model.extractor.precision, weights_digest(network)
    )
    origin = Origin(
        folder=model.folder,
        data=str(data or config.data),
        locations=target_paths(config) if target is None else {loaded.test[0].domain: str(target)},
        model=model,
        network=network,
        passes=passes,
        design=Design(**config.model_dump(include=set(STYLE_SETTINGS))),
    )
    subject = Subject(
        **table.columns(),
        name=str(model.folder),
        classes=model.classes,
        features=None if on_demand else passes.features(np.arange(len(table))),
        head=network.as_head(model.selection.penalty),
        weighting=weighting_of(config),
        frozen=never_saw_sources(model.architecture),
        compared=model.selection.compared,
        population={} if is_folder_alone else population(model, data, loaded.target_store),
        trained={part.domain: len(part) for part in training if most and len(part) > most},
        caveats=loaded.caveats,
        origin=origin,
    )
    return with_pictures(subject, pictures, config)


def _has_only_folder(model: Model, target: str | Path | None) -> bool:
    """Whether `target` is a folder of images, and the run's own data cannot be opened."""
    if target is None or not Path(target).expanduser().exists():
        return False
    try:
        model.open_catalog()
    except InputError:
        return True
    return False


def sample(part: Part, most: int | None) -> Part:
    shuffled = stream(0, "sample", part.domain).permutation(len(part))
    return part.take(np.sort(shuffled[:most]))


def target_paths(config: Config) -> dict[str, str]:
    """Those of a run's targets that were given as a folder or a file, by their names."""
    paths = [path for path in map(Path, config.target) if path.is_absolute()]
    return {path.name if path.is_dir() else path.stem: str(path) for path in paths}


def never_saw_sources(architecture: Architecture) -> bool:
    """Whether the features come straight from a frozen encoder, and not one that a run trained."""
    encoder = architecture.encoder
    if encoder is None:
        return False
    is_from_a_run = Path(encoder.weights).name == BEST or is_checkpoint(encoder.weights)
    return not (is_from_a_run or architecture.adapter or architecture.neck)


def population(model: Model, data: str | Path | None, store: ImageStore) -> dict[str, int]:
    """The size of each target of which `store` holds only a sample."""
    most = model.config.max_images
    if not most:
        return {}
    whole = replace(model, config=model.config.replace(max_images=None)).open_catalog(data)
    if whole.location != store.catalog.location:  # A new folder, which is taken whole.
        return {}
    sizes = zip(whole.domains, np.bincount(whole.domain).tolist(), strict=True)
    return {name: size for name, size in sizes if size > most and name not in model.sources}


def from_data(
    data: str | Path,
    *,
    target: str | None = None,
    sources: Sequence[str] | None = None,
    image_size: int = 64,
) -> Subject:
    """Pictures without a model, which is enough for style space."""
    catalog = open_catalog(data)
    config = Config(data=str(data), preset="fast", image_size=image_size)
    targets: tuple[str, ...] = ()
    if target is not None:
        config = config.replace(target=located(catalog, str(target)))
        catalog, added = in_scope(catalog, config)
        (name,) = added.values() or config.target
        targets = (catalog.domains[catalog.find_domain(name)],)
    chosen = pick_sources([name for name in catalog.domains if name not in targets], sources)
    if not chosen:
        raise InputError(f"{data} has no domain besides the target. Add a source.")
    task = Task(catalog.classes, tuple(chosen), targets, "random", 0, config.val_fraction)
    preprocessing = Preprocessing(image_size, depths=(), refuses_partial_reads=True)
    store = open_store(catalog, config, preprocessing, skip_unreadable=True, is_new=True)
    parts = [replace(readable_part(task, store, name), use="val") for name in chosen]
    parts += [readable_part(task, store, name) for name in targets]
    pieces = [(store, part) for part in parts]
    table, pictures = gather(pieces, catalog.classes, torch.device("cpu"))
    origin = Origin(locations=dict.fromkeys(targets, str(target)))
    subject = Subject(**table.columns(), name=str(data), classes=catalog.classes, origin=origin)
    return with_pictures(subject, pictures, config)


def gather(
    pieces: Sequence[Piece], classes: Sequence[str], device: torch.device
) -> tuple[ImageTable, Pictures]:
    """The pieces' images, one after another, with no model yet."""
    by_store = groupby(pieces, key=lambda piece: piece[0])
    tables = [table_of(store, [part for _, part in group], classes) for store, group in by_store]
    preprocessing = pieces[0][0].preprocessing
    files = [(store.catalog, row) for store, part in pieces for row in part.rows.tolist()]
    digests = np.concatenate([store.digests[part.rows] for store, part in pieces])

    def read_whole(row: int) -> Image.Image:
        return read_image(*files[row], preprocessing.scale)

    def normalised(store: ImageStore, rows: np.ndarray) -> Tensor:
        return torch.cat([*view_batches(store, rows, device)])

    tensor = row_reader(pieces, normalised)
    pictures = Pictures(tensor, lambda: preprocessing, read_whole=read_whole, digests=digests)
    return concatenated(tables), pictures
