"""The features of fixed augmented copies of the training images, each extracted once."""

import hashlib
import inspect
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from edm_train.augment import Augmentation
from edm_train.augment.restyling import ExtrapolatedStyles
from edm_train.cache import digest
from edm_train.data.run_data import Sources, batch_size_for, view_batches
from edm_train.frozen.encoder import Encoder
from edm_train.frozen.extraction import cached_features
from edm_train.randomness import stream

USUAL_SETTINGS = "crop_area", "flip", "color_jitter", "grayscale"


def view_table(
    encoder: Encoder, sources: Sources, augmentation: Augmentation, view: int, device: torch.device
) -> np.ndarray:
    """One row for each image of the store: for a training image, that of its `view`-th copy.

    Each copy is in a synthetic domain of its own. The image and --split-seed decide which, and not
    --seed, so that the runs of a study share their copies.
    """
    store, config = sources.store, augmentation.config
    rows = np.concatenate([part.rows for part in sources.train])
    source = np.zeros(len(store.catalog), np.int64)
    for index, part in enumerate(sources.train):
        source[part.rows] = index

    def copies(places: np.ndarray) -> Iterator[Tensor]:
        some, size = rows[places], batch_size_for(store.preprocessing.image_size, device)
        pieces = np.split(some, range(size, len(some), size))
        for piece, images in zip(pieces, view_batches(store, some, device), strict=True):
            rngs = (stream(config.split_seed, view, *store.digests[row].tolist()) for row in piece)
            yield augmentation.apply_each(images, torch.from_numpy(source[piece]), rngs)

    settings = [getattr(config, name) for name in (*augmentation.settings, *USUAL_SETTINGS)]
    if (mixed := config.batch_domains(len(sources.train))) < len(sources.train):
        settings += [mixed] * isinstance(augmentation, ExtrapolatedStyles)

    others = None
    if augmentation.reads_sources:
        others = [digest(store.digests[part.rows]) for part in sources.train]
    variant = _definition(augmentation), settings, others, config.split_seed, view
    table = np.zeros((len(store.catalog), encoder.width), np.float32)
    table[rows] = cached_features(
        encoder, store.preprocessing, store.digests[rows], copies, variant
    )
    return table


def _definition(augmentation: Augmentation) -> str:
    """A built-in augmentation keeps its meaning. A user's is being edited, so its code counts."""
    kind = type(augmentation)
    if kind.__module__.startswith("edm_train."):
        return augmentation.name
    try:
        code = Path(inspect.getfile(kind)).read_bytes()
    except (OSError, TypeError):  # Defined at a prompt: its copies serve this run alone.
        code = np.random.default_rng().bytes(16)
    return f"{augmentation.name} {hashlib.sha256(code).hexdigest()}"
