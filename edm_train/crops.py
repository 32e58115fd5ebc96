"""Getting a batch's pixels to the device, cropped and resized: on the host, or on the device."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from edm_train.augmentation import ASPECT_LIMIT
from edm_train.data.store import ImageStore, map_rows
from edm_train.devices import upload
from edm_train.preprocessing import unit_range

RESIDENT_SHARE = 0.4
"""The most of a GPU's free memory that images may take."""


def host_crops(store: ImageStore, rows: np.ndarray, boxes: np.ndarray) -> Tensor:
    """B×S×S×3 bytes, resized as Pillow does: bilinear, with antialiasing."""
    size = store.preprocessing.image_size

    def crop(index: int) -> Tensor:
        top, left, height, width = boxes[index]
        region = store.picture(rows[index])[top : top + height, left : left + width]
        pixels = torch.from_numpy(np.ascontiguousarray(region))[None].permute(0, 3, 1, 2)
        return interpolate(pixels, size, mode="bilinear", antialias=True).permute(0, 2, 3, 1)

    indices = np.arange(len(rows))
    decodes = store.packed_copies is None
    return torch.cat(list(map_rows(crop, indices) if decodes else map(crop, indices.tolist())))


class ResidentImages:
    """Training pictures kept on the device, so that a step uploads only a few numbers."""

    def __init__(
        self, store: ImageStore, rows: np.ndarray, cropped: bool, device: torch.device
    ) -> None:
        self.size = store.preprocessing.image_size
        self.device = device
        self.crop: Callable[..., Tensor] = resized_crops
        self.slots = np.zeros(len(store.catalog), np.int64)
        self.slots[rows] = np.arange(len(rows))
        if not cropped:
            self.pixels = torch.from_numpy(store.views(rows)).to(device)
            return
        shapes = store.shapes[rows]
        areas = shapes.prod(axis=1)
        self.starts_and_widths = np.column_stack([areas.cumsum() - areas, shapes[:, 1]])
        # No crop is longer than this, so shapes are the same at every step.
        longest = np.ceil((shapes.min(axis=1) + 1) * ASPECT_LIMIT)
        self.window = int(np.minimum(shapes.max(axis=1), longest).max())
        pictures = np.concatenate([store.picture(row).reshape(-1, 3) for row in rows])
        self.pixels = torch.from_numpy(pictures).to(device)

    @staticmethod
    def fit(store: ImageStore, rows: np.ndarray, cropped: bool, device: torch.device) -> bool:
        """Whether the cache has these pictures, and a GPU has room for them."""
        if (
            device.type != "cuda"
            or (store.packed_copies if cropped else store.packed_views) is None
        ):
            return False
        views = len(rows) * store.preprocessing.image_size**2
        pixels = store.shapes[rows].prod(axis=1).sum() if cropped else views
        return 3 * pixels < RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]

    def images(self, rows: np.ndarray, boxes: np.ndarray | None) -> Tensor:
        """B×3×S×S values from 0 to 1."""
        slots = self.slots[rows]
        if boxes is None:
            return unit_range(self.pixels[upload(slots, self.device)])
        places = upload(np.column_stack([self.starts_and_widths[slots], boxes]), self.device)
        return self.crop(self.pixels, places, self.window, self.size)


def resized_crops(pixels: Tensor, places: Tensor, window: int, size: int) -> Tensor:
    """`host_crops` for a whole batch, as a gather and two matrix products.

    `pixels` is P×3, pictures end to end. A row of `places` holds a picture's start and width and
    its crop's top, left, height and width.
    """
    start, stride, top, left, height, width = places[..., None].unbind(1)
    steps = torch.arange(window, device=pixels.device)
    row_starts = start + (top + steps.minimum(height - 1)) * stride
    columns = left + steps.minimum(width - 1)
    regions = unit_range(pixels[row_starts[:, :, None] + columns[:, None, :]])
    down, across = (_resampling(length, window, size)[:, None] for length in (height, width))
    return (down @ regions @ across.mT).clamp(0, 1)


def _resampling(length: Tensor, window: int, size: int) -> Tensor:
    """B×size×window triangle filters that take the first `length` (B×1) pixels to `size`."""
    scale = length[..., None] / size
    centres = (torch.arange(size, device=length.device)[:, None] + 0.5) * scale
    sources = torch.arange(window, device=length.device) + 0.5
    weights = (1 - (sources - centres).abs() / scale.clamp_min(1)).clamp_min(0)
    weights = weights * (sources < length[..., None])
    return weights / weights.sum(2, keepdim=True)
