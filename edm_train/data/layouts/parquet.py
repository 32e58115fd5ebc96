"""Parquet files: plain tables, and Hugging Face's, which hold each image beside its class."""

import json
import mmap
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from edm_train.base.cache import scratch_file
from edm_train.base.console import track
from edm_train.base.errors import InputError
from edm_train.base.files import cache_folder
from edm_train.base.words import counted, some
from edm_train.config.reading import NO_DOMAIN, ReadOptions
from edm_train.data.catalog import Entry, Found
from edm_train.data.images.decode import is_image_name
from edm_train.data.layouts.folders import DataRoot
from edm_train.data.layouts.table import (
    SEVERAL,
    MissingColumnsError,
    Sheet,
    as_cell,
    choose_columns,
    split_word,
)
from edm_train.data.layouts.trees import Folder, check_expansion

SHARD_NUMBER = re.compile(r"[-_.]\d+(-of-\d+)?(-[0-9a-f]{8,})?$")
BATCH_ROWS = 64
"""Images that are read into memory at once. Set by hand."""
BYTES_PER_ENTRY = 200
"""A rough size of a row once it is listed, to refuse a small file that claims a vast number."""
MOST_CELL_BYTES = 4_000
"""A column whose cells are larger on average holds no names, and is not converted. Set by hand."""
UNSAFE_IN_A_NAME = re.compile(r'^\.|[\x00-\x1f/\\:*?"<>|]')


def read(source: DataRoot) -> Found | None:
    """Accepts a file that was named, or those of a folder that holds no domain folders."""
    paths = source.paths((".parquet",)) if isinstance(source.tree, Folder) else []
    paths = [path for path in paths if plain_sheet(source, path) is None]
    if not paths:
        return None
    if not source.file and source.by_folders.has_domains:
        for path in paths:
            source.passed_over.setdefault(path, "Its images lie beside domain folders.")
        return None
    for path in paths:
        source.passed_over.pop(path, None)
    shards = Shards([source.tree.root / path for path in paths], source.options)
    entries = [entry for shard_entries in shards.entries.values() for entry in shard_entries]
    problems = []
    if not source.file and (loose := source.images):
        count = counted(len(loose), "image")
        problems.append(f"Left out {count} beside the parquet files: {some(loose)}.")
    return Found("parquet", entries, problems, reader=shards, is_from_table=True)


def plain_sheet(source: DataRoot, path: str) -> Sheet | None:
    """A file that only names its images, as a table. None if it holds them."""
    if not isinstance(source.tree, Folder):
        raise InputError(f"Unpack {source.tree.root} to use its parquet files.")
    with _opened(source.tree.root / path) as file:
        for column in _image_columns(file):
            first = next(filter(None, _cells(file, column)), None)
            is_only_named = isinstance(first, dict) and first["bytes"] is None and first.get("path")
            if not is_only_named:
                return None
        return _sheet(file, source.tree.root / path)


