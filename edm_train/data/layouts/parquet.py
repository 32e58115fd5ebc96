"""Hugging Face parquet files, which hold each image beside its class and domain."""

import json
import mmap
import re
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from edm_train.console import track
from edm_train.data.archive import check_expansion
from edm_train.data.assemble import Entry, Found
from edm_train.data.decode import is_image_name
from edm_train.data.layouts.columns import MissingColumnsError, choose_columns, split_word
from edm_train.data.layouts.source import Source
from edm_train.data.options import NO_DOMAIN, ReadOptions
from edm_train.data.table import Row, SeveralValues, Sheet, as_cell
from edm_train.data.trees import Folder, Tree, file_version
from edm_train.errors import InputError
from edm_train.files import cache_folder

SHARD_NUMBER = re.compile(r"[-_.]\d+(-of-\d+)?(-[0-9a-f]{8,})?$")
BATCH_ROWS = 64
BYTES_PER_ENTRY, MOST_CELL_BYTES = 200, 4_000
UNSAFE_IN_A_NAME = re.compile(r'^\.|[\x00-\x1f/\\:*?"<>|]')


def read(source: Source) -> Found | None:
    """Accepts a file that was named, or those of a folder that holds no domain folders."""
    paths = source.paths((".parquet",)) if isinstance(source.tree, Folder) else []
    paths = [path for path in paths if plain_sheet(source.tree, path) is None]
    if not paths or (not source.file and source.by_folders.has_domains):
        return None
    for path in paths:
        source.passed_over.pop(path, None)
    return Shards([source.tree.root / path for path in paths], source.options).found()


def plain_sheet(tree: Tree, path: str) -> Sheet | None:
    """A file that only names its images, as a table. None if it holds them."""
    if not isinstance(tree, Folder):
        raise InputError(f"Unpack {tree.root} to use its parquet files.")
    with _opened(tree.root / path) as file:
        is_stored = any(_holds_bytes(file, column) for column in _image_columns(file))
        return None if is_stored else _sheet(file, tree.root / path)


class Shards:
    """A Reader. Each image is named <domain>/[<split>/]<class>/<file>, which is safe to create."""

    def __init__(self, paths: Sequence[Path], options: ReadOptions | None = None) -> None:
        self._options = options or ReadOptions()
        self._in_one_folder = len({path.parent for path in paths}) == 1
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
        return Shards, (list(self.entries), self._options)

    def found(self) -> Found:
        entries = [entry for shard in self.entries.values() for entry in shard]
        return Found("parquet", entries, reader=self)

    def _entries_of(self, path: Path, split: str) -> Iterator[Entry]:
        with _opened(path) as file:
            image = _image_column(file, path, self._options.path_column)
            sheet, names = _sheet(file, path), _file_names(file, image)
        columns = choose_columns(sheet, replace(self._options, path_column=image))
        places = {**columns.places, "path": []}
        if not places.get("label") or columns.lacking:
            raise MissingColumnsError(sheet, columns.lacking or ["label"])
        if any(
            split_word(cell) is None for _, (cell,) in sheet.values(places.get("split", [None]))
        ):
            del places["split"]  # Folds, say.
        rows = zip(replace(columns, places=places).entries(), names, strict=True)
        for row, (entry, name) in enumerate(track(rows, f"Reading {path.name}", len(names))):
            domain, label = entry.domain or self._domain_of(path), entry.label
            name = (name or "").replace("\\", "/").rpartition("/")[2]
            name = name if is_image_name(name) else f"{name or f'{row:08}'}.jpg"
            parts = filter(None, (domain, split, label, name))
            entry_path = "/".join(UNSAFE_IN_A_NAME.sub("_", part) for part in parts)
            while entry_path in self._shard:
                stem, _, suffix = entry_path.rpartition(".")
                entry_path = f"{stem}~{row}.{suffix}"
            self._shard[entry_path] = path
            yield Entry(entry_path, domain, label, split or entry.split)

    def _domain_of(self, path: Path) -> str:
        """On the hub, a domain is often a folder of shards, or the start of their names."""
        if self._options.domain_column == NO_DOMAIN:
            return "all"
        if self._in_one_folder:
            return SHARD_NUMBER.sub("", path.stem)
        return next(p.name for p in path.parents if p.name != "data" and not split_word(p.name))

    def images(self, shard: Path) -> Iterator[tuple[str, bytes]]:
        """The name and the encoded file of each image of a shard, in one pass."""
        entries = self.entries[shard]
        files = _encoded(shard, self._options.path_column)
        encoded = track(files, f"Unpacking {shard.name}", len(entries))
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
    words = SHARD_NUMBER.sub("", path.stem), re.split(r"[-_.]", path.name)[0], path.parent.name
    return next(filter(None, map(split_word, words)), "")


def _image_columns(file: pq.ParquetFile) -> list[str]:
    def is_image(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    return [field.name for field in file.schema_arrow if is_image(field.type)]


def _holds_bytes(file: pq.ParquetFile, column: str) -> bool:
    """The hub's image column may hold only the paths of files beside it."""
    cells = (
        c for batch in file.iter_batches(1, columns=[column]) for c in batch[column].to_pylist()
    )
    first = next(filter(None, cells), None)
    return not isinstance(first, dict) or first["bytes"] is not None or not first.get("path")


def _image_column(file: pq.ParquetFile, path: Path, wanted: str | None) -> str:
    images = _image_columns(file)
    if (name := wanted or (images[0] if len(images) == 1 else "image")) not in images:
        raise InputError(
            f"{path} has no column of images named {name}. Its columns are "
            f"{', '.join(file.schema_arrow.names)}. Give --path-column NAME."
        )
    return name


def _sheet(file: pq.ParquetFile, path: Path) -> Sheet:
    """Every column as text. One of images gives their paths, if it has any."""
    check_expansion(path, file.metadata.num_rows * BYTES_PER_ENTRY)
    names, images = file.schema_arrow.names, _image_columns(file)
    columns = [_paths(file, name) if name in images else _names(file, name) for name in names]

    def rows() -> Iterator[Row]:
        return enumerate(map(list, zip(*columns, strict=True)))

    return Sheet(str(path), names, rows, "row")


def _names(file: pq.ParquetFile, column: str) -> list[str]:
    """A column as text, with class-label integers turned into their names."""
    values = file.read([column])[column]
    if values.nbytes > MOST_CELL_BYTES * len(values):  # Such as embeddings.
        return [SeveralValues("…")] * len(values)
    if values.type.num_fields:
        return list(map(as_cell, values.to_pylist()))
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


def _file_names(file: pq.ParquetFile, image: str) -> list[str]:
    if "image_path" in file.schema_arrow.names:
        return _names(file, "image_path")
    return _paths(file, image)


def _paths(file: pq.ParquetFile, image: str) -> list[str]:
    if (column := f"{image}.path") in {leaf.path for leaf in file.schema}:
        return [path or "" for path in file.read([column]).flatten()[column].to_pylist()]
    return [""] * file.metadata.num_rows


def _encoded(path: Path, wanted: str | None) -> Iterator[bytes]:
    total = 0
    with _opened(path) as file:
        image = _image_column(file, path, wanted)
        for batch in file.iter_batches(BATCH_ROWS, columns=[image]):
            total += batch.nbytes
            check_expansion(path, total)
            for cell in batch[image].to_pylist():
                encoded = cell.get("bytes") if isinstance(cell, dict) else cell
                yield encoded if isinstance(encoded, bytes) else b""
