"""Getting a batch's pixels to the device, cropped and resized: on the host, or on the device."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from edm_train.augment.basic import ASPECT_LIMIT
from edm_train.base.console import track
from edm_train.base.devices import upload
from edm_train.data.images.preprocessing import unit_range
from edm_train.data.images.store import ImageStore, map_rows

T = TypeVar("T")

RESIDENT_SHARE = 0.4
"""The most of a GPU's free memory that images may take."""

# In a batch, each crop costs as much as the largest, so large ones are left to the host. A crop's
# reduction is its side divided by the input's. These limits were set by hand.
CHEAP_REDUCTION = 2
"""Up to this, a crop is always made in the batch."""
LARGEST_REDUCTION = 4
"""Beyond this, it never is."""
RARE_SHARE = 0.01
"""Between the two, this share of the pictures, the largest, is left to the host."""

UPLOAD_IMAGES = 256


def host_crops(store: ImageStore, rows: np.ndarray, boxes: np.ndarray) -> Tensor:
    """B×S×S×3 bytes, resized as Pillow does: bilinear, with antialiasing."""
    size = store.preprocessing.image_size
    return torch.cat(_map_regions(lambda _, region: _resized(region, size), store, rows, boxes))


def _resized(region: np.ndarray, size: int) -> Tensor:
    pixels = torch.from_numpy(np.ascontiguousarray(region))[None].permute(0, 3, 1, 2)
    return interpolate(pixels, size, mode="bilinear", antialias=True).permute(0, 2, 3, 1)


def _map_regions(
    function: Callable[[int, np.ndarray], T], store: ImageStore, rows: np.ndarray, boxes: np.ndarray
) -> list[T]:
    def visit(index: int) -> T:
        top, left, height, width = boxes[index]
        return function(index, store.picture(rows[index])[top : top + height, left : left + width])

    indices = np.arange(len(rows))
    decodes = store.packed_copies is None
    return list(map_rows(visit, indices) if decodes else map(visit, indices.tolist()))


class StreamedImages:
    """Training pictures left on the host, which sends a GPU each batch's regions to resize.

    `stage` is the host's work, and may run ahead on a thread. `images` is the device's.
    """

    def __init__(
        self,
        store: ImageStore,
        rows: np.ndarray,
        cropped: bool,
        device: torch.device,
        squeezed: bool = False,
    ) -> None:
        self.store, self.size, self.device = store, store.preprocessing.image_size, device
        self.crop: Callable[..., Tensor] = resized_crops
        self.batched = device.type != "cpu"
        """A CPU resizes bytes one picture at a time faster than it does floats in a batch."""
        largest = int(_windows(_shapes(store, rows, cropped), squeezed).max())
        self.window = min(largest, CHEAP_REDUCTION * self.size)

    def stage(self, rows: np.ndarray, boxes: np.ndarray | None) -> Tensor:
        if boxes is None:
            return torch.as_tensor(self.store.views(rows))
        if not self.batched:
            return host_crops(self.store, rows, boxes)
        shape = len(rows), self.window, self.window, 3
        staged = torch.empty(shape, dtype=torch.uint8, pin_memory=self.device.type == "cuda")
        frames = staged.numpy()

        def pack(index: int, region: np.ndarray) -> None:
            if max(region.shape[:2]) > self.window:
                region = _resized(region, self.size)[0].numpy()
            frames[index, : region.shape[0], : region.shape[1]] = region

        _map_regions(pack, self.store, rows, boxes)
        return staged

    def images(self, rows: np.ndarray, boxes: np.ndarray | None, staged: Tensor | None) -> Tensor:
        """B×3×S×S values from 0 to 1."""
        assert staged is not None
        pixels = upload(staged, self.device)
        if boxes is None or not self.batched:
            return unit_range(pixels)
        places, sides = np.zeros((len(rows), 6), np.int64), boxes[:, 2:]
        places[:, 0], places[:, 1] = np.arange(len(rows)) * self.window**2, self.window
        places[:, 4:] = np.where(sides.max(axis=1, keepdims=True) > self.window, self.size, sides)
        return self.crop(pixels.view(-1, 3), upload(places, self.device), self.window, self.size)


