"""CSV, TSV and JSON Lines tables as people and programs save them, and what their columns mean."""

import csv
import io
import json
import re
import string
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import pandas as pd

from edm_train.base.errors import InputError
from edm_train.base.words import some
from edm_train.config.reading import FOLDER, NO_DOMAIN, ReadOptions
from edm_train.data.catalog import Entry
from edm_train.data.spelling import plain, split_named

SEPARATORS = ",\t;|"
HEADER_WITHIN_LINES = 50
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
"""The first name of each that a table has is used."""
HINTS = {
    "path": "`path_column=NAME`",
    "label": "`label_column=NAME` (or one-hot columns as A,B,C, or folder)",
    "domain": "`domain_column=NAME` (or folder, or none for a single domain)",
}
NO_VALUE = {"", "-", "?", "-1", "na", "n/a", "#n/a", "nan", "null", "none"}
HOT = {"1": True, "true": True, "0": False, "false": False, "": False}
AS_FLOAT = re.compile(r"-?\d{1,9}\.0+|-?\d{1,9},00?|-?\d\.\d+[eE]\+0\d")
SEVERAL = "[several values]"
FAULTS = {
    r".*\n": "a value that runs over several lines. Close its quote",
    r"#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)": "the spreadsheet error {} in place of a name",
    rf'{re.escape(SEVERAL)}|\{{"choices"': "several values where one belongs",
}
SLIDE = "patient_{patient:0>3}_node_{node}"
PATCH = f"patches/{SLIDE}/patch_{SLIDE}_x_{{x_coord}}_y_{{y_coord}}.png"
WELL = "images/{experiment}/Plate{plate}/{well}_s{site}.png"
CONVENTIONS = {
    "patient node x_coord y_coord tumor center": (PATCH, "tumor", "center", "split", "train val"),
    "filename y location": ("filename", "y", "location", "split", ""),
    "experiment plate well site sirna_id": (WELL, "sirna_id", "experiment", "dataset", ""),
    "img_filename y place": ("img_filename", "y", "place", "split", "train val test"),
}
"""Camelyon17, iWildCam, RxRx1 and Waterbirds, known by their columns: the path, label, domain and
split of each, and the splits that it numbers from 0."""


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
        for name in names:
            exact = [at for at, own in enumerate(self.cells.columns) if own == name]
            alike = [at for at, own in enumerate(self.cells.columns) if plain(own) == plain(name)]
            if len(alike) > 1 and (len(exact) != 1 or any(name in c for c in COLUMNS.values())):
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


