"""Getting a batch's pixels to the device, cropped and resized: on the host, or on the device."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from edm_train.augment.basic import ASPECT_LIMIT
from edm_train.console import track
from edm_train.data.store import ImageStore, map_rows
from edm_train.devices import upload
from edm_train.models.preprocessing import unit_range

RESIDENT_SHARE = 0.4
"""The most of a GPU's free memory that images may take."""
LARGEST_REDUCTION = 4
UPLOAD_IMAGES = 256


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
        shapes = _shapes(store, rows, cropped)
        areas = shapes.prod(axis=1)
        self.starts_and_widths = np.column_stack([areas.cumsum() - areas, shapes[:, 1]])
        self.window = _window(shapes)
        self.pixels = torch.empty((int(areas.sum()), 3), dtype=torch.uint8, device=device)
        # A few at a time, so that the host never holds them all.
        for first in track(range(0, len(rows), UPLOAD_IMAGES), "Uploading images", None):
            some, start = rows[first : first + UPLOAD_IMAGES], self.starts_and_widths[first, 0]
            pictures = map_rows(store.picture, some) if cropped else store.views(some)
            pixels = np.concatenate([picture.reshape(-1, 3) for picture in pictures])
            self.pixels[start : start + len(pixels)] = torch.from_numpy(pixels)

    @staticmethod
    def fit(store: ImageStore, rows: np.ndarray, cropped: bool, device: torch.device) -> bool:
        """Whether a GPU has room for these pictures, and none is too large to crop in a batch."""
        shapes = _shapes(store, rows, cropped)
        return (
            device.type == "cuda"
            and _window(shapes) <= LARGEST_REDUCTION * store.preprocessing.image_size
            and 3 * shapes.prod(axis=1).sum() < RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
        )

    def images(self, rows: np.ndarray, boxes: np.ndarray | None) -> Tensor:
        """B×3×S×S values from 0 to 1."""
        slots = self.slots[rows]
        if boxes is None:
            views = self.pixels.view(-1, self.size, self.size, 3)
            return unit_range(views[upload(slots, self.device)])
        places = upload(np.column_stack([self.starts_and_widths[slots], boxes]), self.device)
        return self.crop(self.pixels, places, self.window, self.size)


def _shapes(store: ImageStore, rows: np.ndarray, cropped: bool) -> np.ndarray:
    return (
        store.shapes[rows] if cropped else np.full((len(rows), 2), store.preprocessing.image_size)
    )


def _window(shapes: np.ndarray) -> int:
    """The longest side that any crop can have, which gives every step the same shapes."""
    longest = np.ceil((shapes.min(axis=1) + 1) * ASPECT_LIMIT)
    return int(np.minimum(shapes.max(axis=1), longest).max())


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
