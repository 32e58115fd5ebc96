"""A store's images as normalised batches on a device."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from edm_train.base.devices import upload
from edm_train.data.images.store import ImageStore

PIXELS_PER_BATCH = {"cpu": 16 * 224**2, "cuda": 256 * 224**2}
"""Enough to fill a GPU, and few enough to stay in a CPU's caches."""
SMALLEST_BATCH = 4
"""However large the images are. Set by hand."""


def view_batches(store: ImageStore, rows: np.ndarray, device: torch.device) -> Iterator[Tensor]:
    """The normalised evaluation views of `rows`, a batch at a time."""
    size = batch_size_for(store.preprocessing.image_size, device)
    for start in range(0, len(rows), size):
        pixels = upload(store.views(rows[start : start + size]), device)
        yield store.preprocessing.normalise_pixels(pixels)


def batch_size_for(image_size: int, device: torch.device) -> int:
    """For inference."""
    return max(PIXELS_PER_BATCH[device.type] // image_size**2, SMALLEST_BATCH)
