"""Tables that lie beside the images. They outrank the folders' names, or `passed_over` says why."""

import posixpath
from collections.abc import Iterable
from dataclasses import replace

from edm_train.data.assemble import Entry, Found
from edm_train.data.layouts.columns import Columns, MissingColumnsError
from edm_train.data.layouts.manifest import found_in, open_table, split_of_table, table_entries
from edm_train.data.layouts.source import Source
from edm_train.data.layouts.table_images import NoImagesError
from edm_train.data.spelling import counted, some
from edm_train.data.table import USUAL_COLUMNS
from edm_train.errors import InputError

TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", "metadata.json")
WORKBOOKS = (".xlsx", ".xls", ".ods")
USE_FOLDERS = "To go by the folders instead, give --label-column folder --domain-column folder."


def read(source: Source) -> Found | None:
    """Accepts a folder whose tables describe its images, and say more than the folders do."""
    if source.file or source.options.ignores_tables:
        return None
    source.passed_over |= dict.fromkeys(source.paths(WORKBOOKS), "Save it as CSV to use it.")
    tables = {}
    for path in source.paths(TABLES):
        columns = None
        try:
            columns = open_table(source, path)
            if columns is None:
                source.passed_over[path] = "It holds images of its own: give it as --data."
            elif not source.options.folders_first or _was_always_used(source, path, columns):
                tables[path] = _entries(source, path, columns)
        except InputError as error:
            if _must_stop(source, path, columns, error):
                raise InputError(f"{error} {USE_FOLDERS}") from error
            source.passed_over[path] = str(error)
    if not (tables := _one_data_set(source, tables)):
        return None
    found = found_in(source, tables)
    listed = {entry.path for entry in found.entries}
    unlisted = [path for path in source.images if path not in listed]
    if 2 * len(unlisted) >= len(source.images) and _folders_suffice(source):
        reason = f"It lists only {len(listed):,} of the images. To use those, give it as --data."
        source.passed_over |= dict.fromkeys(tables, reason)
        return None
    if not unlisted and _agrees(source, found.entries, "domain", "label"):
        splits = {entry.path: entry.split for entry in found.entries}
        entries = [e._replace(split=splits[e.path] or e.split) for e in source.folder_entries]
        # The folders keep their names, where a table may only number the classes.
        return None if entries == source.folder_entries else replace(found, entries=entries)
    if unlisted:
        count = counted(len(unlisted), "image")
        found.problems.append(f"Left out {count} that no table lists: {some(unlisted)}.")
    return found


def _folders_suffice(source: Source) -> bool:
    is_labelled = any(entry.label for entry in source.folder_entries)
    has_domains = len({entry.domain for entry in source.folder_entries}) > 1
    return is_labelled and has_domains and not source.options.columns


def _is_metadata(path: str) -> bool:
    return posixpath.basename(path).lower().startswith("metadata.")


def _was_always_used(source: Source, path: str, columns: Columns) -> bool:
    usual = (columns.sheet.find(*USUAL_COLUMNS[role]) for role in ("path", "label", "domain"))
    is_manifest = path.lower().endswith((".csv", ".tsv")) and None not in usual
    return is_manifest and not source.by_folders.has_domains


def _entries(source: Source, path: str, columns: Columns) -> list[Entry]:
    if columns.sheet.find("confidence") is not None or "submission" in path.lower():
        raise NoImagesError("It looks like a model's predictions. To use it, give it as --data.")
    if columns.lacking != ["domain"]:
        return table_entries(source, path, columns)
    by_folders = replace(columns, places={**columns.places, "domain": []})
    entries = table_entries(source, path, by_folders)
    domains = {entry.path: entry.domain for entry in source.folder_entries}
    if len(set(domains.values())) > 1:
        return [entry._replace(domain=domains.get(entry.path, "")) for entry in entries]
    others = [other for other in source.paths(TABLES) if _is_metadata(other) and other != path]
    if _is_metadata(path) and split_of_table(path) in map(split_of_table, others):
        return entries  # Each domain's folder has its own table.
    error = MissingColumnsError(columns.sheet, ["domain"])
    raise error if _agrees(source, entries, "label") else InputError(str(error))


def _must_stop(source: Source, path: str, columns: Columns | None, error: InputError) -> bool:
    """Whether a table that cannot be read is the one that holds the labels."""
    if isinstance(error, MissingColumnsError | NoImagesError) or columns is None:
        return False
    return _is_metadata(path) or not _folders_suffice(source)


def _one_data_set(source: Source, tables: dict[str, list[Entry]]) -> dict[str, list[Entry]]:
    labelled = {p: own for p, own in tables.items() if len({e.label for e in own}) > 1} or tables
    chosen = {path: own for path, own in labelled.items() if _is_metadata(path)} or labelled
    places = {(posixpath.dirname(path), split_of_table(path)) for path in chosen}
    are_parts = all(_is_metadata(path) or split_of_table(path) for path in chosen)
    if len(chosen) > 1 and not (are_parts and len(places) == len(chosen)):
        if not _folders_suffice(source):
            raise InputError(f"{source.tree.root} has several manifests: {some(chosen)}. Pass one.")
        chosen = {}
    reason = "There are several tables. To use this one, give it as --data."
    source.passed_over |= {path: reason for path in tables if path not in chosen}
    return chosen


def _agrees(source: Source, entries: Iterable[Entry], *fields: str) -> bool:
    """Whether the table groups its images as the folders do, under whatever names."""
    of_folders = {entry.path: entry for entry in source.folder_entries}
    pairs = [(entry, of_folders.get(entry.path)) for entry in entries]

    def is_one_to_one(field: str) -> bool:
        names = {(getattr(own, field), getattr(other, field)) for own, other in pairs}
        is_blank_alike = all(bool(own) == bool(other) for own, other in names)
        sides = zip(*names, strict=True)
        return is_blank_alike and all(len(set(side)) == len(names) for side in sides)

    return all(other for _, other in pairs) and all(map(is_one_to_one, fields))
