"""CSV, TSV and JSON Lines tables as people and programs save them, and what their columns mean."""

import csv
import io
import json
import re
import string
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import pandas as pd

from edm_train.base.errors import InputError
from edm_train.base.words import some
from edm_train.config.reading import FOLDER, NO_DOMAIN, ReadOptions
from edm_train.data.catalog import Entry
from edm_train.data.spelling import plain, split_named

SEPARATORS = ",\t;|"
HEADER_WITHIN_LINES = 50
"""Titles and comments may come before a table's header, up to this many lines. Set by hand."""
MOST_HEADER_CHARACTERS = 100_000
"""Keeps a line under the `csv` module's limit for one field."""
USUAL_COLUMNS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image"),
    "label": ("label", "class", "classname", "category"),
    "domain": ("domain",),
}
OTHER_PATHS = "img", "imgpath", "imgfilename", "imagename", "imagefile", "imageid", "idcode", "id"
COLUMNS = {
    "path": (*USUAL_COLUMNS["path"], *OTHER_PATHS),
    "label": (*USUAL_COLUMNS["label"], "labels", "y", "target", "classid", "choice"),
    "domain": ("domain",),
    "split": ("split",),
    "group": (),
}
"""The names that a column of each role may have. The first that a table has is used."""
HINTS = {
    "path": "`path_column=NAME`",
    "label": "`label_column=NAME` (or one-hot columns as A,B,C, or folder)",
    "domain": "`domain_column=NAME` (or folder, or none for a single domain)",
}
NO_VALUE = {"", "-", "?", "-1", "na", "n/a", "#n/a", "nan", "null", "none"}
HOT = {"1": True, "true": True, "0": False, "false": False, "": False}
AS_FLOAT = re.compile(r"-?\d{1,9}\.0+|-?\d{1,9},00?|-?\d\.\d+[eE]\+0\d")
SEVERAL = "[several values]"
"""Stands for a cell that holds a list or an object. It is a fault only if its column is used."""
UNCOMPUTED = "[a formula]"
"""Stands for a workbook's formula whose result was not saved with it."""
FAULTS = {
    r".*\n": "a value that runs over several lines. Close its quote, or join the lines",
    r"#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)": "the spreadsheet error {} in place of a name",
    rf'{re.escape(SEVERAL)}|\{{"choices"': "several values where one belongs",
    re.escape(UNCOMPUTED): "a formula with no result. Open the file in Excel, and save it again",
}
SLIDE = "patient_{patient:0>3}_node_{node}"
PATCH = f"patches/{SLIDE}/patch_{SLIDE}_x_{{x_coord}}_y_{{y_coord}}.png"
WELL = "images/{experiment}/Plate{plate}/{well}_s{site}.png"


class Convention(NamedTuple):
    """A well-known data set's table, which is recognised by its columns."""

    known_by: str
    """Those columns, with spaces between."""
    columns: Mapping[str, str]
    """The column of each role, or a pattern for the path."""
    numbered_splits: tuple[str, ...] = ()
    """What 0, 1 and so on mean in its column of splits."""


CONVENTIONS = {
    "Camelyon17": Convention(
        "patient node x_coord y_coord tumor center",
        {"path": PATCH, "label": "tumor", "domain": "center", "split": "split"},
        ("train", "val"),
    ),
    "iWildCam": Convention(
        "filename y location",
        {"path": "filename", "label": "y", "domain": "location", "split": "split"},
    ),
    "RxRx1": Convention(
        "experiment plate well site sirna_id",
        {"path": WELL, "label": "sirna_id", "domain": "experiment", "split": "dataset"},
    ),
    "Waterbirds": Convention(
        "img_filename y place",
        {"path": "img_filename", "label": "y", "domain": "place", "split": "split"},
        ("train", "val", "test"),
    ),
}


class MissingColumnsError(InputError):
    def __init__(self, sheet: "Sheet", roles: Sequence[str]) -> None:
        super().__init__(
            f"{sheet.name} has no column named {' or '.join(roles)}. Its columns are "
            f"{sheet.listed}. Give {' and '.join(HINTS[role] for role in roles)}."
        )