class Shards:
    """A Reader. Each image is named <domain>/[<split>/]<class>/<file>, which is safe to create."""

    def __init__(self, paths: Sequence[Path], options: ReadOptions) -> None:
        self._options = options
        self._lock = threading.Lock()
        self._in_one_folder = len({path.parent for path in paths}) == 1
        self._versions = {path: Folder(path.parent).version(path.name) for path in paths}
        self._shard: dict[str, Path] = {}
        self._columns: dict[Path, str] = {}
        self._spools: dict[Path, dict[str, memoryview]] = {}
        is_split = len(set(map(_split_of, paths))) > 1  # The hub calls data without splits "train".
        self.entries = {p: list(self._entries(p, _split_of(p) if is_split else "")) for p in paths}

    def _entries(self, shard: Path, split: str) -> Iterator[Entry]:
        with _opened(shard) as file:
            sheet = _sheet(file, shard)
            images = _image_columns(file)
        image = self._options.path_column or (images[0] if len(images) == 1 else "image")
        if image not in images:
            raise InputError(
                f"{shard} has no column of images named {image}. Its columns are {sheet.listed}. "
                "Give `path_column=NAME`."
            )
        self._columns[shard] = image
        columns = choose_columns(sheet, replace(self._options, path_column=image))
        places = {**columns.places, "path": []}
        if not places.get("label") or columns.lacking:
            raise MissingColumnsError(sheet, columns.lacking or ["label"])
        if any(None in map(split_word, sheet.column(at)) for at in places.get("split", ())):
            del places["split"]  # It holds something else, such as the numbers of folds.
        names = sheet.cells["image_path" if "image_path" in sheet.cells else image]
        entries = replace(columns, places=places).entries()
        for row, (entry, name) in enumerate(zip(entries, names, strict=True)):
            domain = entry.domain or self._domain_of(shard)
            name = name.replace("\\", "/").rpartition("/")[2]
            name = name or f"{row:08}"
            if not is_image_name(name):
                name += ".jpg"
            parts = filter(None, (domain, split, entry.label, name))
            path = "/".join(UNSAFE_IN_A_NAME.sub("_", part) for part in parts)
            while path in self._shard:
                stem, _, suffix = path.rpartition(".")
                path = f"{stem}~{row}.{suffix}"
            self._shard[path] = shard
            yield entry._replace(path=path, domain=domain, split=split or entry.split)

    def _domain_of(self, shard: Path) -> str:
        """On the hub, a domain is often a folder of shards, or the start of their names."""
        if self._options.domain_column == NO_DOMAIN:
            return "all"
        if self._in_one_folder:
            return SHARD_NUMBER.sub("", shard.stem)
        return next(p.name for p in shard.parents if p.name != "data" and not split_word(p.name))

    def images(self, shard: Path) -> Iterator[tuple[str, bytes]]:
        """The name and the encoded file of each image of a shard, in one pass."""
        entries = self.entries[shard]
        total_bytes = 0
        with _opened(shard) as file:
            cells = track(_cells(file, self._columns[shard]), f"Reading {shard.name}", len(entries))
            for entry, cell in zip(entries, cells, strict=True):
                encoded = (cell["bytes"] if isinstance(cell, dict) else cell) or b""
                total_bytes += len(encoded)
                check_expansion(shard, total_bytes)
                yield entry.path, encoded

    def read(self, path: str) -> bytes:
        shard = self._shard[path]
        with self._lock:
            if shard not in self._spools:
                self._spools[shard] = self._spool(shard)
        return bytes(self._spools[shard][path])

    def _spool(self, shard: Path) -> dict[str, memoryview]:
        """Parquet cannot fetch one row cheaply, so copy the images to a file that can."""
        try:
            with scratch_file() as spool:
                places = {}
                for path, encoded in self.images(shard):
                    start = spool.tell()
                    spool.write(encoded)
                    places[path] = slice(start, start + len(encoded))
                spool.write(b"\0")  # An empty file cannot be mapped.
                spool.flush()
                whole = memoryview(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError as error:
            raise InputError(
                f"Cannot unpack {shard} in {cache_folder()}: {error.strerror}. "
                "Free some space, or set EDM_CACHE to another folder."
            ) from error
        return {path: whole[place] for path, place in places.items()}

    def version(self, path: str) -> str:
        return f"{path} {self._versions[self._shard[path]]}"


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # Buffered, because a shard of several gigabytes may be a single row group.
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a whole parquet file ({error}).") from error


def _cells(file: pq.ParquetFile, column: str) -> Iterator[Any]:
    for batch in file.iter_batches(BATCH_ROWS, columns=[column]):
        yield from batch[column].to_pylist()


def _split_of(path: Path) -> str:
    words = SHARD_NUMBER.sub("", path.stem), re.split(r"[-_.]", path.name)[0], path.parent.name
    return next(filter(None, map(split_word, words)), "")


def _image_columns(file: pq.ParquetFile) -> list[str]:
    def is_image(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    return [field.name for field in file.schema_arrow if is_image(field.type)]


def _sheet(file: pq.ParquetFile, path: Path) -> Sheet:
    """Every column as text. One of images gives their paths, if it has any."""
    check_expansion(path, file.metadata.num_rows * BYTES_PER_ENTRY)
    cells = pd.DataFrame("", range(file.metadata.num_rows), file.schema_arrow.names, dtype=object)
    images = _image_columns(file)
    leaves = {leaf.path for leaf in file.schema}
    for name in cells:
        if name not in images:
            cells[name] = _text(file, name)
        elif f"{name}.path" in leaves:
            cells[name] = _text(file, f"{name}.path")
    return Sheet(str(path), cells, "row")


def _text(file: pq.ParquetFile, column: str) -> list[str]:
    """With class-label integers turned into their names."""
    table = file.read([column])
    values = (table if column in table.column_names else table.flatten())[column]
    if values.nbytes > MOST_CELL_BYTES * len(values):  # Such as embeddings.
        return [SEVERAL] * len(values)
    try:
        features = json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        names = dict(enumerate(features[column]["names"]))
    except (TypeError, KeyError, ValueError):
        names = {}
    cells = [None if cell == -1 else cell for cell in values.to_pylist()]
    unnamed = [cell for cell in cells if isinstance(cell, int) and cell not in names]
    if names and unnamed:
        raise InputError(
            f"The {column} column holds {unnamed[0]}, but its {len(names)} names are numbered "
            "from 0. Write the file again with matching names."
        )
    return [as_cell(names.get(cell, cell) if isinstance(cell, int) else cell) for cell in cells]
