"""Tables that give each image's class and domain: one that is named, or those beside the images.

A table beside the images outranks the folders' names, or else `passed_over` says why not.
"""

import posixpath
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PureWindowsPath

from edm_train.base.errors import InputError
from edm_train.base.words import counted, some
from edm_train.config.reading import FOLDER, NO_DOMAIN
from edm_train.data.catalog import Entry, Found
from edm_train.data.images.decode import is_image_name
from edm_train.data.layouts import parquet, workbook
from edm_train.data.layouts.folders import DataRoot
from edm_train.data.layouts.table import (
    NO_VALUE,
    USUAL_COLUMNS,
    Columns,
    MissingColumnsError,
    choose_columns,
    csv_sheet,
    json_sheet,
    split_word,
)
from edm_train.data.layouts.trees import SERVED, UPLOADED, folders_of, narrowed
from edm_train.data.spelling import plain

JSON = (".jsonl", ".ndjson", ".json")
FILES = (".csv", ".tsv", ".txt", ".tab", *JSON, ".parquet", *workbook.SUFFIXES)
TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", "metadata.json", *workbook.SUFFIXES)
"""Those of FILES that count when they only lie beside the images."""
USE_FOLDERS = 'To go by the folders, give `label_column="folder"` `domain_column="folder"`.'
USE_ALONE = "To use it, give it as `data`."


class NoImagesError(InputError):
    """The table does not describe the images at hand."""


def read(source: DataRoot) -> Found | None:
    options = source.options
    if source.file:
        columns = _open(source, source.file)
        if columns is None:
            return None
        return _combined(source, {source.file: _entries(source, source.file, columns)})
    if options.label_column == FOLDER and options.domain_column and not options.columns:
        return None
    tables = _one_data_set(source, _tables_beside(source))
    if not tables:
        return None
    found = _combined(source, tables)
    listed = {entry.path: entry for entry in found.entries}
    unlisted = [path for path in source.images if path not in listed]
    if 2 * len(unlisted) >= len(source.images) and _folders_suffice(source):
        reason = f"It lists only {len(listed):,} of the images. {USE_ALONE}"
        source.passed_over |= dict.fromkeys(tables, reason)
        return None
    if unlisted:
        count = counted(len(unlisted), "image")
        found.problems.append(f"Left out {count} that no table lists: {some(unlisted)}.")
    elif _agrees(source, found.entries, "domain", "label"):
        # The folders keep their names, where a table may only number the classes.
        found.entries = [
            entry._replace(split=listed[path].split or entry.split, group=listed[path].group)
            for path, entry in source.folder_entries.items()
        ]
    adds_nothing = not unlisted and found.entries == list(source.folder_entries.values())
    return None if adds_nothing else found


def _open(source: DataRoot, path: str) -> Columns | None:
    """None for a parquet file that holds the images themselves."""
    name = str(source.tree.root / path)
    options = source.options
    if path.lower().endswith(".parquet"):
        sheet = parquet.plain_sheet(source, path)
    elif path.lower().endswith(JSON):
        sheet = json_sheet(source.text(path), name)
    elif workbook.is_workbook(encoded := source.read(path)):
        sheet = workbook.workbook_sheet(encoded, name, options.columns)
    else:
        sheet = csv_sheet(source.text(path), name, options.columns)
    return choose_columns(sheet, options) if sheet else None


def _entries(source: DataRoot, path: str, columns: Columns) -> list[Entry]:
    if columns.lacking:
        raise MissingColumnsError(columns.sheet, columns.lacking)
    entries = columns.entries()
    if not entries:
        raise InputError(f"{columns.sheet.name} has a header but no rows. Add one row per image.")
    paths = _locate(source, path, [entry.path.replace("\\", "/") for entry in entries])
    entries = [entry._replace(path=image) for entry, image in zip(entries, paths, strict=True)]
    if not columns.places["label"]:
        entries = [entry._replace(label=_folders(source, entry.path)[-1]) for entry in entries]
    return entries


def _locate(source: DataRoot, table: str, written: Sequence[str]) -> list[str]:
    """Each image's path in the tree. One that is not found keeps a path, and fails when read."""
    paths = [posixpath.normpath(posixpath.join(posixpath.dirname(table), n)) for n in written]
    found = [_as_stored(source, path) for path in paths]
    matches_loosely = source.options.rules.matches_paths_loosely
    if not any(found):
        found = [_by_name(source, table, name) for name in written]
    elif matches_loosely:  # A table that was written on Windows may have paths in another case.
        by_case = {} if all(found) else {path.casefold(): path for path in source.images}
        found = [
            stored or by_case.get(path.casefold())
            for stored, path in zip(found, paths, strict=True)
        ]
    lost = [path for stored, path in zip(found, paths, strict=True) if not stored]
    accented = [path for path in lost if not path.isascii()]
    if accented and matches_loosely and _encoding_is_guessed(source, table):
        raise InputError(
            f"{source.tree.root / table} is not Unicode, and names {accented[0]}, which does not "
            "exist. Give its `encoding`, such as cp1250 or cp932, or save it as UTF-8."
        )
    if len(lost) == len(paths):
        raise NoImagesError(
            f"None of the images in {source.tree.root / table} exists, such as "
            f"{source.tree.root / paths[0]}. Paths must be absolute, or relative to the manifest's "
            "folder. If another column names the images, give `path_column`."
        )
    return [stored or path for stored, path in zip(found, paths, strict=True)]