@dataclass(frozen=True)
class Sheet:
    name: str
    cells: pd.DataFrame
    """Text, indexed by line number."""
    unit: str = "line"

    @property
    def listed(self) -> str:
        return some([column for column in self.cells.columns if column], 30) or "none"

    def find(self, *names: str) -> int | None:
        """The place of the first of these columns that it has, in any spelling."""
        titles = self.cells.columns
        for name in names:
            exact = [at for at, title in enumerate(titles) if title == name]
            alike = [at for at, title in enumerate(titles) if plain(title) == plain(name)]
            # An exact match settles it, unless the name is a usual one that we only guessed at.
            is_usual = any(name in usual for usual in COLUMNS.values())
            if len(alike) > 1 and (len(exact) != 1 or is_usual):
                raise InputError(f"{self.name} has two columns named {name}. Rename or remove one.")
            if alike:
                return (exact or alike)[0]
        return None

    def column(self, at: int) -> pd.Series:
        cells = self.cells.iloc[:, at]
        for pattern, fault in FAULTS.items():
            self.refuse(cells[cells.str.match(pattern)], fault)
        return cells

    def refuse(self, faulty: pd.Series, fault: str) -> None:
        """Stop at the first of these cells, if there are any."""
        if len(faulty):
            where = f"{self.name}, {self.unit} {faulty.index[0]}"
            raise InputError(f"{where}, has {fault.format(faulty.iloc[0])}.")


