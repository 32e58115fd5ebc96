"""The cache of features, decoded images and converted networks, which processes share.

Features are rows of one SQLite file, found by a digest of all that decides them, so none is stale.

An entry of images/ or networks/ is a folder named <slot>-<stamp>. The slot says what it caches and
the stamp in which state, so a new stamp supersedes the rest of its slot. The slot's lock is held to
build, open or remove one.

The cache may only ever cost time. If it is locked or cannot be written, whatever it holds is still
read, features are computed without being stored, and an entry is built in a temporary folder.
"""

import atexit
import hashlib
import io
import logging
import os
import shutil
import sqlite3
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal, TypeVar

import numpy as np
from filelock import FileLock, Timeout

from edm_train.base.console import note, progress
from edm_train.base.errors import InputError, warn
from edm_train.base.files import cache_folder

if TYPE_CHECKING:
    from torch import nn

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")

KEPT_BYTES = 32_000_000_000
"""Of features, and as many of images, unless $EDM_CACHE_GB says otherwise. Set by hand."""
SHARES = {"images": 1, "networks": 1 / 8}
"""Of those bytes. Every fine-tuned run adds a network, and converting one again takes seconds."""
KEPT_DAYS = 30
"""An entry that has not been used for longer is removed. Set by hand."""
ROWS_PER_PIECE = 32
"""How many rows are computed and stored together, unless the caller says. Set by hand."""
SCHEMA = """
CREATE TABLE IF NOT EXISTS pieces (id INTEGER PRIMARY KEY, key TEXT, images BLOB, array BLOB);
CREATE INDEX IF NOT EXISTS by_key ON pieces (key);
"""
"""Pieces are only appended, so a write costs the same however much is stored."""
INDEX = "index.npz"
"""Written last: an entry without it is what a killed build left behind."""
LOCK_SECONDS = 5
"""The wait for a lock, before the user is told of it. A write takes far less. Set by hand."""
STALLED_SECONDS = 30
"""A build that writes nothing for this long is no longer waited for. Set by hand."""

_troubled: set[Path] = set()
"""What has failed in this process. The user has been told, and it is not waited for again."""


class CacheError(InputError):
    """Neither the cache's folder nor a temporary one can be written."""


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


