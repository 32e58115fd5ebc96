"""A catalog's images, decoded once into memory-mapped files that runs share.

An entry holds each image twice: its evaluation view, and a shrunken copy of the whole picture for
random crops. Data too large for that keeps only the index, and is decoded on each use.
"""

import hashlib
import math
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
import PIL
from PIL import Image

from edm_train.cache import INDEX, mapped, open_entry
from edm_train.console import note, track
from edm_train.data.catalog import Catalog
from edm_train.data.decode import UndecodableError, decode, decode_with_levels, reason
from edm_train.data.levels import Levels, PixelRange, range_problems
from edm_train.errors import InputError

if TYPE_CHECKING:  # It imports torch, which `check` has no need to wait for.
    from edm_train.models.preprocessing import Preprocessing

T = TypeVar("T")

FORMAT_VERSION = 1
CROP_MARGIN = 256 / 224
TYPICAL_ASPECT = 4 / 3
CHUNK = 256
THREADS_PAY_SECONDS = 5e-4
"""On images quicker than this, threads lose more in waiting for the GIL than they gain."""
DIGEST_BYTES = 16


def map_rows(function: Callable[[int], T], rows: np.ndarray) -> Iterator[T]:
    """In order, on threads (Pillow releases the GIL), with few results in memory at a time."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        for start in range(0, len(rows), CHUNK):
            chunk = rows[start : start + CHUNK].tolist()
            seconds = math.inf
            if len(rows) > CHUNK:  # Long enough to try one row alone.
                began, first = time.perf_counter(), function(chunk.pop(0))
                seconds = time.perf_counter() - began
                yield first
            yield from (pool.map if seconds > THREADS_PAY_SECONDS else map)(function, chunk)


def read_image(catalog: Catalog, row: int, pixel_range: PixelRange | None = None) -> Image.Image:
    try:
        return decode(catalog.files.read(row), pixel_range)
    except (UndecodableError, OSError) as error:
        raise InputError(f"Cannot read {catalog.names[row]}: {reason(error)}.") from error


class ImageStore:
    """Decoded images by catalog row."""

    def __init__(
        self,
        catalog: Catalog,
        preprocessing: "Preprocessing",
        crop_originals: bool = False,
        cache_gb: float = 32,
    ) -> None:
        self.catalog = catalog
        self.preprocessing = preprocessing
        size = preprocessing.image_size
        needed = 3 * len(catalog) * size**2 * (1 + CROP_MARGIN**2 * TYPICAL_ASPECT)
        self._keeps_views = needed <= cache_gb * 1e9
        self._keeps_copies = self._keeps_views and not crop_originals
        view = size, preprocessing.center_crop, preprocessing.keep_aspect, preprocessing.pixel_range
        slot = catalog.location, view, self._keeps_views, self._keeps_copies, *catalog.scope
        stamp = FORMAT_VERSION, PIL.__version__, catalog.files.stamp()
        open_entry(slot, stamp, self._build, self._load, self._is_current)

    def _load(self, entry: Path) -> None:
        with np.load(entry / INDEX) as index:
            self.digests: np.ndarray = index["digests"]
            """Per row: a hash of the encoded file; zeros if even its bytes could not be read."""
            self.shapes: np.ndarray = index["shapes"]
            """Per row: height and width of the picture that random crops are taken from."""
            self.levels: np.ndarray = index["levels"]
            """Per row: its Levels."""
            rows, reasons = index["unreadable"].tolist(), index["reasons"].tolist()
        self.unreadable: dict[int, str] = dict(zip(rows, reasons, strict=True))
        self.offsets = np.concatenate([[0], self.shapes.prod(axis=1).cumsum()])
        """Per row: where its copy starts in `packed_copies`."""
        size, pixels = self.preprocessing.image_size, int(self.offsets[-1])
        self.packed_views: np.ndarray | None = None
        self.packed_copies: np.ndarray | None = None
        if self._keeps_views:
            self.packed_views = mapped(entry / "views", (len(self.catalog), size, size, 3))
        if self._keeps_copies and pixels:
            self.packed_copies = mapped(entry / "copies", (pixels, 3))

    def _is_current(self) -> bool:
        """A network drive's hiccup leaves the stamp as it was, and must not be kept for ever."""
        return all(self.digests[row].any() or self._decode(row).error for row in self.unreadable)

    def range_problems(self) -> list[str]:
        return list(range_problems(self.catalog, self.levels, self.preprocessing.pixel_range))

    def _read(self, row: int) -> Image.Image:
        return read_image(self.catalog, row, self.preprocessing.pixel_range)

    def views(self, rows: np.ndarray) -> np.ndarray:
        """Evaluation views: n×S×S×3 bytes."""
        if self.packed_views is not None:
            return self.packed_views[rows]
        view = self.preprocessing.view
        return np.stack(list(map_rows(lambda row: view(self._read(row)), rows)))

    def picture(self, row: int) -> np.ndarray:
        """What random crops are taken from: H×W×3 bytes."""
        if self.packed_copies is None:
            return np.array(self._read(row))
        pixels = self.packed_copies[self.offsets[row] : self.offsets[row + 1]]
        # A copy, because torch warns when it wraps read-only memory.
        return pixels.reshape(*self.shapes[row], 3).copy()

    def _build(self, entry: Path) -> None:
        count = len(self.catalog)
        note(f"Decoding {count:,} images into {entry.parent}")
        digests = np.zeros((count, DIGEST_BYTES), np.uint8)
        shapes = np.zeros((count, 2), np.int64)
        levels = np.zeros((count, len(Levels())), np.float32)
        unreadable = {}
        decoded = track(map_rows(self._decode, np.arange(count)), "Decoding", count)
        with (entry / "views").open("wb") as views, (entry / "copies").open("wb") as copies:
            for row, image in enumerate(decoded):
                digests[row], shapes[row] = np.frombuffer(image.digest, np.uint8), image.shape
                levels[row] = image.levels
                views.write(image.view)
                copies.write(image.copy)
                if image.error:
                    unreadable[row] = image.error
            for file in views, copies:  # On disk before the index vouches for them.
                file.flush()
                os.fsync(file.fileno())
        np.savez(
            entry / INDEX,
            format_version=FORMAT_VERSION,
            digests=digests,
            shapes=shapes,
            levels=levels,
            unreadable=list(unreadable),
            reasons=list(unreadable.values()),
        )

    def _decode(self, row: int) -> "Decoded":
        size = self.preprocessing.image_size
        digest = bytes(DIGEST_BYTES)
        try:
            encoded = self.catalog.files.read(row)
            digest = hashlib.sha256(encoded).digest()[:DIGEST_BYTES]
            image, levels = decode_with_levels(encoded, self.preprocessing.pixel_range)
        except (UndecodableError, OSError) as error:
            blank = bytes(3 * size**2 * self._keeps_views)
            return Decoded(digest, (0, 0), blank, b"", reason(error))
        view = self.preprocessing.view(image).tobytes() if self._keeps_views else b""
        shrink = round(size * CROP_MARGIN) / min(image.size)
        if self._keeps_copies and shrink < 1:
            width, height = (round(side * shrink) for side in image.size)
            image = image.resize((width, height), Image.Resampling.BILINEAR)
        copy = image.tobytes() if self._keeps_copies else b""
        return Decoded(digest, (image.height, image.width), view, copy, levels=levels)


class Decoded(NamedTuple):
    digest: bytes
    shape: tuple[int, int]
    view: bytes
    copy: bytes
    error: str = ""
    levels: Levels = Levels()