def csv_sheet(
    text: str, name: str, expected: Collection[str] = (), header_within: int = HEADER_WITHIN_LINES
) -> Sheet:
    """`expected` are columns that the user named, which help to find the header."""
    lines = text.split("\n")
    header_at, separator, header = _header(lines[:header_within], expected)
    lines = lines[header_at + 1 :]
    width = len(header)
    line_widths = [line.count(separator) + 1 for line in lines]

    # A line that starts with # is a comment only if it has fewer cells than a row.
    body = [
        "" if line.lstrip().startswith("#") and line_width < width else line.lstrip("\ufeff")
        for line, line_width in zip(lines, line_widths, strict=True)
    ]
    # pandas is given a blank header wider than any row, so that it neither drops nor shifts cells.
    blank_header = separator * max([1, width, *line_widths])
    try:
        cells = pd.read_csv(
            io.StringIO("\n".join([blank_header, *body])),
            sep=separator,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        numbers = re.findall(r"\d+", str(error))  # pandas gives the row only in its message.
        line = header_at + 1 + (int(numbers[-1]) if numbers else 0)
        raise InputError(f"{name}, line {line}, cannot be read. Is a quote left open?") from error

    # Number each row by its first line in the file. A quoted cell may take several.
    heights = pd.Series([1 + "".join(row).count("\n") for row in cells.to_numpy()], dtype=int)
    first_lines = header_at + 2 + heights.cumsum() - heights
    cells = cells.map(str.strip).set_axis(first_lines)

    sheet = sheet_under(header, cells, name)
    is_long = (cells.loc[sheet.cells.index].iloc[:, width:] != "").any(axis=1)
    sheet.refuse(is_long[is_long], f"more cells than the header. Quote any that hold {separator!r}")
    return sheet


def sheet_under(header: list[str], cells: pd.DataFrame, name: str, unit: str = "line") -> Sheet:
    """Without empty rows, and without the header where it comes again, as in joined files."""
    titled = cells.iloc[:, : len(header)]
    titles = [title.casefold() for title in header]
    is_title = titled.map(lambda cell: cell.lstrip("# ").casefold()) == titles
    is_filled = (cells != "").any(axis=1)
    return Sheet(name, titled[is_filled & ~is_title.all(axis=1)].set_axis(header, axis=1), unit)


def columns_found(titles: Iterable[str], expected: Collection[str]) -> int:
    """How many of COLUMNS and of `expected` are among these."""
    wanted = [*COLUMNS.values(), *((plain(column),) for column in expected)]
    spellings = set(map(plain, titles))
    return sum(not spellings.isdisjoint(names) for names in wanted)


def header_merit(cells: Collection[str], expected: Collection[str]) -> tuple[int, int]:
    """The header is the first row with the most merit. In a tie, it has at least two cells."""
    return columns_found(cells, expected), min(len(set(map(plain, cells)) - {""}), 2)


def _header(lines: list[str], expected: Collection[str]) -> tuple[int, str, list[str]]:
    """The line and separator that give the best header, and its cells."""
    candidates = []
    for index, line in enumerate(lines):
        text = line[:MOST_HEADER_CHARACTERS].lstrip("# ")
        for separator in SEPARATORS:
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
            candidates.append((index, separator, [cell.strip() for cell in cells]))
    return max(candidates, key=lambda candidate: header_merit(candidate[2], expected))


def json_sheet(text: str, name: str) -> Sheet:
    """One object on each line, or one list of objects."""
    is_list = text.lstrip().startswith("[")
    records: dict[int, Any] = {}
    for number, line in enumerate([text] if is_list else text.split("\n"), 1):
        try:
            if line.strip():
                # A list is parsed whole, as "line" 1, and its objects are numbered from there.
                # A line of JSON Lines becomes a list of one, whose object gets the line's number.
                values = json.loads(line if is_list else f"[{line}]")
                records.update(enumerate(values, number))
        except json.JSONDecodeError as error:
            raise InputError(
                f"{name}, line {number + error.lineno - 1}, is not JSON: {error.msg}. "
                'Write one object on each line, such as {"file_name": "1.png", "label": "dog"}.'
            ) from error
    if odd := [number for number, record in records.items() if not isinstance(record, dict)]:
        raise InputError(f"{name}, line {odd[0]}, is not an object with named columns.")
    rows = [{key: as_cell(value) for key, value in record.items()} for record in records.values()]
    return Sheet(name, pd.DataFrame(rows, index=list(records), dtype=object).fillna(""))


def as_cell(value: Any) -> str:
    """A typed value as a CSV file would hold it. A one-hot list stands for its index."""
    if isinstance(value, list) and len(value) <= 1:
        return as_cell(value[0]) if value else ""
    if isinstance(value, list) and value.count(1) == 1 and value.count(0) == len(value) - 1:
        return str(value.index(1))
    if isinstance(value, list | dict):
        return SEVERAL
    return "" if value is None else str(value).strip()


@lru_cache(maxsize=4096)
def as_name(cell: str) -> str:
    """pandas and NumPy may write 3 as 3.0 or 3.0e+00. Cached, so that rows share one string."""
    if not AS_FLOAT.fullmatch(cell):
        return cell
    number = float(cell.replace(",", "."))
    return str(int(number)) if number.is_integer() else cell


@lru_cache(maxsize=64)
def split_word(cell: str) -> str | None:
    """WILDS also says whether a split is in or out of distribution, as in id_val."""
    if cell.lower() in NO_VALUE:
        return ""
    return split_named(plain(cell).removeprefix("id").removeprefix("ood"))


@dataclass(frozen=True)
class Columns:
    """Which of a table's columns give each image's path, class, domain, split and group."""

    sheet: Sheet
    places: Mapping[str, Sequence[int]]
    """For each role that was found: its columns, or none if the folders are to tell."""
    template: str = "{0}"
    """Makes a path of its columns' cells."""
    split_codes: Mapping[str, str] = field(default_factory=dict)

    @property
    def lacking(self) -> list[str]:
        return [role for role in HINTS if role not in self.places]

    def entries(self) -> list[Entry]:
        """One for each row, with paths as written."""
        sheet = self.sheet
        by_role = {
            role: [sheet.column(at).map(as_name) for at in self.places.get(role, ())]
            for role in COLUMNS
        }
        for role in "path", "domain":
            for cells in by_role[role]:
                sheet.refuse(cells[cells == ""], f"no {role}. Fill it in, or remove the row")

        def column(role: str) -> pd.Series:
            return by_role[role][0] if by_role[role] else pd.Series("", sheet.cells.index)

        paths = map(self.template.format, *by_role["path"]) if by_role["path"] else column("path")
        if len(by_role["label"]) > 1:
            labels = self._hot_labels(pd.concat(by_role["label"], axis=1))
        else:
            labels = column("label")
        words = column("split")
        splits = words.map(lambda word: self.split_codes.get(word) or split_word(word))
        sheet.refuse(words[splits.isna()], "the split {!r}. Use train, val, test or nothing")
        groups = column("group")
        groups = groups.mask(groups.str.lower().isin(NO_VALUE), "")
        return list(map(Entry, paths, column("domain"), labels, splits, groups))

    def _hot_labels(self, cells: pd.DataFrame) -> pd.Series:
        flags = cells.map(_is_hot)
        is_hot = flags.eq(True)
        is_faulty = flags.isna().any(axis=1) | (is_hot.sum(axis=1) > 1)
        self.sheet.refuse(is_faulty[is_faulty], "faulty one-hot columns. One may be 1, the rest 0")
        return is_hot.idxmax(axis=1).where(is_hot.any(axis=1), "")


def choose_columns(sheet: Sheet, options: ReadOptions) -> Columns:
    """By the user's word, a column's usual name, a known convention, or one-hot values."""
    convention = _convention_of(sheet)
    places: dict[str, list[int]] = {}
    template = "{0}"
    for role, usual_names in COLUMNS.items():
        given = getattr(options, f"{role}_column", None)
        # `word` is a column's name, `folder`, `none`, a path pattern, or one-hot columns as A,B,C.
        # The user's word replaces the usual names. A convention's is tried after them.
        word = given or convention.columns.get(role)
        names = [] if given else list(usual_names)
        if "choice" in names and not options.rules.reads_choice_column:
            names.remove("choice")
        if word:
            names.append(word)

        at = sheet.find(*names)
        if at is not None:
            places[role] = [at]
        elif not word or role == "split":
            continue  # Nothing was asked for, or only a convention's optional column of splits.
        elif word == FOLDER and role != "path":
            places[role] = []  # The folders tell.
        elif word == NO_DOMAIN and role in ("domain", "group"):
            places[role] = []  # There is a single domain, or there are no groups.
        elif role == "path" and "{" in word:
            template, places[role] = _template(sheet, word)
        else:
            several = word.split(",") if role == "label" else [word]
            places[role] = [_named(sheet, name, role) for name in several]
    one_hot = [] if "label" in places else _one_hot(sheet, places)
    if one_hot:
        places["label"] = one_hot
    split_codes = {str(number): split for number, split in enumerate(convention.numbered_splits)}
    return Columns(sheet, places, template, split_codes)


def _convention_of(sheet: Sheet) -> Convention:
    """An empty one, for a table that follows none."""
    for convention in CONVENTIONS.values():
        if all(sheet.find(name) is not None for name in convention.known_by.split()):
            return convention
    return Convention("", {})


def _named(sheet: Sheet, name: str, role: str) -> int:
    at = sheet.find(name)
    if at is None:
        raise InputError(
            f"{sheet.name} has no column '{name}' for `{role}_column`. It has {sheet.listed}."
        )
    return at


def _template(sheet: Sheet, word: str) -> tuple[str, list[int]]:
    """`images/{site}/{id}.png` with numbers for its fields, and their columns."""
    template = ""
    places: list[int] = []
    try:
        for text, name, form, _ in string.Formatter().parse(word):
            template += text.replace("{", "{{").replace("}", "}}")
            if name is not None:
                format("", form or "")  # Raises if the format does not suit text.
                template += f"{{{len(places)}:{form}}}"
                places.append(_named(sheet, name, "path"))
    except ValueError as error:
        raise InputError(
            f"Cannot use {word} as `path_column`: {error} A pattern looks like images/{{id}}.png."
        ) from error
    return template, places


def _is_hot(cell: str) -> bool | None:
    return HOT.get(as_name(cell).lower())


def _one_hot(sheet: Sheet, taken: Mapping[str, Sequence[int]]) -> list[int]:
    """The other columns of zeros and ones, if every row that is filled in has a single one."""
    places = []
    for at, (_, cells) in enumerate(sheet.cells.items()):
        has_a_role = any(at in columns for columns in taken.values())
        is_binary = any(cells) and all(_is_hot(cell) is not None for cell in cells)
        if is_binary and not has_a_role:
            places.append(at)
    rows = sheet.cells.iloc[:, places].to_numpy()
    sums = {sum(bool(_is_hot(cell)) for cell in row) for row in rows if any(row)}
    return places if len(places) > 1 and sums == {1} else []
