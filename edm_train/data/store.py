"""A catalog's images, decoded once into memory-mapped files that runs share.

An entry holds each image twice: its evaluation view, and a shrunken copy of the whole picture for
random crops. Data too large for that keeps only the index, and is decoded on each use.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from filelock import FileLock
from PIL import Image

from edm_train.console import note, track
from edm_train.data.catalog import Catalog
from edm_train.data.decode import decode
from edm_train.errors import InputError
from edm_train.files import cache_folder
from edm_train.preprocessing import Preprocessing

T = TypeVar("T")

FORMAT_VERSION = 1
CROP_MARGIN = 256 / 224
TYPICAL_ASPECT = 4 / 3
CHUNK = 256
DIGEST_BYTES = 16


def map_rows(function: Callable[[int], T], rows: np.ndarray) -> Iterator[T]:
    """In order, on threads (Pillow releases the GIL), with few results in memory at a time."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        for start in range(0, len(rows), CHUNK):
            yield from pool.map(function, rows[start : start + CHUNK].tolist())


def read_image(catalog: Catalog, row: int) -> Image.Image:
    try:
        return decode(catalog.files.read(row))
    except (InputError, OSError) as error:
        raise InputError(f"Cannot read {catalog.names[row]}: {error}. Replace it.") from error


class ImageStore:
    """Decoded images by catalog row."""

    def __init__(
        self,
        catalog: Catalog,
        preprocessing: Preprocessing,
        crop_originals: bool = False,
        cache_gb: float = 32,
    ) -> None:
        self.catalog = catalog
        self.preprocessing = preprocessing
        size = preprocessing.image_size
        needed = 3 * len(catalog) * size**2 * (1 + CROP_MARGIN**2 * TYPICAL_ASPECT)
        keep_views = needed <= cache_gb * 1e9
        keep_copies = keep_views and not crop_originals
        recipe = FORMAT_VERSION, size, preprocessing.center_crop, keep_views, keep_copies
        key = hashlib.sha256(repr((catalog.files.stamp(), recipe)).encode()).hexdigest()[:24]
        entry = cache_folder() / "images" / key
        entry.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(entry.with_suffix(".lock"))
        if not entry.exists():
            note(f"Decoding {len(catalog):,} images into {entry.parent}")
        with lock:
            if not entry.exists():
                self._build(entry, keep_views, keep_copies)

        with np.load(entry / "index.npz") as index:
            self.digests: np.ndarray = index["digests"]
            """Per row: a hash of the encoded file."""
            self.shapes: np.ndarray = index["shapes"]
            """Per row: height and width of the picture that random crops are taken from."""
            rows, reasons = index["unreadable"].tolist(), index["reasons"].tolist()
        self.unreadable: dict[int, str] = dict(zip(rows, reasons, strict=True))
        self.offsets = np.concatenate([[0], self.shapes.prod(axis=1).cumsum()])
        """Per row: where its copy starts in `packed_copies`."""
        self.packed_views = _mapped(entry / "views", (size, size, 3))
        self.packed_copies = _mapped(entry / "copies", (3,))

    def views(self, rows: np.ndarray) -> np.ndarray:
        """Evaluation views: n×S×S×3 bytes."""
        if self.packed_views is not None:
            return self.packed_views[rows]
        view = self.preprocessing.view
        return np.stack(list(map_rows(lambda row: view(read_image(self.catalog, row)), rows)))

    def picture(self, row: int) -> np.ndarray:
        """What random crops are taken from: H×W×3 bytes."""
        if self.packed_copies is None:
            return np.array(read_image(self.catalog, row))
        pixels = self.packed_copies[self.offsets[row] : self.offsets[row + 1]]
        return pixels.reshape(*self.shapes[row], 3)

    def _build(self, entry: Path, keep_views: bool, keep_copies: bool) -> None:
        """Write beside `entry` and rename, so that a kill leaves no entry that looks whole."""
        partial = entry.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        count = len(self.catalog)
        digests = np.zeros((count, DIGEST_BYTES), np.uint8)
        shapes = np.zeros((count, 2), np.int64)
        unreadable = {}
        decoded = map_rows(lambda row: self._decode(row, keep_views, keep_copies), np.arange(count))
        try:
            partial.mkdir()
            with (partial / "views").open("wb") as views, (partial / "copies").open("wb") as copies:
                for row, image in enumerate(track(decoded, "Decoding", count)):
                    digests[row], shapes[row] = np.frombuffer(image.digest, np.uint8), image.shape
                    views.write(image.view)
                    copies.write(image.copy)
                    if image.error:
                        unreadable[row] = image.error
            rows, reasons = list(unreadable), list(unreadable.values())
            np.savez(
                partial / "index", digests=digests, shapes=shapes, unreadable=rows, reasons=reasons
            )
            partial.rename(entry)
        except OSError as error:
            raise InputError(
                f"Cannot write the image cache in {entry.parent}: {error.strerror}. Free some "
                "space, set EDM_CACHE to another folder, or use --cache-gb 0."
            ) from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _decode(self, row: int, keep_view: bool, keep_copy: bool) -> "Decoded":
        size = self.preprocessing.image_size
        try:
            encoded = self.catalog.files.read(row)
            image = decode(encoded)
        except (InputError, OSError) as error:
            blank = bytes(3 * size**2 * keep_view)
            return Decoded(bytes(DIGEST_BYTES), (0, 0), blank, b"", str(error))
        view = self.preprocessing.view(image).tobytes() if keep_view else b""
        shrink = round(size * CROP_MARGIN) / min(image.size)
        if keep_copy and shrink < 1:
            width, height = (round(side * shrink) for side in image.size)
            image = image.resize((width, height), Image.Resampling.BILINEAR)
        digest = hashlib.sha256(encoded).digest()[:DIGEST_BYTES]
        copy = image.tobytes() if keep_copy else b""
        return Decoded(digest, (image.height, image.width), view, copy)


class Decoded(NamedTuple):
    digest: bytes
    shape: tuple[int, int]
    view: bytes
    copy: bytes
    error: str = ""


def _mapped(path: Path, item_shape: tuple[int, ...]) -> np.ndarray | None:
    if not path.stat().st_size:
        return None
    # Copy-on-write, because torch refuses to wrap read-only memory. Nothing writes to it.
    return np.asarray(np.memmap(path, np.uint8, mode="c")).reshape(-1, *item_shape)
