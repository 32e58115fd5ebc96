"""The one place where a checkpoint, or data alone, becomes a subject."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from edm_train.cache import digest, weights_digest
from edm_train.config import Config
from edm_train.data.catalog import Catalog
from edm_train.data.discover import open_catalog, open_images
from edm_train.data.partition import Part, Task, fingerprint
from edm_train.data.run_data import RunData, open_store, target_part, view_batches
from edm_train.data.scope import in_scope, with_located_targets
from edm_train.data.spelling import counted, plain, some
from edm_train.data.store import ImageStore, read_image
from edm_train.devices import resolve_device, tune
from edm_train.errors import InputError, warn
from edm_train.features.live import Images, with_images
from edm_train.features.models import head_arrays
from edm_train.features.subject import Subject, pick_sources
from edm_train.features.views import Design
from edm_train.frozen.extraction import input_batches
from edm_train.models.networks import Ensemble, Network
from edm_train.models.preprocessing import Preprocessing
from edm_train.models.small_maps import speed_up_small_maps
from edm_train.runs.checkpoint import Checkpoint, load_checkpoint

Piece = tuple[ImageStore, Part]

LARGEST_QUICK = 128
"""The side of the largest images that a CPU can restyle by the thousand."""


def from_checkpoint(
    ckpt: str | Path,
    *,
    data: str | Path | None = None,
    target: str | Path | None = None,
    sources: Sequence[str] | None = None,
    device: str = "auto",
    every_image: bool = False,
) -> Subject:
    """A run's network and images, split as in training. Its features are cached on disk.

    Args:
        ckpt: A run folder or a checkpoint file.
        data: Where the run's data has moved.
        target: One of the run's targets, or a new folder of images, labelled or not.
        sources: Which of the run's sources to analyse. By default, all.
        device: auto, cpu, cuda or cuda:INDEX.
    """
    checkpoint = ckpt if isinstance(ckpt, Checkpoint) else load_checkpoint(ckpt, device)
    task, config, network = checkpoint.task, checkpoint.config, checkpoint.network
    chosen = pick_sources(task.sources, sources)
    catalog = checkpoint.open_catalog(data)
    targets, folder = tuple(name for name in task.targets if has_domain(catalog, name)), None
    if target is not None:
        targets, folder = locate_target(catalog, task, target)
    elif gone := [name for name in task.targets if name not in targets]:
        warn(f"The data no longer has the target {some(gone)}.")
    # A damaged source image still stops this, since that source's fingerprint then differs.
    lenient = config.model_copy(update={"skip_unreadable": True})
    loaded = replace(checkpoint, config=lenient, task=replace(task, targets=targets)).load_data(
        data
    )
    pieces = [(loaded.store, part) for part in loaded.parts]
    if folder is not None:
        pieces.append(new_target(checkpoint, folder))
    pieces = [(s, p) for s, p in pieces if p.domain in chosen or p.domain not in task.sources]

    where = resolve_device(device)
    tune(where)
    members = network.members if isinstance(network, Ensemble) else [network]
    table, images = gather(pieces, chosen, where, str(checkpoint.path.parent))
    images.featurize = featurizer(network, where)
    images.weights = digest(checkpoint.architecture, weights_digest(network))
    stored = frozen_features(checkpoint, pieces, where)
    table = replace(
        table,
        features=stored(np.arange(len(table.domain))) if stored else None,
        classes=task.classes,
        head=head_arrays([member.head for member in members]),
        compared=checkpoint.selection.compared,
        design=Design(
            eta=config.eta, alpha_inter=config.alpha_inter, alpha_extra=config.alpha_extra
        ),
        folder=checkpoint.path.parent,
        caveats=tuple(caveats(checkpoint, loaded, pieces)),
        data=str(catalog.location),
        locations={} if target is None else {table.targets[0]: str(target)},
        network=network,
        model=checkpoint,
    )
    return with_images(table, images, config)


def caveats(checkpoint: Checkpoint, loaded: RunData, pieces: Sequence[Piece]) -> Iterator[str]:
    if not checkpoint.finished:
        yield "The run is unfinished: these are its best weights so far."
    if most := checkpoint.config.max_images:
        yield f"The run's data is a sample of at most {most:,} images a domain (--max-images)."
    if checkpoint.config.target_informed:
        yield "The run's settings were chosen with the target's images, so it is no blind test."
    if labelled := len(checkpoint.task.target_labels):
        yield f"The run trained on {counted(labelled, 'labelled target image')}, left out here."
    changed = [
        part.domain
        for part in loaded.test
        if checkpoint.fingerprints.get(part.domain)
        not in (None, fingerprint([part], loaded.store.digests))
    ]
    if changed:
        change = f"The images or labels of the target {some(changed)} have changed since training."
        warn(change)
        yield change
    seen = {bytes(row) for part in loaded.sources.train for row in loaded.store.digests[part.rows]}
    copies = [
        f"{count:,} of the {len(part):,} images of {part.domain}"
        for store, part in pieces
        if part.split == "test"
        and (count := sum(bytes(r) in seen for r in store.digests[part.rows]))
    ]
    if copies:
        warn(overlap := f"The model was trained on {some(copies)}, which flatters it there.")
        yield overlap


def frozen_features(
    checkpoint: Checkpoint, pieces: Sequence[Piece], device: torch.device
) -> Callable[[np.ndarray], np.ndarray] | None:
    """A frozen run's features, by way of the cache that its encoder shares with all commands."""
    if (encoder := checkpoint.architecture.encoder) is None:
        return None
    encoded = row_reader(pieces, partial(input_batches, encoder, device=device))

    @torch.no_grad()
    def features(rows: np.ndarray) -> np.ndarray:
        return checkpoint.network.features(encoded(rows)).cpu().numpy()

    return features


