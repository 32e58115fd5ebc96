"""Hugging Face parquet files, with the columns `image`, `label` and `domain`."""

import json
import mmap
import re
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from edm_train.console import track
from edm_train.data.archive import check_expansion
from edm_train.data.assemble import Entry, Found
from edm_train.data.decode import is_image_name
from edm_train.data.layouts.source import Source
from edm_train.data.spelling import split_named
from edm_train.data.trees import Folder, file_version
from edm_train.errors import InputError
from edm_train.files import cache_folder

COLUMNS = ("image", "label", "domain")
BATCH_ROWS = 64
BYTES_PER_ENTRY = 200
UNSAFE_IN_A_NAME = re.compile(r'^\.|[\x00-\x1f/\\:*?"<>|]')


def read(source: Source) -> Found | None:
    """Accepts a file that was named, or those of a folder that holds no domain folders."""
    paths = source.paths((".parquet",)) if isinstance(source.tree, Folder) else []
    if not paths or (not source.file and source.by_folders.has_domains):
        return None
    return Shards([source.tree.root / path for path in paths]).found()


class Shards:
    """A Reader. Each image is named <domain>/[<split>/]<class>/<file>, which is safe to create."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.entries: dict[Path, list[Entry]] = {}
        self._shard: dict[str, Path] = {}
        self._versions = {path: file_version(path) for path in paths}
        self._spools: dict[Path, tuple[mmap.mmap, dict[str, slice]]] = {}
        self._lock = threading.Lock()
        splits = [_split_of(path) for path in paths]
        for path, split in zip(paths, splits, strict=True):
            # The hub calls a data set without splits "train".
            self.entries[path] = list(self._entries_of(path, split if len(set(splits)) > 1 else ""))

    def __reduce__(self) -> tuple[Any, ...]:
        return Shards, (list(self.entries),)

    def found(self) -> Found:
        entries = [entry for shard in self.entries.values() for entry in shard]
        return Found("parquet", entries, reader=self)

    def _entries_of(self, path: Path, split: str) -> Iterator[Entry]:
        with _opened(path) as file:
            if lacking := [name for name in COLUMNS if name not in file.schema_arrow.names]:
                raise InputError(
                    f"{path} has no column named {' or '.join(lacking)}. It needs "
                    f"{', '.join(COLUMNS)}, and has {', '.join(file.schema_arrow.names)}."
                )
            check_expansion(path, file.metadata.num_rows * BYTES_PER_ENTRY)
            columns = _names(file, "domain"), _names(file, "label"), _file_names(file)
        rows = track(zip(*columns, strict=True), f"Reading {path.name}", len(columns[0]))
        for row, (domain, label, name) in enumerate(rows):
            if not domain:
                raise InputError(f"Row {row} of {path} has no domain. Fill it in, or remove it.")
            name = (name or "").replace("\\", "/").rpartition("/")[2]
            name = name if is_image_name(name) else f"{name or f'{row:08}'}.jpg"
            parts = filter(None, (domain, split, label, name))
            entry_path = "/".join(UNSAFE_IN_A_NAME.sub("_", part) for part in parts)
            while entry_path in self._shard:
                stem, _, suffix = entry_path.rpartition(".")
                entry_path = f"{stem}~{row}.{suffix}"
            self._shard[entry_path] = path
            yield Entry(entry_path, domain, label, split)

    def images(self, shard: Path) -> Iterator[tuple[str, bytes]]:
        """The name and the encoded file of each image of a shard, in one pass."""
        entries = self.entries[shard]
        encoded = track(_encoded(shard), f"Unpacking {shard.name}", len(entries))
        return zip((entry.path for entry in entries), encoded, strict=True)

    def read(self, path: str) -> bytes:
        shard = self._shard[path]
        with self._lock:
            if shard not in self._spools:
                self._spools[shard] = self._spool(shard)
        spool, places = self._spools[shard]
        return spool[places[path]]

    def _spool(self, shard: Path) -> tuple[mmap.mmap, dict[str, slice]]:
        """Parquet cannot fetch one row cheaply, so copy the images to a file that can."""
        places = {}
        try:
            cache_folder().mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=cache_folder()) as spool:
                end = spool.write(b"\0")  # An empty file cannot be mapped.
                for path, encoded in self.images(shard):
                    start, end = end, end + spool.write(encoded)
                    places[path] = slice(start, end)
                spool.flush()
                return mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ), places
        except OSError as error:
            raise InputError(
                f"Cannot unpack {shard} in {cache_folder()}: {error.strerror}. "
                "Free some space, or set EDM_CACHE to another folder."
            ) from error

    def version(self, path: str) -> str:
        return f"{path} {self._versions[self._shard[path]]}"


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # Buffered, because a shard of several gigabytes may be a single row group.
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{path} is not a whole parquet file ({error}). Fetch it again."
        ) from error


def _split_of(path: Path) -> str:
    return split_named(re.split(r"[-_.]", path.name)[0]) or split_named(path.parent.name) or ""


def _names(file: pq.ParquetFile, column: str) -> list[str]:
    """A column as text, with class-label integers turned into their names."""
    values = file.read([column])[column]
    if values.type.num_fields:
        raise InputError(f"The {column} column must hold one name or number per row.")
    try:
        features = json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        names = dict(enumerate(map(str, features[column]["names"])))
    except (TypeError, KeyError, ValueError):
        names = {}
    cells = values.to_pylist()
    text = {None: "", -1: ""}
    for cell in set(cells) - text.keys():
        if names and isinstance(cell, int) and cell not in names:
            raise InputError(
                f"The {column} column holds {cell}, but its {len(names)} names are numbered "
                "from 0. Write the file again with matching names."
            )
        text[cell] = names.get(cell, str(cell))
    return [text[cell] for cell in cells]


def _file_names(file: pq.ParquetFile) -> list[str | None]:
    if "image_path" in file.schema_arrow.names:
        return file.read(["image_path"])["image_path"].cast(pa.string()).to_pylist()
    if "image.path" in {file.schema.column(index).path for index in range(len(file.schema))}:
        return file.read(["image.path"]).flatten()["image.path"].to_pylist()
    return [None] * file.metadata.num_rows


def _encoded(path: Path) -> Iterator[bytes]:
    total = 0
    with _opened(path) as file:
        for batch in file.iter_batches(BATCH_ROWS, columns=["image"]):
            total += batch.nbytes
            check_expansion(path, total)
            for cell in batch["image"].to_pylist():
                encoded = cell.get("bytes") if isinstance(cell, dict) else cell
                yield encoded if isinstance(encoded, bytes) else b""