def csv_sheet(text: str, name: str, expected: Collection[str] = ()) -> Sheet:
    lines = text.split("\n")
    start, separator, header = _header(lines[:HEADER_WITHIN_LINES], expected)
    lines, width = lines[start + 1 :], len(header)
    widths = [line.count(separator) + 1 for line in lines]
    # A comment is shorter than a row. Where files were joined, the header comes again.
    body = [
        "" if line.lstrip().startswith("#") and own < width else line.lstrip("\ufeff")
        for line, own in zip(lines, widths, strict=True)
    ]
    try:
        cells = pd.read_csv(
            io.StringIO("\n".join([separator * max([1, width, *widths]), *body])),
            sep=separator,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        line = start + 1 + int(re.findall(r"\d+", f"0 {error}")[-1])
        raise InputError(f"{name}, line {line}, cannot be read. Is a quote left open?") from error
    heights = pd.Series([1 + "".join(row).count("\n") for row in cells.to_numpy()], dtype=int)
    cells = cells.map(str.strip).set_axis(start + 2 + heights.cumsum() - heights)
    titles = [title.casefold() for title in header]
    is_header = cells.iloc[:, :width].map(lambda cell: cell.lstrip("# ").casefold()) == titles
    cells = cells[(cells != "").any(axis=1) & ~is_header.all(axis=1)]
    sheet = Sheet(name, cells.iloc[:, :width].set_axis(header, axis=1))
    is_long = (cells.iloc[:, width:] != "").any(axis=1)
    sheet.refuse(is_long[is_long], f"more cells than the header. Quote any that hold {separator!r}")
    return sheet


def _header(lines: list[str], expected: Collection[str]) -> tuple[int, str, list[str]]:
    """The line and separator that give the most of COLUMNS and of `expected`, and its cells."""
    wanted = [*COLUMNS.values(), *((plain(column),) for column in expected)]

    def merit(header: tuple[int, str, list[str]]) -> tuple[int, int]:
        cells = set(map(plain, header[2]))
        return sum(not cells.isdisjoint(names) for names in wanted), min(len(cells - {""}), 2)

    candidates = (
        (index, separator, [cell.strip() for cell in cells])
        for index, line in enumerate(line[:100_000].lstrip("# ") for line in lines)
        for separator in SEPARATORS
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
    )
    return max(candidates, key=merit)


def json_sheet(text: str, name: str) -> Sheet:
    """One object on each line, or one list of objects."""
    is_list = text.lstrip().startswith("[")
    records: dict[int, Any] = {}
    for number, line in enumerate([text] if is_list else text.split("\n"), 1):
        try:
            if line.strip():
                records.update(enumerate(json.loads(line if is_list else f"[{line}]"), number))
        except json.JSONDecodeError as error:
            raise InputError(
                f"{name}, line {number + error.lineno - 1}, is not JSON: {error.msg}. "
                'Write one object on each line, such as {"file_name": "1.png", "label": "dog"}.'
            ) from error
    if odd := [number for number, record in records.items() if not isinstance(record, dict)]:
        raise InputError(f"{name}, line {odd[0]}, is not an object with named columns.")
    rows = [{key: as_cell(value) for key, value in own.items()} for own in records.values()]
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
    if AS_FLOAT.fullmatch(cell) and (number := float(cell.replace(",", "."))).is_integer():
        return str(int(number))
    return cell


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
        sheet, blank = self.sheet, pd.Series("", self.sheet.cells.index)
        path, label, domain, split, group = (
            [sheet.column(at).map(as_name) for at in self.places.get(role, ())] for role in COLUMNS
        )
        for role, columns in ("path", path), ("domain", domain):
            for cells in columns:
                sheet.refuse(cells[cells == ""], f"no {role}. Fill it in, or remove the row")
        paths = map(self.template.format, *path) if path else blank
        labels = self._hot_labels(pd.concat(label, axis=1)) if label[1:] else [*label, blank][0]
        domains, words, groups = ([*own, blank][0] for own in (domain, split, group))
        splits = words.map(lambda word: self.split_codes.get(word) or split_word(word))
        sheet.refuse(words[splits.isna()], "the split {!r}. Use train, val, test or nothing")
        groups = groups.mask(groups.str.lower().isin(NO_VALUE), "")
        return list(map(Entry, paths, domains, labels, splits, groups))

    def _hot_labels(self, cells: pd.DataFrame) -> pd.Series:
        flags = cells.map(_is_hot)
        is_hot = flags.eq(True)
        is_faulty = flags.isna().any(axis=1) | (is_hot.sum(axis=1) > 1)
        self.sheet.refuse(is_faulty[is_faulty], "faulty one-hot columns. One may be 1, the rest 0")
        return is_hot.idxmax(axis=1).where(is_hot.any(axis=1), "")


def choose_columns(sheet: Sheet, options: ReadOptions) -> Columns:
    """By the user's word, a column's usual name, a known convention, or one-hot values."""
    known = (own for key, own in CONVENTIONS.items() if None not in map(sheet.find, key.split()))
    *convention, codes = next(known, ("", "", "", "", ""))
    places: dict[str, list[int]] = {}
    template = "{0}"
    for (role, names), conventional in zip(COLUMNS.items(), [*convention, ""], strict=True):
        given = getattr(options, f"{role}_column", None)
        names = tuple(
            name for name in names if name != "choice" or options.rules.reads_choice_column
        )
        word = given or conventional
        if (at := sheet.find(*([] if given else names), *filter(None, [word]))) is not None:
            places[role] = [at]
        elif not word or role == "split":
            continue
        elif (word == FOLDER and role != "path") or (role, word) == ("domain", NO_DOMAIN):
            places[role] = []
        elif role == "path" and "{" in word:
            template, places[role] = _template(sheet, word)
        else:
            several = word.split(",") if role == "label" else [word]
            places[role] = [_named(sheet, name, role) for name in several]
    if "label" not in places and (one_hot := _one_hot(sheet, places)):
        places["label"] = one_hot
    return Columns(sheet, places, template, {str(n): own for n, own in enumerate(codes.split())})


def _named(sheet: Sheet, name: str, role: str) -> int:
    if (at := sheet.find(name)) is None:
        raise InputError(
            f"{sheet.name} has no column '{name}' for `{role}_column`. It has {sheet.listed}."
        )
    return at


def _template(sheet: Sheet, word: str) -> tuple[str, list[int]]:
    """`images/{site}/{id}.png` with numbers for its fields, and their columns."""
    template, places = "", list[int]()
    try:
        for text, name, form, _ in string.Formatter().parse(word):
            template += text.replace("{", "{{").replace("}", "}}")
            if name is not None:
                format("", form or "")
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
    places = [
        at
        for at, (_, cells) in enumerate(sheet.cells.items())
        if all(at not in own for own in taken.values())
        and any(cells)
        and None not in map(_is_hot, cells)
    ]
    rows = sheet.cells.iloc[:, places].to_numpy()
    sums = {sum(bool(_is_hot(cell)) for cell in row) for row in rows if any(row)}
    return places if len(places) > 1 and sums == {1} else []
