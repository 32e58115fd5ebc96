"""A table that gives each image's class and domain, and perhaps its split."""

import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence

from edm_train.data.assemble import Entry, Found
from edm_train.data.layouts.columns import Columns, MissingColumnsError, choose_columns, split_word
from edm_train.data.layouts.source import Source
from edm_train.data.layouts.table_images import locate_images
from edm_train.data.options import NO_DOMAIN, ReadOptions
from edm_train.data.spelling import counted, some
from edm_train.data.table import NO_VALUE, csv_sheet, json_sheet
from edm_train.data.table import Header as Header
from edm_train.data.trees import Tree, text_of
from edm_train.errors import InputError

JSON = (".jsonl", ".ndjson", ".json")
FILES = (".csv", ".tsv", ".txt", ".tab", *JSON, ".parquet")


def read(source: Source) -> Found | None:
    """Accepts a table that was named."""
    if not source.file or not source.paths(FILES):
        return None
    if (columns := open_table(source, source.file)) is None:
        return None
    return found_in(source, {source.file: table_entries(source, source.file, columns)})


def is_manifest(tree: Tree, path: str) -> bool:
    try:
        columns = open_table(Source(tree, ReadOptions()), path)
    except InputError:
        return False
    return columns is not None and not columns.lacking


def read_manifest(tree: Tree, path: str) -> Found | None:
    return read(Source(tree, ReadOptions(), path))


def open_table(source: Source, path: str) -> Columns | None:
    """None for a parquet file that holds the images themselves."""
    name, options = str(source.tree.root / path), source.options
    if path.lower().endswith(".parquet"):
        from edm_train.data.layouts import parquet  # pyarrow is slow to import.

        sheet = parquet.plain_sheet(source.tree, path)
        return choose_columns(sheet, options) if sheet else None
    text = text_of(source.tree, path, options.encoding)
    is_json = path.lower().endswith(JSON)
    sheet = json_sheet(text, name) if is_json else csv_sheet(text, name, options.columns)
    return choose_columns(sheet, options)


def table_entries(source: Source, path: str, columns: Columns) -> list[Entry]:
    if columns.lacking:
        raise MissingColumnsError(columns.sheet, columns.lacking)
    if not (written := list(columns.entries())):
        raise InputError(f"{columns.sheet.name} has a header but no rows. Add one row per image.")
    paths = locate_images(source, path, [entry.path for entry in written])
    entries = [entry._replace(path=own) for entry, own in zip(written, paths, strict=True)]
    if not columns.places["label"]:
        entries = [e._replace(label=_folders(e.path, source.tree)[-1]) for e in entries]
    return entries


def found_in(source: Source, tables: Mapping[str, Sequence[Entry]]) -> Found:
    """Several tables are parts of one data set, and their names or folders tell its splits."""
    splits = {path: split_of_table(path) for path in tables}
    is_split = len(set(splits.values())) > 1
    entries = [
        entry._replace(split=entry.split or splits[path] * is_split)
        for path, own in tables.items()
        for entry in own
    ]
    if not all(entry.domain for entry in entries):
        entries = _with_folder_domains(source, entries)
    name, problems = some(tables, 3), []
    if repeated := [image for image, n in Counter(e.path for e in entries).items() if n > 1]:
        problems.append(
            f"{name} lists {counted(len(repeated), 'image')} more than once: {some(repeated)}. "
            "Rows that agree in full count once."
        )
    entries = _without_placeholders(list(dict.fromkeys(entries)))
    return Found(f"manifest {name}", entries, problems, split_is_binding=True)


def split_of_table(path: str) -> str:
    """From train.csv, train_labels.csv or train/metadata.csv."""
    folder, _, name = path.rpartition("/")
    stem = name.partition(".")[0].replace("-", "_")
    words = stem, *stem.split("_"), *reversed(folder.split("/"))
    return next(filter(None, map(split_word, words)), "")


def _folders(path: str, tree: Tree) -> list[str]:
    """Those that an image lies in, outermost first, other than splits."""
    names = posixpath.dirname(path).split("/")
    return [name for name in names if name and not split_word(name)] or [tree.root.name]


def _with_folder_domains(source: Source, entries: Sequence[Entry]) -> list[Entry]:
    """The domain is the outermost folder that the images do not all share."""
    nested = [_folders(entry.path, source.tree) for entry in entries]
    depth = len(posixpath.commonprefix(nested))
    if source.options.domain_column == NO_DOMAIN:
        return [entry._replace(domain=source.tree.root.name) for entry in entries]
    return [
        entry._replace(domain=entry.domain or own[min(depth, len(own) - 1)])
        for entry, own in zip(entries, nested, strict=True)
    ]


def _without_placeholders(entries: list[Entry]) -> list[Entry]:
    """`NA` means no label among numbers, or in a domain with nothing else. Elsewhere it is one."""
    real = {(e.domain, e.label) for e in entries if e.label.lower() not in NO_VALUE}
    labelled = {domain for domain, _ in real}
    gaps = NO_VALUE - {"-1"} if all(label.isdecimal() for _, label in real) else set()
    return [
        e if e.domain in labelled and e.label.lower() not in gaps else e._replace(label="")
        for e in entries
    ]
