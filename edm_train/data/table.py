"""The rows of a CSV, TSV or JSON Lines table, as people and programs save it."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple

from edm_train.console import track
from edm_train.data.spelling import plain, some
from edm_train.errors import InputError

SEPARATORS = ",\t;|"
HEADER_WITHIN_LINES = 50
END = "\0"  # Read after the last line, where only an open quote can swallow it.
USUAL_COLUMNS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image"),
    "label": ("label", "class", "classname", "category"),
    "domain": ("domain",),
    "split": ("split",),
}
OTHER_COLUMNS = {
    "path": ("img", "imgpath", "imgfilename", "imagename", "imagefile", "imageid", "idcode", "id"),
    "label": ("labels", "y", "target", "classid"),
}
COLUMNS = {role: (*names, *OTHER_COLUMNS.get(role, ())) for role, names in USUAL_COLUMNS.items()}
"""The first name of each that a table has is used."""
NO_VALUE = {"", "-", "?", "-1", "na", "n/a", "#n/a", "nan", "null", "none"}
AS_FLOAT = re.compile(r"-?\d{1,9}\.0+|-?\d{1,9},00?|-?\d\.\d+[eE]\+0\d")
SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)")

Row = tuple[int, list[str]]
"""A line number, and a cell for each column."""


@dataclass(frozen=True)
class Sheet:
    name: str
    columns: Sequence[str]
    rows: Callable[[], Iterator[Row]]
    unit: str = "line"

    def find(self, *names: str) -> int | None:
        """The place of the first of these columns that it has, in any spelling."""
        for name in names:
            exact = [at for at, own in enumerate(self.columns) if own == name]
            alike = [at for at, own in enumerate(self.columns) if plain(own) == plain(name)]
            if len(alike) > 1 and (len(exact) != 1 or any(name in c for c in COLUMNS.values())):
                raise InputError(f"{self.name} has two columns named {name}. Rename or remove one.")
            if alike:
                return (exact or alike)[0]
        return None

    def values(self, places: Sequence[int | None]) -> Iterator[Row]:
        """Each row's cells in those columns, which are checked. A missing column gives ""."""
        for number, cells in self.rows():
            values = ["" if at is None else cells[at] for at in places]
            if "\n" in "".join(values):
                fault = "a value that runs over several lines. Close its quote"
            elif error := next(filter(None, map(SPREADSHEET_ERROR.match, values)), None):
                fault = f"the spreadsheet error {error[0]} in place of a name. Correct its formula"
            else:
                yield number, values
                continue
            raise InputError(f"{self.name}, {self.unit} {number}, has {fault}.")

    @property
    def listed(self) -> str:
        return some([column for column in self.columns if column], 30) or "none"


class Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]


def read_table(text: str, name: str, roles: Sequence[str]) -> Iterator[Row]:
    """Each row's values in those of COLUMNS that are asked for."""
    sheet = csv_sheet(text, name)
    places = [sheet.find(*COLUMNS[role]) for role in roles]
    if lacking := [role for role, at in zip(roles, places, strict=True) if at is None]:
        raise InputError(
            f"{name} has no column named {' or '.join(lacking)}. It must start with a header such "
            f"as {','.join(roles)}; its columns are {sheet.listed}."
        )
    return sheet.values(places)


def csv_sheet(text: str, name: str, expected: Collection[str] = ()) -> Sheet:
    """The header is the early line that names the most of COLUMNS and of `expected`."""
    wanted = [*COLUMNS.values(), *((plain(column),) for column in expected)]
    candidates = [
        Header(index, separator, [cell.strip() for cell in cells])
        for index, line in enumerate(islice(io.StringIO(text[:100_000]), HEADER_WITHIN_LINES))
        for separator in SEPARATORS
        for cells in csv.reader([line.lstrip("# ")], delimiter=separator, skipinitialspace=True)
    ]

    def merit(header: Header) -> tuple[int, int]:
        cells = set(map(plain, header.cells))
        return sum(not cells.isdisjoint(names) for names in wanted), min(len(cells - {""}), 2)

    header = max(candidates, key=merit, default=Header(0, ",", []))
    return Sheet(name, header.cells, partial(_csv_rows, text, header, name))


def json_sheet(text: str, name: str) -> Sheet:
    """One object on each line, or one list of objects."""
    is_list = text.lstrip().startswith("[")
    records: list[tuple[int, Any]] = []
    for number, line in [(1, text)] if is_list else enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                records += (
                    enumerate(json.loads(line), 1) if is_list else [(number, json.loads(line))]
                )
        except json.JSONDecodeError as error:
            raise InputError(
                f"{name}, line {number + error.lineno - 1}, is not JSON: {error.msg}. "
                'Write one object on each line, such as {"file_name": "1.png", "label": "dog"}.'
            ) from error
    return record_sheet(records, name)


def record_sheet(records: Sequence[tuple[int, Any]], name: str) -> Sheet:
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{name}, line {number}, is not an object with named columns.")
    columns = list(dict.fromkeys(key for _, record in records for key in record))

    def rows() -> Iterator[Row]:
        return ((number, [as_cell(own.get(key)) for key in columns]) for number, own in records)

    return Sheet(name, columns, rows)


class SeveralValues(str):
    """A cell that was a list or an object, and so names no one class or domain."""


def as_cell(value: Any) -> str:
    """A typed value as a CSV file would hold it. A one-hot list stands for its index."""
    if isinstance(value, list) and len(value) <= 1:
        return as_cell(value[0]) if value else ""
    if isinstance(value, list) and value.count(1) == 1 and value.count(0) == len(value) - 1:
        return str(value.index(1))
    if isinstance(value, list | dict):
        return SeveralValues(value)
    return "" if value is None else str(value).strip()


@lru_cache(maxsize=4096)
def as_name(cell: str) -> str:
    """pandas and NumPy may write 3 as 3.0 or 3.0e+00. Cached, so that rows share one string."""
    if AS_FLOAT.fullmatch(cell) and (number := float(cell.replace(",", "."))).is_integer():
        return str(int(number))
    return cell


def without_zeros(name: str) -> str:
    """What a spreadsheet leaves of 007."""
    return (name.lstrip("0") or "0") if name.isdecimal() else name


def _csv_rows(text: str, header: Header, name: str) -> Iterator[Row]:
    """Each row that holds data."""
    lines = chain(islice(io.StringIO(text), header.line + 1, None), [END])
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    number, width = header.line + 2, len(header.cells)
    titles = [cell.casefold() for cell in header.cells]
    try:
        for row in track(reader, f"Reading {name}", None):
            if row == [END]:
                return
            if row and row[-1].endswith(END):
                raise csv.Error("the row runs to the end of the file")
            cells = [cell.strip() for cell in row]
            if any(cells[width:]):
                raise InputError(
                    f"{name}, line {number}, has more cells than the header. "
                    f"Quote values that hold {header.separator!r}."
                )
            is_comment = len(cells) < width and "".join(cells).startswith("#")
            # Where files were joined, the header comes again.
            is_header = [cell.lstrip("\ufeff# ").casefold() for cell in cells] == titles
            if any(cells) and not is_comment and not is_header:
                yield number, cells + [""] * (width - len(cells))
            number = header.line + 2 + reader.line_num
    except csv.Error as error:
        raise InputError(f"{name}, line {number}: {error}. Is a quote left open?") from error