def _encoding_is_guessed(source: DataRoot, table: str) -> bool:
    if source.options.encoding or table.lower().endswith(".parquet"):
        return False
    encoded = source.read(table)
    if workbook.is_workbook(encoded):
        return False
    is_utf_16_or_32 = b"\0" in encoded
    is_utf_8 = encoded.decode(errors="ignore").encode() == encoded
    return not (is_utf_16_or_32 or is_utf_8)


def _as_stored(source: DataRoot, path: str) -> str | None:
    """The path with its accents composed or not, whichever the tree has."""
    forms = dict.fromkeys([path, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD"))])
    return next(filter(source.tree.has, forms), None)


def _by_name(source: DataRoot, table: str, written: str) -> str | None:
    """The image that a table means, where its path does not lead there from the table's folder."""
    beside, _, name = table.rpartition("/")
    paths, shared = source.find(written)
    is_strict = not source.options.rules.matches_paths_loosely
    if is_strict and is_image_name(written):
        paths = [path for path in paths if path.endswith(posixpath.basename(written))]
    is_foreign = PureWindowsPath(written).anchor or SERVED.match(written) or UPLOADED.match(written)
    if shared < len(folders_of(written)):
        if is_strict or not is_foreign:
            return None
        if not UPLOADED.match(written):  # From another machine: all our own folders must agree.
            paths = [p for p in paths if shared >= len(folders_of(p)) - len(folders_of(table))]
    # Among namesakes, prefer those under the table's folder, and then those in a folder that is
    # named like the table: Kaggle's train.csv means the images in train/ or train_images/.
    word = plain(name.partition(".")[0].replace("-", "_").partition("_")[0])
    paths = narrowed(
        paths,
        lambda path: path.startswith(beside and f"{beside}/"),
        lambda path: word in plain(posixpath.dirname(path.removeprefix(beside))),
    )
    if len(paths) > 1:
        raise InputError(
            f"'{written}' in {table} could be {some(paths, separator=' or ')}. Say which with a "
            "pattern as `path_column`, such as 'images/{COLUMN}.png'."
        )
    return paths[0] if paths else None


def _combined(source: DataRoot, tables: Mapping[str, Sequence[Entry]]) -> Found:
    """Several tables are parts of one data set, and their names or folders tell its splits."""
    is_split = len(set(map(_split_of, tables))) > 1
    entries = []
    for path, table_entries in tables.items():
        split = _split_of(path) if is_split else ""
        entries += [entry._replace(split=entry.split or split) for entry in table_entries]
    if not all(entry.domain for entry in entries):
        # The domain is the outermost folder that the images do not all share.
        is_single = source.options.domain_column == NO_DOMAIN
        nested = [_folders(source, "" if is_single else entry.path) for entry in entries]
        depth = len(posixpath.commonprefix(nested))
        entries = [
            entry._replace(domain=entry.domain or folders[min(depth, len(folders) - 1)])
            for entry, folders in zip(entries, nested, strict=True)
        ]
    name = some(tables, 3)
    problems = []
    if repeated := [image for image, n in Counter(e.path for e in entries).items() if n > 1]:
        problems.append(
            f"{name} lists {counted(len(repeated), 'image')} more than once: {some(repeated)}. "
            "Rows that agree in full count once."
        )
    entries = _without_placeholders(list(dict.fromkeys(entries)))
    return Found(f"manifest {name}", entries, problems, split_is_binding=True, is_from_table=True)


def _split_of(table: str) -> str:
    """From train.csv, train_labels.csv or train/metadata.csv."""
    folder, _, name = table.rpartition("/")
    stem = name.partition(".")[0].replace("-", "_")
    words = stem, *stem.split("_"), *reversed(folder.split("/"))
    return next(filter(None, map(split_word, words)), "")


def _folders(source: DataRoot, path: str) -> list[str]:
    """Those that an image lies in, outermost first, other than splits."""
    names = posixpath.dirname(path).split("/")
    return [name for name in names if name and not split_word(name)] or [source.tree.root.name]


def _without_placeholders(entries: list[Entry]) -> list[Entry]:
    """With no label where a word such as `NA` or `none` only stands for a missing one.

    It does so where the other classes are numbers, and in a domain that has no other labels.
    Anywhere else it may be the name of a class, and is kept.
    """
    real = {(e.domain, e.label) for e in entries if e.label.lower() not in NO_VALUE}
    labelled_domains = {domain for domain, _ in real}
    are_numbers = all(label.isdecimal() for _, label in real)
    placeholders = NO_VALUE - {"-1"} if are_numbers else set()  # −1 may be a class's number.

    def is_labelled(entry: Entry) -> bool:
        return entry.domain in labelled_domains and entry.label.lower() not in placeholders

    return [entry if is_labelled(entry) else entry._replace(label="") for entry in entries]


def _tables_beside(source: DataRoot) -> dict[str, list[Entry]]:
    unread = source.paths(workbook.OTHER_SUFFIXES)
    source.passed_over |= dict.fromkeys(unread, f"{workbook.SAVE_AGAIN} to use it.")
    tables = {}
    for path in source.paths(TABLES):
        if path.lower().endswith(workbook.SUFFIXES) and not source.options.rules.reads_workbooks:
            continue
        columns = None
        try:
            columns = _open(source, path)
            if columns is None:
                source.passed_over[path] = f"It holds images of its own. {USE_ALONE}"
            elif _is_read(source, path, columns):
                tables[path] = _entries_beside(source, path, columns)
        except InputError as error:
            # A fault is fatal only in a table that the labels have to come from.
            is_unrelated = isinstance(error, MissingColumnsError | NoImagesError)
            describes_images = columns is not None and not is_unrelated
            if describes_images and (_is_metadata(path) or not _folders_suffice(source)):
                raise InputError(f"{error} {USE_FOLDERS}") from error
            source.passed_over[path] = str(error).replace(str(source.tree.root / path), "It", 1)
    return tables


def _is_read(source: DataRoot, path: str, columns: Columns) -> bool:
    if source.options.rules.reads_any_table_beside_images:
        return True
    has_all = all(columns.sheet.find(*names) is not None for names in USUAL_COLUMNS.values())
    return has_all and path.lower().endswith((".csv", ".tsv")) and not source.by_folders.has_domains


def _entries_beside(source: DataRoot, path: str, columns: Columns) -> list[Entry]:
    if columns.sheet.find("confidence") is not None or "submission" in path.lower():
        raise NoImagesError(f"It looks like a model's predictions. {USE_ALONE}")
    if columns.lacking != ["domain"]:
        return _entries(source, path, columns)
    entries = _entries(source, path, replace(columns, places={**columns.places, "domain": []}))
    domains = {image: entry.domain for image, entry in source.folder_entries.items()}
    if len(set(domains.values())) > 1:
        return [entry._replace(domain=domains.get(entry.path, "")) for entry in entries]
    others = [other for other in source.paths(TABLES) if _is_metadata(other) and other != path]
    if _is_metadata(path) and _split_of(path) in map(_split_of, others):
        return entries  # Each domain's folder has its own table.
    error = MissingColumnsError(columns.sheet, ["domain"])
    if _agrees(source, entries, "label"):
        raise error  # The table is passed over, which loses nothing.
    raise InputError(str(error))  # Its labels differ from the folders', so it may be needed.


def _one_data_set(source: DataRoot, tables: dict[str, list[Entry]]) -> dict[str, list[Entry]]:
    """The tables to use: a single one, or several that are each one folder's or one split's."""
    labelled = {
        path: entries
        for path, entries in tables.items()
        if len({entry.label for entry in entries}) > 1
    }
    candidates = labelled or tables
    metadata = {path: entries for path, entries in candidates.items() if _is_metadata(path)}
    chosen = metadata or candidates
    places = {(posixpath.dirname(path), _split_of(path)) for path in chosen}
    are_parts = all(_is_metadata(path) or _split_of(path) for path in chosen)
    if len(chosen) > 1 and not (are_parts and len(places) == len(chosen)):
        if not _folders_suffice(source):
            raise InputError(f"{source.tree.root} has several manifests: {some(chosen)}. Pass one.")
        chosen = {}
    reason = f"There are several tables. {USE_ALONE}"
    source.passed_over |= {path: reason for path in tables if path not in chosen}
    return chosen


def _folders_suffice(source: DataRoot) -> bool:
    is_labelled = any(entry.label for entry in source.folder_entries.values())
    return is_labelled and source.by_folders.has_domains and not source.options.columns


def _is_metadata(path: str) -> bool:
    return posixpath.basename(path).lower().startswith("metadata.")


def _agrees(source: DataRoot, entries: Iterable[Entry], *fields: str) -> bool:
    """Whether the table groups its images as the folders do, under whatever names."""
    pairs = [(entry, source.folder_entries.get(entry.path)) for entry in entries]

    def is_one_to_one(field: str) -> bool:
        names = {(getattr(listed, field), getattr(filed, field)) for listed, filed in pairs}
        is_blank_alike = all(bool(in_table) == bool(in_folders) for in_table, in_folders in names)
        table_names = {in_table for in_table, _ in names}
        folder_names = {in_folders for _, in_folders in names}
        return is_blank_alike and len(table_names) == len(folder_names) == len(names)

    return all(filed for _, filed in pairs) and all(map(is_one_to_one, fields))
