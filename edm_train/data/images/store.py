"""A catalog's images, decoded once into memory-mapped files that runs share.

A cache entry holds each image twice: its evaluation view, and a shrunken copy of the whole picture
for random crops. Data too large for that keeps only the index, and is decoded on each use, except
for the views that a run reads at every evaluation, which get an entry of their own.
"""

import copy
import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
import PIL
from PIL import Image

from edm_train.base import cache
from edm_train.base.cache import INDEX, CacheError, mapped, open_entry
from edm_train.base.console import track
from edm_train.base.errors import InputError
from edm_train.data.catalog import Catalog
from edm_train.data.images import copies, decode, depths, dicom

if TYPE_CHECKING:  # It imports torch, which `check` has no need to wait for.
    from edm_train.data.images.preprocessing import Preprocessing

T = TypeVar("T")

FORMAT_VERSION = 2
"""Of a cache entry."""
CROP_MARGIN = 256 / 224
"""A picture's shorter side is kept this much longer than a view's, as is usual for ImageNet."""
TYPICAL_ASPECT = 4 / 3
"""That of most photographs. It serves to estimate an entry's size before any image is read."""
CHUNK = 256
"""The most results that `map_rows` holds at a time. Set by hand."""
MOST_THREADS = 16
"""Set by hand."""
DIGEST_BYTES = 16
"""Runs store digests of this length, so it cannot change."""


