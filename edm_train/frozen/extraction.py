"""A frozen encoder's features of a store's images: from memory, from the cache, or computed."""

from collections.abc import Iterable, Iterator
from dataclasses import MISSING, fields
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from edm_train.cache import digest, features_entry
from edm_train.data.run_data import view_batches
from edm_train.data.store import ImageStore
from edm_train.devices import upload
from edm_train.errors import InputError
from edm_train.frozen.cache import FeatureCache
from edm_train.frozen.encoder import Encoder
from edm_train.frozen.onednn import OneDnnLinear
from edm_train.models.preprocessing import Preprocessing

FEATURES_PER_BATCH = 4_096

_in_memory: WeakKeyDictionary[ImageStore, dict[Encoder, tuple[np.ndarray, np.ndarray]]]
_in_memory = WeakKeyDictionary()


def encoded(
    encoder: Encoder, store: ImageStore, rows: np.ndarray, device: torch.device
) -> np.ndarray:
    """The encoder's features of some rows' evaluation views."""
    return feature_table(encoder, store, rows, device)[rows]


def feature_table(
    encoder: Encoder, store: ImageStore, rows: np.ndarray, device: torch.device
) -> np.ndarray:
    """One row for each image of the store, of which at least `rows` are filled in."""
    tables, count = _in_memory.setdefault(store, {}), len(store.catalog)
    if encoder not in tables:
        tables[encoder] = np.zeros((count, encoder.width), np.float32), np.zeros(count, bool)
    table, is_filled = tables[encoder]
    if len(missing := np.unique(rows[~is_filled[rows]])):
        extract(encoder, store, missing, device, cache_of(encoder, store.preprocessing), table)
        is_filled[missing] = True
    return table


def extract(
    encoder: Encoder,
    store: ImageStore,
    rows: np.ndarray,
    device: torch.device,
    cache: FeatureCache,
    table: np.ndarray,
) -> None:
    def compute(some: np.ndarray) -> Iterator[np.ndarray]:
        return encode(encoder, view_batches(store, some, device))

    cache.fill(table, store.digests, rows, compute, "Extracting features")


def cache_of(encoder: Encoder, preprocessing: Preprocessing, *variant: object) -> FeatureCache:
    # Defaults are left out, so that a setting added later keeps every feature extracted so far.
    settings = {f.name: getattr(preprocessing, f.name) for f in fields(preprocessing)}
    defaults = {f.name: f.default for f in fields(preprocessing) if f.default is not MISSING}
    chosen = sorted(item for item in settings.items() if item not in defaults.items())
    return FeatureCache(features_entry(digest(encoder.backbone, encoder.digest, chosen, *variant)))


@torch.no_grad()
def encode(encoder: Encoder, batches: Iterable[Tensor]) -> Iterator[np.ndarray]:
    for images in batches:
        module = encoder.module(images.device)
        with OneDnnLinear():
            features = module(images).cpu().numpy()
        if not np.isfinite(features).all():
            raise InputError(
                f"{encoder.backbone} gives NaN or infinite features. Check its weights."
            )
        yield features


def input_batches(
    encoder: Encoder | None, store: ImageStore, rows: np.ndarray, device: torch.device
) -> Iterator[Tensor]:
    """What a network takes for these rows: their images, or its frozen encoder's features."""
    if encoder is None:
        yield from view_batches(store, rows, device)
        return
    table = feature_table(encoder, store, rows, device)
    for start in range(0, len(rows), FEATURES_PER_BATCH):
        yield upload(table[rows[start : start + FEATURES_PER_BATCH]], device)
