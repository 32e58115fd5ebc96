"""The named columns of a CSV or TSV table, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

from edm_train.console import track
from edm_train.data.spelling import plain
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
NO_VALUE = {"", "-", "?", "-1", "na", "n/a", "#n/a", "nan", "null", "none"}
AS_FLOAT = re.compile(r"-?\d{1,9}\.0+|-?\d{1,9},00?|-?\d\.\d+[eE]\+0\d")
SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)")


class Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]


def read_table(
    text: str, name: str, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number, and its values in those of COLUMNS that are asked for."""
    header = find_header(text, name, required)
    positions = [_position(header, column, name) for column in (*required, *optional)]
    width = len(header.cells)
    for number, cells in _rows(text, header, name):
        cells += [""] * (width - len(cells))
        values = ["" if at is None else cells[at] for at in positions]
        if all(plain(v) in COLUMNS[c] for c, v in zip(required, values, strict=False)):
            continue  # The header again, where files were joined.
        if any(cells[width:]):
            fault = f"more cells than the header. Quote values that hold {header.separator!r}"
        elif "\n" in "".join(values):
            fault = "a value that runs over several lines. Close its quote"
        elif error := next(filter(None, map(SPREADSHEET_ERROR.match, values)), None):
            fault = f"the spreadsheet error {error[0]} in place of a name. Correct its formula"
        else:
            yield number, values
            continue
        raise InputError(f"{name}, line {number}, has {fault}.")


def find_header(text: str, name: str, required: Sequence[str]) -> Header:
    lines = list(islice(io.StringIO(text[:100_000]), HEADER_WITHIN_LINES))
    candidates = [
        Header(index, separator, list(map(plain, cells)))
        for index, line in enumerate(lines)
        for separator in SEPARATORS
        for cells in csv.reader([line.lstrip("# ")], delimiter=separator, skipinitialspace=True)
    ]

    def lacking(header: Header) -> list[str]:
        return [column for column in required if not set(COLUMNS[column]) & set(header.cells)]

    header = min(candidates, key=lambda header: len(lacking(header)), default=Header(0, ",", []))
    if lacking(header):
        found = lines[header.line].strip()[:200] if lines else ""
        raise InputError(
            f"{name} has no column named {' or '.join(lacking(header))}. It must start with a "
            f"header such as {','.join(required)}; found {found!r}."
        )
    return header


@lru_cache(maxsize=4096)
def as_name(cell: str) -> str:
    """pandas and NumPy may write 3 as 3.0 or 3.0e+00. Cached, so that rows share one string."""
    if AS_FLOAT.fullmatch(cell) and (number := float(cell.replace(",", "."))).is_integer():
        return str(int(number))
    return cell


def _position(header: Header, column: str, name: str) -> int | None:
    cell = next((spelling for spelling in COLUMNS[column] if spelling in header.cells), None)
    if cell and header.cells.count(cell) > 1:
        raise InputError(f"{name} has two columns named {cell}. Rename or remove one.")
    return header.cells.index(cell) if cell else None


def _rows(text: str, header: Header, name: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds data, with its line number."""
    lines = chain(islice(io.StringIO(text), header.line + 1, None), [END])
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    number = header.line + 2
    try:
        for row in track(reader, f"Reading {name}", None):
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