class ResidentImages:
    """Training pictures kept on the device, so that a step uploads only a few numbers.

    Those too large to crop in a batch stay on the host, and `stage` crops them there.
    """

    def __init__(
        self,
        store: ImageStore,
        rows: np.ndarray,
        cropped: bool,
        device: torch.device,
        squeezed: bool = False,
    ) -> None:
        self.store, self.size, self.device = store, store.preprocessing.image_size, device
        self.crop: Callable[..., Tensor] = resized_crops
        rows = _small_enough(store, rows, cropped, squeezed)
        self.slots = np.full(len(store.catalog), -1)
        self.slots[rows] = np.arange(len(rows))
        shapes = _shapes(store, rows, cropped)
        areas = shapes.prod(axis=1)
        self.starts_and_widths = np.column_stack([areas.cumsum() - areas, shapes[:, 1]])
        self.window = int(_windows(shapes, squeezed).max())
        self.pixels = torch.empty((int(areas.sum()), 3), dtype=torch.uint8, device=device)
        # A few at a time, so that the host never holds them all.
        for first in track(range(0, len(rows), UPLOAD_IMAGES), "Uploading images", None):
            some, start = rows[first : first + UPLOAD_IMAGES], self.starts_and_widths[first, 0]
            pictures = map_rows(store.picture, some) if cropped else store.views(some)
            pixels = np.concatenate([picture.reshape(-1, 3) for picture in pictures])
            self.pixels[start : start + len(pixels)] = torch.from_numpy(pixels)

    @staticmethod
    def fit(
        store: ImageStore,
        rows: np.ndarray,
        cropped: bool,
        device: torch.device,
        squeezed: bool = False,
    ) -> bool:
        """Whether some of these pictures can be cropped in a batch, and a GPU has room for them."""
        kept = _small_enough(store, rows, cropped, squeezed)
        needed = 3 * _shapes(store, kept, cropped).prod(axis=1).sum()
        free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
        return bool(0 < needed < RESIDENT_SHARE * free)

    def stage(self, rows: np.ndarray, boxes: np.ndarray | None) -> Tensor | None:
        absent = self.slots[rows] < 0
        if boxes is None or not absent.any():
            return None
        return host_crops(self.store, rows[absent], boxes[absent])

    def images(
        self, rows: np.ndarray, boxes: np.ndarray | None, staged: Tensor | None = None
    ) -> Tensor:
        """B×3×S×S values from 0 to 1."""
        slots = self.slots[rows]
        if boxes is None:
            views = self.pixels.view(-1, self.size, self.size, 3)
            return unit_range(views[upload(slots, self.device)])
        places = np.column_stack([self.starts_and_widths[slots], boxes])
        absent = np.flatnonzero(slots < 0)
        places[absent, 2:] = 0, 0, 1, 1  # Any one pixel, until the host's crop replaces it.
        images = self.crop(self.pixels, upload(places, self.device), self.window, self.size)
        if staged is None and (staged := self.stage(rows, boxes)) is None:
            return images
        large = unit_range(upload(staged, self.device))
        return images.index_copy_(0, upload(absent, self.device), large)


def _shapes(store: ImageStore, rows: np.ndarray, cropped: bool) -> np.ndarray:
    return (
        store.shapes[rows] if cropped else np.full((len(rows), 2), store.preprocessing.image_size)
    )


def _windows(shapes: np.ndarray, squeezed: bool) -> np.ndarray:
    """The longest side that a crop of each picture can have. `draw_boxes` explains `squeezed`."""
    if squeezed:
        return shapes.max(axis=1)
    return np.minimum(shapes.max(axis=1), np.ceil((shapes.min(axis=1) + 1) * ASPECT_LIMIT))


def _small_enough(store: ImageStore, rows: np.ndarray, cropped: bool, squeezed: bool) -> np.ndarray:
    """The rows worth cropping in a batch: a few large pictures must not slow every step."""
    windows = _windows(_shapes(store, rows, cropped), squeezed)
    size = store.preprocessing.image_size
    usual = np.quantile(windows, 1 - RARE_SHARE, method="lower")
    return rows[windows <= np.clip(usual, CHEAP_REDUCTION * size, LARGEST_REDUCTION * size)]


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
