"""The one place where a checkpoint, or data alone, becomes a subject."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from edm_train.augment import AUGMENTATIONS, Restyling
from edm_train.cache import digest, weights_digest
from edm_train.config import Config
from edm_train.console import warn
from edm_train.data.catalog import Catalog
from edm_train.data.discover import open_catalog, open_images
from edm_train.data.partition import Part, Task
from edm_train.data.run_data import open_store, target_part, view_batches
from edm_train.data.store import ImageStore
from edm_train.devices import resolve_device, tune
from edm_train.errors import InputError
from edm_train.features.extractor import Extractor
from edm_train.features.folds import Design
from edm_train.features.models import head_arrays
from edm_train.models.networks import Ensemble, Network
from edm_train.models.preprocessing import Preprocessing
from edm_train.models.small_maps import speed_up_small_maps
from edm_train.runs.checkpoint import Checkpoint, load_checkpoint

Piece = tuple[ImageStore, Part]


def from_checkpoint(
    ckpt: str | Path,
    *,
    data: str | Path | None = None,
    target: str | Path | None = None,
    device: str = "auto",
) -> Extractor:
    """A run's network and images, split as in training. Its features are cached on disk.

    Args:
        ckpt: A run folder or a checkpoint file.
        data: Where the run's data has moved.
        target: One of the run's targets, or a new folder of images, labelled or not.
        device: auto, cpu, cuda or cuda:INDEX.
    """
    checkpoint = load_checkpoint(ckpt, device)
    task, config, network = checkpoint.task, checkpoint.config, checkpoint.network
    targets, folder = task.targets, None
    if target is not None:
        targets, folder = locate_target(checkpoint.open_catalog(data), task, target)
    loaded = replace(checkpoint, task=replace(task, targets=targets)).load_data(data)
    pieces = [(loaded.store, part) for part in loaded.parts]
    if folder is not None:
        pieces.append(new_target(checkpoint, folder, pieces))
    members = network.members if isinstance(network, Ensemble) else [network]
    tune(resolve_device(device))
    return replace(
        gather(pieces, task.sources, resolve_device(device), str(ckpt)),
        classes=task.classes,
        head=head_arrays([member.head for member in members]),
        open_set=config.setting == "open" or any(part.unknown.any() for _, part in pieces),
        compared=checkpoint.selection.compared,
        design=Design(
            eta=config.eta, alpha_inter=config.alpha_inter, alpha_extra=config.alpha_extra
        ),
        curves=default_curves(config),
        config=config,
        folder=checkpoint.path.parent,
        featurize=featurizer(network, resolve_device(device)),
        network=network,
        weights_key=digest(checkpoint.architecture, weights_digest(network)),
    )


def default_curves(config: Config) -> tuple[str, ...]:
    """EDM and Inter, unless the run was trained with another kind of synthetic domain."""
    own = AUGMENTATIONS.get(config.augment)
    if own is None or not own.adds_domain or own.recrops or issubclass(own, Restyling):
        return Extractor.curves
    return own.name, "edm"


def featurizer(network: Network, device: torch.device) -> Callable[[Tensor], Tensor]:
    if device.type == "cpu":
        network = deepcopy(network)  # The Lipschitz bound needs the original's plain layers.
        speed_up_small_maps(network)
    return network.features


def from_data(data: str | Path, *, target: str | None = None, image_size: int = 64) -> Extractor:
    """Images without a model, which is enough for style space."""
    catalog, config = open_catalog(data), Config(data=str(data), image_size=image_size)
    targets = () if target is None else (catalog.domains[catalog.find_domain(target)],)
    sources = tuple(name for name in catalog.domains if name not in targets)
    if not sources:
        raise InputError(f"{data} has no domain besides the target. Add a source.")
    task = Task(catalog.classes, sources, targets, "random", 0, config.val_fraction)
    store = open_store(catalog, config, Preprocessing(image_size), skip_unreadable=True)
    pieces = [(store, target_part(task, store, name)) for name in sources + targets]
    return replace(gather(pieces, sources, torch.device("cpu"), str(data)), classes=catalog.classes)


def locate_target(
    catalog: Catalog, task: Task, target: str | Path
) -> tuple[tuple[str, ...], Path | None]:
    """The domain of the run's data that `target` names, or else the folder."""
    if isinstance(target, Path) and target.is_dir():
        return (), target
    try:
        name = catalog.domains[catalog.find_domain(str(target))]
    except InputError as error:
        if not Path(target).is_dir():
            raise InputError(f"{error} Or give a folder of images.") from error
        return (), Path(target)
    if name in {catalog.domains[catalog.find_domain(source)] for source in task.sources}:
        raise InputError(
            f"The model was trained on {name}, so it is no target. "
            f"Choose {' or '.join([*task.targets, 'a folder of new images'])}."
        )
    return (name,), None


def new_target(checkpoint: Checkpoint, folder: Path, known: Sequence[Piece]) -> Piece:
    task, name = replace(checkpoint.task, class_split=None), folder.resolve().name
    name = f"{name} (new)" if name in task.sources else name
    catalog = open_images([folder], name)
    for problem in catalog.problems:
        warn(problem)
    store = open_store(catalog, checkpoint.config, checkpoint.preprocessing, skip_unreadable=True)
    part = target_part(task, store, catalog.domains[0])
    if part.unknown.any() and (part.labels < 0).all():
        warn(f"No folder in {folder} is named after a class, so its images count as unlabelled.")
        part = replace(part, unknown=np.zeros_like(part.unknown))
    seen = {bytes(row) for own, p in known if p.split == "train" for row in own.digests[p.rows]}
    if repeated := sum(bytes(row) in seen for row in store.digests[part.rows]):
        warn(f"The model was trained on {repeated:,} of the {len(part):,} images in {folder}.")
    return store, part


def gather(
    pieces: Sequence[Piece], sources: Sequence[str], device: torch.device, name: str
) -> Extractor:
    """The pieces' images, one after another, as a subject that has no model yet."""
    sizes = [len(part) for _, part in pieces]
    piece = np.repeat(np.arange(len(pieces)), sizes)
    store_row = np.concatenate([part.rows for _, part in pieces])
    digests = np.concatenate([store.digests[part.rows] for store, part in pieces])
    preprocessing = pieces[0][0].preprocessing

    def images(rows: np.ndarray) -> Tensor:
        batches: list[Tensor] = []
        for index in np.unique(piece[rows]):
            batches += view_batches(pieces[index][0], store_row[rows[piece[rows] == index]], device)
        return torch.cat(batches)[piece[rows].argsort(kind="stable").argsort()]

    domain = np.repeat([part.domain for _, part in pieces], sizes)
    return Extractor(
        name=name,
        domain=domain,
        role=np.where(np.isin(domain, sources), "source", "target"),
        split=np.repeat([part.split for _, part in pieces], sizes),
        label=np.concatenate([part.labels for _, part in pieces]),
        images=images,
        images_key=lambda rows: digest(preprocessing, digests[rows]),
        preprocessing=preprocessing,
    )
