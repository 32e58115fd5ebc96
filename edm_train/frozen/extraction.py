"""A frozen encoder's features of images: from memory, from the cache, or computed."""

from collections.abc import Callable, Iterable, Iterator
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from edm_train.cache import cached_rows, digest
from edm_train.data.run_data import view_batches
from edm_train.data.store import ImageStore
from edm_train.devices import upload
from edm_train.errors import InputError
from edm_train.frozen.encoder import Encoder
from edm_train.models.kernels import fast_linear
from edm_train.models.preprocessing import Preprocessing

FEATURES_PER_BATCH = 4_096

_in_memory: WeakKeyDictionary[ImageStore, dict[Encoder, tuple[np.ndarray, np.ndarray]]]
_in_memory = WeakKeyDictionary()


@torch.no_grad()
def encode(encoder: Encoder, batches: Iterable[Tensor]) -> np.ndarray:
    """The features of batches of normalised images, computed afresh."""
    outputs = []
    for images in batches:
        module = encoder.module(images.device)
        with fast_linear():
            outputs.append(module(images))
    features = torch.cat(outputs).cpu().numpy()
    if not np.isfinite(features).all():
        raise InputError(f"{encoder.backbone} gives NaN or infinite features. Check its weights.")
    return features


def cached_features(
    encoder: Encoder,
    preprocessing: Preprocessing,
    digests: np.ndarray,
    batches: Callable[[np.ndarray], Iterable[Tensor]],
    variant: object = None,
) -> np.ndarray:
    """A row for each image, named by its row of `digests`.

    `batches` yields the normalised images at some places of `digests`. It is called several times,
    in any order, and only for images that are not cached. `variant` names a change to the images.
    """
    key = digest(encoder.backbone, encoder.digest, encoder.mean_patch, preprocessing.key, variant)
    return cached_rows(
        key,
        digests,
        encoder.width,
        lambda some: encode(encoder, batches(some)),
        "Extracting features",
    )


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
        table[missing] = cached_features(
            encoder,
            store.preprocessing,
            store.digests[missing],
            lambda some: view_batches(store, missing[some], device),
        )
        is_filled[missing] = True
    return table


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
