"""The features of fixed augmented copies of the training images, each extracted once."""

import inspect
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from edm_train.augment import Augmentation
from edm_train.augment.restyling import ExtrapolatedStyles
from edm_train.base.cache import digest
from edm_train.base.randomness import stream
from edm_train.config import Config
from edm_train.data.run_data import Sources
from edm_train.networks.extraction import Extractor, Images

USUAL_SETTINGS = "crop_area", "flip", "color_jitter", "grayscale"


def view_table(
    extractor: Extractor, sources: Sources, config: Config, augmentation: Augmentation, view: int
) -> np.ndarray:
    """One row for each image of the store: for a training image, that of its `view`-th copy.

    Each copy is in a synthetic domain of its own. The image and `split_seed` decide which, and not
    `seed`, so that the runs of a study share their copies.
    """
    store = sources.store
    parts = sources.training_parts
    rows = np.concatenate([part.rows for part in parts])
    domains = np.repeat(np.arange(len(parts)), [len(part) for part in parts])

    def alter(images: Tensor, places: np.ndarray) -> Tensor:
        digests = store.digests[rows[places]].tolist()
        rngs = (stream(config.split_seed, view, *of_image) for of_image in digests)
        return augmentation.apply_each(images, torch.from_numpy(domains[places]), rngs)

    # The cache's key: everything besides the image itself that decides its copy.
    settings = [getattr(config, name) for name in (*augmentation.settings, *USUAL_SETTINGS)]
    mixed = config.batch_domains(len(parts))
    if mixed < len(parts) and isinstance(augmentation, ExtrapolatedStyles):
        settings.append(mixed)
    source_rows = [part.rows for part in parts] if augmentation.reads_sources else []
    domains_read = [digest(store.digests[read]) for read in (*source_rows, *sources.targets)]
    variant = _definition(augmentation), settings, domains_read, config.split_seed, view

    table = np.zeros((len(store.catalog), extractor.width), np.float32)
    table[rows] = extractor.cached(Images.of(store, rows), alter, variant)
    return table


def _definition(augmentation: Augmentation) -> str:
    """A built-in augmentation is known by its name. A user's may be edited, so by its code too."""
    kind = type(augmentation)
    if kind.__module__.startswith("edm_train."):
        return augmentation.name
    try:
        code = Path(inspect.getfile(kind)).read_bytes()
    except (OSError, TypeError):  # Defined at a prompt: its copies serve this run alone.
        code = np.random.default_rng().bytes(16)
    return digest(augmentation.name, code)