def featurizer(network: Network, device: torch.device) -> Callable[[Tensor], Tensor]:
    if device.type == "cpu":
        network = deepcopy(network)  # The Lipschitz bound needs the original's plain layers.
        speed_up_small_maps(network)
    return network.features


def from_data(
    data: str | Path,
    *,
    target: str | None = None,
    sources: Sequence[str] | None = None,
    image_size: int = 64,
) -> Subject:
    """Images without a model, which is enough for style space."""
    catalog, config = open_catalog(data), Config(data=str(data), image_size=image_size)
    targets: tuple[str, ...] = ()
    if target is not None:
        config = with_located_targets(catalog, config.replace(target=target))
        catalog, added = in_scope(catalog, config)
        (name,) = added.values() or config.target
        targets = (catalog.domains[catalog.find_domain(name)],)
    sources = tuple(
        pick_sources([name for name in catalog.domains if name not in targets], sources)
    )
    if not sources:
        raise InputError(f"{data} has no domain besides the target. Add a source.")
    task = Task(catalog.classes, sources, targets, "random", 0, config.val_fraction)
    store = open_store(catalog, config, Preprocessing(image_size), skip_unreadable=True)
    pieces = [(store, target_part(task, store, name)) for name in sources + targets]
    table, images = gather(pieces, sources, torch.device("cpu"), str(data))
    return with_images(replace(table, classes=catalog.classes), images, config)


def locate_target(
    catalog: Catalog, task: Task, target: str | Path
) -> tuple[tuple[str, ...], Path | None]:
    """The domain of the run's data that `target` names, or else the folder."""
    folder, name = Path(target), str(target)
    if folder.is_dir():
        is_inside = folder.resolve().parent == Path(catalog.location)
        if is_inside and has_domain(catalog, folder.resolve().name):
            name = folder.resolve().name
        elif isinstance(target, Path) or not has_domain(catalog, name):
            return (), folder
    try:
        index = catalog.find_domain(name)
    except InputError as error:
        raise InputError(f"{error} Or give a folder of images.") from error
    # A domain keeps the run's name for it, however its folder is spelled now.
    names = (n for n in (*task.sources, *task.targets) if has_domain(catalog, n))
    name = next((n for n in names if catalog.find_domain(n) == index), catalog.domains[index])
    if name in task.sources:
        raise InputError(
            f"The model was trained on {name}, so it is no target. "
            f"Choose {' or '.join([*task.targets, 'a folder of new images'])}."
        )
    return (name,), None


def has_domain(catalog: Catalog, name: str) -> bool:
    try:
        catalog.find_domain(name)
    except InputError:
        return False
    return True


def new_target(checkpoint: Checkpoint, folder: Path) -> Piece:
    task, name = replace(checkpoint.task, class_split=None), folder.resolve().name
    name = f"{name} (new)" if plain(name) in map(plain, task.sources) else name
    catalog = open_images([folder], name)
    for problem in catalog.problems:
        warn(problem)
    store = open_store(catalog, checkpoint.config, checkpoint.preprocessing, skip_unreadable=True)
    part = target_part(task, store, catalog.domains[0])
    if part.unknown.any() and (part.labels < 0).all():
        warn(f"No folder in {folder} is named after a class, so its images count as unlabelled.")
        part = replace(part, unknown=np.zeros_like(part.unknown))
    return store, part


def gather(
    pieces: Sequence[Piece], sources: Sequence[str], device: torch.device, name: str
) -> tuple[Subject, Images]:
    """The pieces' images, one after another, as a subject that has no model yet."""
    sizes = [len(part) for _, part in pieces]
    digests = np.concatenate([store.digests[part.rows] for store, part in pieces])
    preprocessing = pieces[0][0].preprocessing

    files = [(store, row) for store, part in pieces for row in part.rows.tolist()]
    domain = np.repeat([part.domain for _, part in pieces], sizes)
    table = Subject(
        name=name,
        domain=domain,
        role=np.where(np.isin(domain, sources), "source", "target"),
        split=np.repeat([part.split for _, part in pieces], sizes),
        label=np.concatenate([part.labels for _, part in pieces]),
        unknown=np.concatenate([part.unknown for _, part in pieces]),
        path=np.array([store.catalog.names[row] for store, row in files]),
        digest=np.array([row.tobytes().hex() for row in digests]),
    )

    def read_whole(row: int):
        store, own = files[row]
        return read_image(store.catalog, own, preprocessing.pixel_range)

    tensor = row_reader(pieces, partial(view_batches, device=device))
    return table, Images(tensor, lambda: preprocessing, read_whole=read_whole, digests=digests)


def row_reader(
    pieces: Sequence[Piece], batches: Callable[[ImageStore, np.ndarray], Iterable[Tensor]]
) -> Callable[[np.ndarray], Tensor]:
    """From a subject's rows to what `batches` gives for them in their stores."""
    stores = list(dict.fromkeys(store for store, _ in pieces))
    owner = np.repeat([stores.index(store) for store, _ in pieces], [len(p) for _, p in pieces])
    store_row = np.concatenate([part.rows for _, part in pieces])

    def read(rows: np.ndarray) -> Tensor:
        found: list[Tensor] = []
        for index in np.unique(owner[rows]):
            found += batches(stores[index], store_row[rows[owner[rows] == index]])
        return torch.cat(found)[owner[rows].argsort(kind="stable").argsort()]

    return read
