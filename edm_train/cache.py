"""The one cache, of decoded images and of features: shared between processes, and evicted.

An entry of images/ is a folder named <slot>-<stamp>. The slot says what it caches and the stamp in
which state, so a new stamp supersedes the rest of its slot. The slot's lock is held to build, open
or remove one. An entry of features/ is named by a digest of all that decides it, so none is stale.
"""

import functools
import hashlib
import os
import shutil
import sys
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np
from filelock import FileLock, Timeout

from edm_train.console import note, warn
from edm_train.errors import InputError
from edm_train.files import atomic, cache_folder

if TYPE_CHECKING:
    from torch import nn

INDEX = "index.npz"
"""Written last: an entry without it is what a killed build left behind."""
KEPT_DAYS = 30
KEPT_BYTES = 64_000_000_000
FEATURES_VERSION = 1
"""Part of every key: raise it when the same weights and images would give other arrays."""
DAMAGE = OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile
"""What reading an absent or damaged entry raises."""


def digest(*parts: object) -> str:
    """Of arrays by content, and of anything else by its `repr`."""
    result = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            result.update(repr((part.dtype, part.shape)).encode() + part.tobytes())
        else:
            result.update(repr(part).encode() + b"\0")
    return result.hexdigest()


def weights_digest(network: "nn.Module") -> str:
    state = network.state_dict()
    return digest(*state, *(tensor.cpu().numpy() for tensor in state.values()))


def features_entry(key: str, suffix: str = "") -> Path:
    """Where the features under `key` belong. Asking counts as using them."""
    entry = cache_folder() / "features" / f"{digest(FEATURES_VERSION, key)}{suffix}"
    with suppress(OSError):  # Absent, or another user's.
        os.utime(entry)
    _evict_once(cache_folder())
    return entry


def cached(key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """The stored array, or else `compute()`, which is then stored. Damage counts as absence."""
    path = features_entry(key, ".npz")
    with suppress(*DAMAGE), path.open("rb") as file, np.load(file) as stored:
        return stored["array"]
    array = compute()
    try:
        with atomic(path) as partial, partial.open("wb") as output:
            np.savez(output, format_version=FEATURES_VERSION, array=array)
    except InputError as error:
        warn(f"Going on without the feature cache. {error}")
    return array


def open_entry(
    slot: object,
    stamp: object,
    build: Callable[[Path], None],
    load: Callable[[Path], None],
    is_current: Callable[[], bool],
) -> None:
    """`load` the entry, building it first if it is absent, damaged, or once loaded not current."""
    root = cache_folder() / "images"
    entry = root / f"{_key(slot)}-{_key(stamp)}"
    try:
        root.mkdir(parents=True, exist_ok=True)
        lock = _lock(entry)
        try:
            lock.acquire(timeout=2)
        except Timeout:
            note("Waiting for another run that is decoding the same images")
            lock.acquire()
        try:
            if not (_loads(entry, load) and is_current()):
                _evict(cache_folder(), superseded=_slot(entry))
                _build(entry, build)
                load(entry)
            with suppress(PermissionError):  # Another user's entry.
                os.utime(entry)
        finally:
            lock.release()
    except OSError as error:
        raise InputError(
            f"Cannot use the image cache in {root}: {error.strerror or error}. Free some "
            "space, or set EDM_CACHE to another folder."
        ) from error


def mapped(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """The file as read-only bytes. Its entry counts as in use for as long as the array lives."""
    with path.open("rb") as file:
        _claim(file, alone=False)
        # Not copy-on-write, which Linux refuses for a file larger than memory.
        return np.asarray(np.memmap(file, np.uint8, mode="r")).reshape(shape)


def _key(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _slot(entry: Path) -> str:
    return entry.name.partition("-")[0]


def _lock(entry: Path) -> FileLock:
    return FileLock(entry.with_name(f"{_slot(entry)}.lock"))


def _loads(entry: Path, load: Callable[[Path], None]) -> bool:
    try:
        load(entry)
    except DAMAGE:
        return False
    return True


def _build(entry: Path, build: Callable[[Path], None]) -> None:
    shutil.rmtree(entry, ignore_errors=True)
    try:
        entry.mkdir()
        build(entry)
    except BaseException:
        shutil.rmtree(entry, ignore_errors=True)
        raise


def _evict(cache: Path, superseded: str | None = None) -> None:
    """Remove the `superseded` slot's entries, and those unfinished, long unused or too many."""
    entries = []
    for entry in (*cache.glob("images/*-*"), *cache.glob("features/*")):
        with suppress(OSError):  # Another process has just removed it.
            files = entry.iterdir() if entry.is_dir() else [entry]
            entries.append((entry.stat().st_mtime, sum(f.stat().st_size for f in files), entry))
    kept_bytes = 0
    for used, size, entry in sorted(entries, reverse=True):
        is_expired = time.time() - used > KEPT_DAYS * 86_400 or kept_bytes + size > KEPT_BYTES
        holds_images = entry.parent.name == "images"
        # Timeout, an OSError, means that someone is building or opening it.
        with suppress(OSError):
            if holds_images and _slot(entry) == superseded:
                _remove_unless_in_use(entry)
            elif holds_images and (is_expired or not (entry / INDEX).exists()):
                with _lock(entry).acquire(timeout=0):
                    _remove_unless_in_use(entry)
            elif not is_expired:
                kept_bytes += size
            elif entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()


_evict_once = functools.cache(_evict)


def _remove_unless_in_use(entry: Path) -> None:
    """On a network file system, removing a mapped file would crash the run that reads it."""
    for path in entry.iterdir():
        with path.open("r+b") as file:
            _claim(file, alone=True)
    shutil.rmtree(entry)


def _claim(file: IO[bytes], alone: bool) -> None:
    """Lasts until the file is closed and unmapped. Raises OSError if `alone` and it is claimed."""
    if sys.platform == "win32":  # Windows itself refuses to remove a mapped file.
        return
    import fcntl

    if alone:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    else:
        with suppress(OSError):  # A file system without locks, where nothing is removed either.
            fcntl.flock(file, fcntl.LOCK_SH)
