"""A table with the columns `path`, `label`, `domain` and optionally `split`."""

import csv
import io
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

from edm_train.console import track
from edm_train.data.assemble import Entry, Found
from edm_train.data.layouts.source import Source
from edm_train.data.spelling import counted, plain, some, split_named
from edm_train.data.trees import Tree, text_of
from edm_train.errors import InputError

SEPARATORS = ",\t;|"
HEADER_WITHIN_LINES = 50
END = "\0"  # Read after the last line, where only an open quote can swallow it.
# The first name of each that the table has is used.
COLUMNS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image"),
    "domain": ("domain",),
    "label": ("label", "class", "classname", "category"),
    "split": ("split",),
}
REQUIRED = ("path", "label", "domain")
NO_VALUE = {"", "-", "?", "-1", "na", "n/a", "#n/a", "nan", "null", "none"}
AS_FLOAT = re.compile(r"-?\d{1,9}\.0+|-?\d{1,9},00?|-?\d\.\d+[eE]\+0\d")
SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)")


class Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]


def read(source: Source) -> Found | None:
    """Accepts a table that was named, or one beside images whose folders give no domains."""
    tree, encoding = source.tree, source.options.encoding
    if source.file:
        is_table = source.paths((".csv", ".tsv", ".txt", ".tab"))
        return read_manifest(tree, source.file, encoding) if is_table else None
    if source.by_folders.has_domains:
        return None
    paths = [path for path in source.paths((".csv", ".tsv")) if is_manifest(tree, path, encoding)]
    if len(paths) > 1:
        raise InputError(f"{tree.root} has several manifests: {some(paths)}. Pass one.")
    return read_manifest(tree, paths[0], encoding) if paths else None


def is_manifest(tree: Tree, path: str, encoding: str | None = None) -> bool:
    try:
        _header(text_of(tree, path, encoding), path)
    except InputError:
        return False
    return True


def read_manifest(tree: Tree, path: str, encoding: str | None = None) -> Found:
    """Image paths are absolute, or relative to the manifest's folder."""
    name, folder = str(tree.root / path), posixpath.dirname(path)
    entries = [_respelled(tree, e) for e in _entries(text_of(tree, path, encoding), name, folder)]
    if not entries:
        raise InputError(f"{name} has a header but no rows. Add one row per image.")
    if not any(_exists(tree, entry.path) for entry in entries):
        raise InputError(
            f"None of the images in {name} exists, such as {tree.root / entries[0].path}. "
            "Paths must be absolute, or relative to the manifest's folder."
        )
    problems = []
    if repeated := [image for image, n in Counter(e.path for e in entries).items() if n > 1]:
        problems.append(
            f"{path} lists {counted(len(repeated), 'image')} more than once: {some(repeated)}. "
            "Rows that agree in full count once."
        )
    entries = _without_placeholders(list(dict.fromkeys(entries)))
    return Found(f"manifest {path}", entries, problems, split_is_binding=True)


def _without_placeholders(entries: list[Entry]) -> list[Entry]:
    """`NA` means no label among numbers, or in a domain with nothing else. Elsewhere it is one."""
    real = {(e.domain, e.label) for e in entries if e.label.lower() not in NO_VALUE}
    labelled = {domain for domain, _ in real}
    gaps = NO_VALUE - {"-1"} if all(label.isdecimal() for _, label in real) else set()
    return [
        e if e.domain in labelled and e.label.lower() not in gaps else e._replace(label="")
        for e in entries
    ]


def _respelled(tree: Tree, entry: Entry) -> Entry:
    """macOS stores an accented letter as two characters, and other systems as one."""
    if entry.path.isascii():
        return entry
    forms = entry.path, *(unicodedata.normalize(form, entry.path) for form in ("NFC", "NFD"))
    return entry._replace(path=next((path for path in forms if _exists(tree, path)), entry.path))


def _exists(tree: Tree, path: str) -> bool:
    try:
        tree.size(path)
    except OSError:
        return False
    return True


