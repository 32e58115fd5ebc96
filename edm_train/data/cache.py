"""Cache folders that are built once, shared between processes, and removed when stale.

An entry is named <slot>-<stamp>. The slot says what it caches and the stamp in which state, so a
new stamp supersedes the rest of its slot. The slot's lock is held to build, open or remove one.
"""

import hashlib
import os
import shutil
import sys
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
from filelock import FileLock, Timeout

from edm_train.console import note
from edm_train.errors import InputError
from edm_train.files import cache_folder

INDEX = "index.npz"
"""Written last: an entry without it is what a killed build left behind."""
KEPT_DAYS = 30
KEPT_BYTES = 64_000_000_000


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
                _remove_stale(entry)
                _build(entry, build)
                load(entry)
            with suppress(PermissionError):  # Another user's entry.
                os.utime(entry)
        finally:
            lock.release()
    except OSError as error:
        raise InputError(
            f"Cannot use the image cache in {root}: {error.strerror or error}. Free some "
            "space, set EDM_CACHE to another folder, or use --cache-gb 0."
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
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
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


def _remove_stale(new: Path) -> None:
    """Remove what is superseded, unfinished, long unused, or the oldest beyond KEPT_BYTES."""
    entries = []
    for entry in new.parent.iterdir():
        with suppress(OSError):  # A lock file, or an entry that another process just removed.
            size = sum(file.stat().st_size for file in entry.iterdir())
            entries.append((entry.stat().st_mtime, size, entry))
    kept_bytes = 0
    for used, size, entry in sorted(entries, reverse=True):
        is_expired = time.time() - used > KEPT_DAYS * 86_400 or kept_bytes + size > KEPT_BYTES
        # Timeout, an OSError, means that someone is building or opening it.
        with suppress(OSError):
            if _slot(entry) == _slot(new):
                _remove_unless_in_use(entry)
            elif is_expired or not (entry / INDEX).exists():
                with _lock(entry).acquire(timeout=0):
                    _remove_unless_in_use(entry)
            else:
                kept_bytes += size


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