def cached(key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """The stored array, or else `compute()`, which is then stored."""
    with _database() as database:
        for (array,) in database.execute("SELECT array FROM pieces WHERE key = ?", [key]):
            return np.load(io.BytesIO(array))
    computed = compute()
    _store(key, b"", computed)
    return computed


def cached_rows(
    key: str,
    digests: np.ndarray,
    width: int,
    load: Callable[[np.ndarray], Loaded],
    compute: Callable[[np.ndarray, Loaded], np.ndarray],
    label: str = "Measuring images",
    piece_size: int = ROWS_PER_PIECE,
) -> np.ndarray:
    """A row of `width` numbers for each image, found by its row of `digests` (n×16 bytes).

    Images that are not stored yet are handled in pieces. For the places of a piece's images in
    `digests`, the rows are `compute(places, load(places))`, and a thread loads the next piece
    meanwhile. Each piece is stored at once, so an interruption loses little, and processes that
    want the same images share the work.
    """
    names = _names(digests)
    missing = {name: place for place, name in enumerate(names)}
    places = [missing[name] for name in names]  # Identical images share the last one's place.
    table = np.zeros((len(names), width), np.float32)
    last_read = 0

    def take(images: bytes, array: np.ndarray) -> None:
        for name, row in zip(np.frombuffer(images, "V16").tolist(), array, strict=True):
            if name in missing:
                table[missing.pop(name)] = row

    def take_stored() -> None:
        """Read the pieces that any process has stored since the last call."""
        nonlocal last_read
        with _database() as database:
            query = "SELECT id, images FROM pieces WHERE key = ? AND id > ? ORDER BY id"
            for piece_id, images in database.execute(query, [key, last_read]):
                last_read = piece_id
                if not missing.keys().isdisjoint(np.frombuffer(images, "V16").tolist()):
                    with database.blobopen("pieces", "array", piece_id, readonly=True) as array:
                        take(images, np.load(io.BytesIO(array.read())))

    def absent_places(start: int) -> np.ndarray:
        piece = wanted[start : start + piece_size]
        return np.array([missing[name] for name in piece if name in missing], int)

    take_stored()
    wanted = list(missing)
    # In a random order, so that two processes seldom take the same piece at once.
    starts = np.random.default_rng().permutation(range(0, len(wanted), piece_size))
    pieces = filter(len, map(absent_places, starts))
    with progress(label, len(wanted)) as advance:
        for piece, loaded in one_ahead(load, pieces):
            before = len(missing)
            if any(names[place] in missing for place in piece):
                images = b"".join(names[place] for place in piece)
                array = compute(piece, loaded)
                take(images, array)
                _store(key, images, array)
                take_stored()
            advance(before - len(missing))
    return table if len(set(places)) == len(places) else table[places]


def count_missing(key: str, digests: np.ndarray) -> int:
    """How many of these images `cached_rows` would have to compute."""
    missing = set(_names(digests))
    with _database() as database:
        for (images,) in database.execute("SELECT images FROM pieces WHERE key = ?", [key]):
            missing.difference_update(np.frombuffer(images, "V16").tolist())
    return len(missing)


def _names(digests: np.ndarray) -> list[bytes]:
    return np.ascontiguousarray(digests).view("V16").ravel().tolist()


def one_ahead(
    load: Callable[[Item], Loaded], items: Iterable[Item]
) -> Iterator[tuple[Item, Loaded]]:
    """Each item with `load(item)`. A thread loads the next while the caller uses this one."""
    with ThreadPoolExecutor(1) as pool:
        waiting = []
        for item in items:
            waiting.append((item, pool.submit(load, item)))
            if len(waiting) == 2:
                earlier, loading = waiting.pop(0)
                yield earlier, loading.result()
        for last, loading in waiting:
            yield last, loading.result()


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    """One transaction, which is abandoned if the cache fails. SQLite undoes a killed one."""
    file = cache_folder() / "features.sqlite"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(file, timeout=0 if file in _troubled else LOCK_SECONDS)
    except (OSError, sqlite3.Error) as error:
        _go_on_without(file, error)
        database = sqlite3.connect(":memory:")
    try:
        with closing(database), database:
            try:
                database.executescript(SCHEMA)
            except sqlite3.Error:  # It will fail again in the block, and need not wait again.
                database.execute("PRAGMA busy_timeout = 0")
            yield database
    except (sqlite3.Error, OverflowError, ValueError) as error:
        logging.getLogger(__name__).debug("Going on without %s: %s", file, error)
        if type(error) in (sqlite3.DatabaseError, ValueError):  # Damaged, not just unavailable.
            with suppress(OSError):
                file.unlink()
        elif isinstance(error, sqlite3.OperationalError):
            _go_on_without(file, error)


def _go_on_without(path: Path, error: Exception) -> None:
    if path not in _troubled:
        _troubled.add(path)
        warn(
            f"Cannot add to the cache in {path} ({_cause(error)}), so some work is done again "
            "each time. To avoid that, set EDM_CACHE to a folder on a local disk."
        )


def _cause(error: Exception) -> str:
    if isinstance(error, Timeout):
        return "it is locked"
    return getattr(error, "strerror", None) or str(error)


def _store(key: str, images: bytes, array: np.ndarray) -> None:
    """Append a piece, and drop the oldest while there are too many."""
    file = io.BytesIO()
    np.save(file, array)
    limit = _kept_bytes()
    size = """SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    oldest = "DELETE FROM pieces WHERE id = (SELECT min(id) FROM pieces)"
    with _database() as database:
        database.execute("INSERT INTO pieces VALUES (NULL,?,?,?)", [key, images, file.getvalue()])
        while database.execute(size).fetchone()[0] > limit:
            deleted = database.execute(oldest).rowcount
            if not deleted:
                break


def _kept_bytes() -> float:
    given = os.environ.get("EDM_CACHE_GB")
    try:
        return 1e9 * float(given) if given else KEPT_BYTES
    except ValueError:
        raise InputError(f"EDM_CACHE_GB must be a number, such as 8, not '{given}'.") from None


def open_entry(
    kind: Literal["images", "networks"],
    slot: object,
    stamp: object,
    build: Callable[[Path], None],
    load: Callable[[Path], None],
    is_current: Callable[[], bool] = lambda: True,
) -> None:
    """`load` the entry, building it first if it is absent, damaged, or once loaded not current."""
    root = cache_folder() / kind
    entry = root / f"{digest(slot)[:16]}-{digest(stamp)[:16]}"

    def loads() -> bool:
        return _loads(entry, load) and is_current()

    try:
        root.mkdir(parents=True, exist_ok=True)
        with _held(entry):
            if not loads():
                _evict(root, _slot(entry), SHARES[kind] * _kept_bytes())
                _build(entry, build)
                load(entry)
            with suppress(OSError):  # Another user's entry.
                os.utime(entry)
    except OSError as error:
        # An entry that has its index is whole, so it can be read without the lock.
        if not loads():
            _go_on_without(root, error)
            _open_temporary(build, load)


@contextmanager
def _held(entry: Path) -> Iterator[None]:
    """Hold the slot's lock, waiting for as long as another process is building the entry."""
    lock = _lock(entry)
    try:
        lock.acquire(timeout=0 if entry.parent in _troubled else LOCK_SECONDS)
    except NotImplementedError as error:
        raise OSError("its file system has no locks") from error
    except Timeout:
        if entry.parent in _troubled:
            raise
        note(f"Waiting for another process, which has locked the cache in {entry.parent}")
    while not lock.is_locked:
        written = _size(entry)
        try:
            lock.acquire(timeout=STALLED_SECONDS)
        except Timeout:
            if _size(entry) == written:
                raise
    try:
        yield
    finally:
        lock.release()


def _size(entry: Path) -> int:
    with suppress(OSError):
        return sum(file.stat().st_size for file in entry.iterdir())
    return 0


def _open_temporary(build: Callable[[Path], None], load: Callable[[Path], None]) -> None:
    """The folder goes at once, since mapped files outlive their names."""
    try:
        with tempfile.TemporaryDirectory(prefix="edm-", ignore_cleanup_errors=True) as folder:
            build(Path(folder))
            load(Path(folder))
    except OSError as error:
        raise CacheError(
            f"Cannot write to the cache in {cache_folder()}, nor to a temporary folder: "
            f"{_cause(error)}. Free some space, or set EDM_CACHE to another folder."
        ) from error
    atexit.register(shutil.rmtree, folder, ignore_errors=True)  # Windows keeps mapped files.


def scratch_file() -> IO[bytes]:
    """In the cache's folder if that can be written, since the system's may be held in memory."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=cache_folder())
    except OSError:
        return tempfile.TemporaryFile()


def mapped(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """The file as read-only bytes. Its entry counts as in use for as long as the array lives."""
    with path.open("rb") as file:
        _claim(file, alone=False)
        # Not copy-on-write, which Linux refuses for a file larger than memory.
        return np.asarray(np.memmap(file, np.uint8, mode="r")).reshape(shape)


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


def _evict(root: Path, superseded: str, room: float) -> None:
    """Remove the `superseded` slot's entries, and those unfinished, long unused or too many."""
    entries = []
    for entry in root.glob("*-*"):
        with suppress(OSError):  # Another process has just removed it.
            entries.append((entry.stat().st_mtime, _size(entry), entry))
    for used, size, entry in sorted(entries, reverse=True):
        is_expired = time.time() - used > KEPT_DAYS * 86_400 or size > room
        # Timeout, an OSError, means that someone is building or opening it.
        with suppress(OSError):
            if _slot(entry) == superseded:
                _remove_unless_in_use(entry)
            elif is_expired or not (entry / INDEX).exists():
                with _lock(entry).acquire(timeout=0):
                    _remove_unless_in_use(entry)
            else:
                room -= size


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