def _header(text: str, name: str) -> Header:
    lines = list(islice(io.StringIO(text[:100_000]), HEADER_WITHIN_LINES))
    candidates = [
        Header(index, separator, list(map(plain, cells)))
        for index, line in enumerate(lines)
        for separator in SEPARATORS
        for cells in csv.reader([line.lstrip("# ")], delimiter=separator, skipinitialspace=True)
    ]

    def lacking(header: Header) -> list[str]:
        return [column for column in REQUIRED if not set(COLUMNS[column]) & set(header.cells)]

    header = min(candidates, key=lambda header: len(lacking(header)), default=Header(0, ",", []))
    if lacking(header):
        found = lines[header.line].strip()[:200] if lines else ""
        raise InputError(
            f"{name} has no column named {' or '.join(lacking(header))}. A manifest starts with a "
            f"header such as path,label,domain; found {found!r}."
        )
    return header


def _positions(header: Header, name: str) -> list[int | None]:
    """Where each of COLUMNS is."""
    positions: list[int | None] = []
    for spellings in COLUMNS.values():
        cell = next((spelling for spelling in spellings if spelling in header.cells), None)
        if cell and header.cells.count(cell) > 1:
            raise InputError(f"{name} has two columns named {cell}. Rename or remove one.")
        positions.append(header.cells.index(cell) if cell else None)
    return positions


def _rows(text: str, header: Header, name: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds data, with its line number."""
    lines = chain(islice(io.StringIO(text), header.line + 1, None), [END])
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    number = header.line + 2
    try:
        for row in track(reader, "Reading the manifest", None):
            if row == [END]:
                return
            if row and row[-1].endswith(END):
                raise csv.Error("the row runs to the end of the file")
            cells = [cell.strip() for cell in row]
            is_comment = len(cells) < len(header.cells) and "".join(cells).startswith("#")
            if any(cells) and not is_comment:
                yield number, cells
            number = header.line + 2 + reader.line_num
    except csv.Error as error:
        raise InputError(f"{name}, line {number}: {error}. Is a quote left open?") from error


def _entries(text: str, name: str, folder: str) -> Iterator[Entry]:
    header = _header(text, name)
    positions, width = _positions(header, name), len(header.cells)
    for number, cells in _rows(text, header, name):
        cells += [""] * (width - len(cells))
        path, domain, label, split = ("" if at is None else cells[at] for at in positions)
        if path.lower() in COLUMNS["path"] and plain(domain) == "domain":
            continue  # The header again, where files were joined.
        own_split = _split(split)
        if any(cells[width:]):
            fault = f"more cells than the header. Quote values that hold {header.separator!r}"
        elif "\n" in path + domain + label + split:
            fault = "a value that runs over several lines. Close its quote"
        elif not path or not domain:
            fault = f"no {'domain' if path else 'path'}. Fill it in, or remove the row"
        elif error := SPREADSHEET_ERROR.match(label) or SPREADSHEET_ERROR.match(domain):
            fault = f"the spreadsheet error {error[0]} in place of a name. Correct its formula"
        elif own_split is None:
            fault = f"the split {split!r}. Use train, val or test, or leave it empty"
        else:
            path = posixpath.normpath(posixpath.join(folder, path.replace("\\", "/")))
            yield Entry(path, _name(domain), _name(label), own_split)
            continue
        raise InputError(f"{name}, line {number}, has {fault}.")


@lru_cache(maxsize=64)
def _split(cell: str) -> str | None:
    return "" if cell.lower() in NO_VALUE else split_named(cell)


@lru_cache(maxsize=4096)
def _name(cell: str) -> str:
    """pandas and NumPy may write 3 as 3.0 or 3.0e+00. Cached, so that rows share one string."""
    if AS_FLOAT.fullmatch(cell) and (number := float(cell.replace(",", "."))).is_integer():
        return str(int(number))
    return cell