def map_rows(function: Callable[[int], T], rows: np.ndarray) -> Iterator[T]:
    """In order and in parallel (Pillow releases the GIL), with few results in memory at a time."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
        for start in range(0, len(rows), CHUNK):
            yield from pool.map(function, rows[start : start + CHUNK].tolist())


def file_digest(encoded: bytes) -> bytes:
    """What runs and caches know an image by."""
    if encoded.startswith(dicom.COPY_MARK):
        return encoded[len(dicom.COPY_MARK) :][:DIGEST_BYTES]
    return hashlib.sha256(encoded).digest()[:DIGEST_BYTES]


def copy_to_keep(catalog: Catalog, row: int) -> tuple[str, bytes]:
    """The name and the content under which a run keeps an image: DICOM loses its header."""
    encoded = catalog.files.read(row)
    digest = file_digest(encoded)
    if dicom.is_dicom(encoded):
        return f"{digest.hex()}.dcm", dicom.stripped(encoded, digest)
    return digest.hex() + Path(catalog.names[row]).suffix, encoded


def read_image(catalog: Catalog, row: int, scale: decode.Scale | None = None) -> Image.Image:
    try:
        return decode.decode(catalog.files.read(row), scale)
    except (decode.UndecodableError, OSError) as error:
        raise InputError(f"Cannot read {catalog.names[row]}: {decode.reason(error)}.") from error


class _Decoded(NamedTuple):
    """What one image adds to each file of a cache entry."""

    thumbnail: bytes
    view: bytes
    picture: bytes
    error: str = ""


class _SomeViews(NamedTuple):
    places: np.ndarray
    """Per row of the catalog: where in `views` it is, or -1."""
    views: np.ndarray


class ImageStore:
    """Decoded images by catalog row."""

    digests: np.ndarray
    """Per row: a hash of the encoded file; zeros if even its bytes could not be read."""
    shapes: np.ndarray
    """Per row: height and width of the picture that random crops are taken from."""
    levels: np.ndarray
    """Per row: its Levels."""
    thumbnails: np.ndarray
    """Per row: what its copies are known by; zeros if it is unreadable."""
    unreadable: dict[int, str]
    """The reason, by row."""

    def __init__(
        self,
        catalog: Catalog,
        preprocessing: "Preprocessing",
        crop_originals: bool = False,
        cache_gb: float = 32,
    ) -> None:
        self.catalog = catalog
        self.preprocessing = preprocessing
        pixels_per_image = preprocessing.image_size**2 * (1 + CROP_MARGIN**2 * TYPICAL_ASPECT)
        expected_bytes = 3 * len(catalog) * pixels_per_image
        self._room = cache_gb * 1e9
        self._keeps_views = expected_bytes <= self._room
        self._keeps_pictures = self._keeps_views and not crop_originals
        self._some_views: _SomeViews | None = None
        self._open()

    def measured(self) -> "ImageStore":
        """Measure the images' bit depths for a new run, and decode them again if need be."""
        before = self.preprocessing
        found = () if before.pixel_range else depths.measure_depths(self.catalog, self.levels)
        self.preprocessing = replace(before, depths=found)
        if self.preprocessing.key != before.key:
            self._open()
        depths.check_levels(self.catalog, self.levels, self.preprocessing.scale, is_new=True)
        return self

    def seen_as(self, preprocessing: "Preprocessing") -> "ImageStore":
        """The same images, for another backbone."""
        other = copy.copy(self)
        other.preprocessing = preprocessing
        other._some_views = None
        if self._keeps_views:
            other._open()
        return other

    def check_levels(self) -> None:
        """Stop if these images' bit depth would be a guess for the run."""
        depths.check_levels(self.catalog, self.levels, self.preprocessing.scale)

    def views(self, rows: np.ndarray) -> np.ndarray:
        """Evaluation views: n×S×S×3 bytes."""
        if self.packed_views is not None:
            return self.packed_views[rows]
        if self._some_views is None:
            return self._decoded_views(rows)
        places = self._some_views.places[rows]
        views = self._some_views.views[places]
        is_absent = places < 0
        if is_absent.any():
            views[is_absent] = self._decoded_views(rows[is_absent])
        return views

    def cache_views(self, rows: np.ndarray) -> None:
        """Where the whole data is too large to cache, keep the first of these views that fit."""
        size = self.preprocessing.image_size
        rows = rows[: int(min(len(rows), self._room / (3 * size**2)))]
        if self._keeps_views or not len(rows):
            return
        places = np.full(len(self.catalog), -1)
        places[rows] = np.arange(len(rows))

        def build(entry: Path) -> None:
            with (entry / "views").open("wb") as file:
                for start in track(range(0, len(rows), CHUNK), "Caching validation images", None):
                    file.write(self._decoded_views(rows[start : start + CHUNK]).tobytes())
                file.flush()
                os.fsync(file.fileno())
            np.savez(entry / INDEX, count=len(rows))

        def load(entry: Path) -> None:
            with np.load(entry / INDEX) as index:
                views = mapped(entry / "views", (int(index["count"]), size, size, 3))
            self._some_views = _SomeViews(places, views)

        slot = "views", self.preprocessing.key, cache.digest(self.digests[rows])
        with suppress(CacheError):  # They are then decoded on each use.
            open_entry("images", slot, (FORMAT_VERSION, PIL.__version__), build, load)

    def _decoded_views(self, rows: np.ndarray) -> np.ndarray:
        def view(row: int) -> np.ndarray:
            return self.preprocessing.view(read_image(self.catalog, row, self.preprocessing.scale))

        return np.stack(list(map_rows(view, rows)))

    def picture(self, row: int) -> np.ndarray:
        """What random crops are taken from: H×W×3 bytes."""
        if self.packed_copies is None:
            return np.array(read_image(self.catalog, row, self.preprocessing.scale))
        pixels = self.packed_copies[self._offsets[row] : self._offsets[row + 1]]
        # A copy, because torch warns when it wraps read-only memory.
        return pixels.reshape(*self.shapes[row], 3).copy()

    def _open(self) -> None:
        # An entry without views holds only the index and thumbnails, and so serves every backbone.
        pixels = self.preprocessing.key if self._keeps_views else self.preprocessing.scale.key
        refuses = self.preprocessing.refuses_partial_reads
        kept = pixels, refuses, self._keeps_views, self._keeps_pictures
        slot = self.catalog.location, *kept, *self.catalog.scope
        stamp = FORMAT_VERSION, PIL.__version__, copies.SHAPE, self.catalog.files.stamp()
        open_entry("images", slot, stamp, self._build, self._load, self._is_current)

    def _load(self, entry: Path) -> None:
        with np.load(entry / INDEX) as index:
            self.digests = index["digests"]
            self.shapes = index["shapes"]
            self.levels = index["levels"]
            self.unreadable = dict(zip(index["rows"].tolist(), index["why"].tolist(), strict=True))
        count = len(self.catalog)
        self.thumbnails = mapped(entry / "thumbnails", (count, *copies.SHAPE))

        size = self.preprocessing.image_size
        views_shape = count, size, size, 3
        self.packed_views = mapped(entry / "views", views_shape) if self._keeps_views else None

        # The pictures differ in size, and lie end to end.
        self._offsets = np.concatenate([[0], self.shapes.prod(axis=1).cumsum()])
        pixels = self._offsets[-1]
        has_pictures = self._keeps_pictures and pixels > 0
        self.packed_copies = mapped(entry / "copies", (pixels, 3)) if has_pictures else None

    def _is_current(self) -> bool:
        """Whether the unreadable images still are.

        A network drive may have come back, or a decoder been installed, without any file changing.
        """
        return all(self._decode(row).error for row in self.unreadable)

    def _build(self, entry: Path) -> None:
        count = len(self.catalog)
        logging.getLogger(__name__).info(f"Decoding {count:,} images into {entry.parent}")
        self.digests = np.zeros((count, DIGEST_BYTES), np.uint8)
        self.shapes = np.zeros((count, 2), np.int64)
        self.levels = np.full((count, len(decode.Levels())), np.nan, np.float32)
        errors: dict[int, str] = {}
        decoded = track(map_rows(self._decode, np.arange(count)), "Decoding", count)
        with (
            (entry / "thumbnails").open("wb") as thumbnails,
            (entry / "views").open("wb") as views,
            (entry / "copies").open("wb") as pictures,
        ):
            for row, image in enumerate(decoded):
                if image.error:
                    errors[row] = image.error
                thumbnails.write(image.thumbnail)
                views.write(image.view)
                pictures.write(image.picture)
            for file in thumbnails, views, pictures:  # On disk before the index vouches for them.
                file.flush()
                os.fsync(file.fileno())
        np.savez(
            entry / INDEX,
            rows=list(errors),
            why=list(errors.values()),
            digests=self.digests,
            shapes=self.shapes,
            levels=self.levels,
        )

    def _decode(self, row: int) -> _Decoded:
        """It also fills in the row's digest, levels and shape."""
        size = self.preprocessing.image_size
        try:
            encoded = self.catalog.files.read(row)
            self.digests[row] = list(file_digest(encoded))
            image, self.levels[row] = decode.decode_with_levels(encoded, self.preprocessing.scale)
        except (decode.UndecodableError, OSError) as error:
            blank_thumbnail = bytes(int(np.prod(copies.SHAPE)))
            blank_view = bytes(3 * size**2) if self._keeps_views else b""
            return _Decoded(blank_thumbnail, blank_view, b"", decode.reason(error))
        thumbnail = copies.thumbnail(image).tobytes()
        view = self.preprocessing.view(image).tobytes() if self._keeps_views else b""
        picture = b""
        if self._keeps_pictures:
            image = _shrunk(image, shorter_side=round(size * CROP_MARGIN))
            picture = image.tobytes()
        self.shapes[row] = image.height, image.width
        return _Decoded(thumbnail, view, picture)


def _shrunk(image: Image.Image, shorter_side: int) -> Image.Image:
    """A smaller image is left as it is."""
    factor = shorter_side / min(image.size)
    if factor >= 1:
        return image
    width, height = (round(side * factor) for side in image.size)
    return image.resize((width, height), Image.Resampling.BILINEAR)


def hex_digests(store: ImageStore) -> np.ndarray:
    """Each row's digest as text, as a table of images holds it."""
    width = 2 * store.digests.shape[1]
    return np.frombuffer(store.digests.tobytes().hex().encode(), f"S{width}").astype(str)
