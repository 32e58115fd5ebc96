"""Which of a table's columns give each image's path, class, domain and split."""

import string
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from edm_train.data.assemble import Entry
from edm_train.data.options import FOLDER, NO_DOMAIN, ReadOptions
from edm_train.data.spelling import plain, split_named
from edm_train.data.table import COLUMNS, NO_VALUE, SeveralValues, Sheet, as_name
from edm_train.errors import InputError

ROLES = ("path", "label", "domain")
HOT = {"1": True, "true": True, "0": False, "false": False, "": False}
HINTS = {
    "path": "--path-column NAME",
    "label": "--label-column NAME (or one-hot columns as A,B,C, or folder)",
    "domain": "--domain-column NAME (or folder, or none for a single domain)",
}


@dataclass(frozen=True)
class Convention:
    """A published table, known by the columns in `signature`."""

    signature: tuple[str, ...]
    path: str
    label: str
    domain: str
    split: str = "split"
    split_codes: Mapping[str, str] = field(default_factory=dict)


SLIDE = "patient_{patient:0>3}_node_{node}"
CONVENTIONS = (  # WILDS's Camelyon17, iWildCam and RxRx1, and Waterbirds.
    Convention(
        ("patient", "node", "x_coord", "y_coord", "tumor", "center"),
        f"patches/{SLIDE}/patch_{SLIDE}_x_{{x_coord}}_y_{{y_coord}}.png",
        "tumor",
        "center",
        split_codes={"0": "train", "1": "val"},
    ),
    Convention(("filename", "y", "location"), "filename", "y", "location"),
    Convention(
        ("experiment", "plate", "well", "site", "sirna_id"),
        "images/{experiment}/Plate{plate}/{well}_s{site}.png",
        "sirna_id",
        "experiment",
        "dataset",
    ),
    Convention(
        ("img_filename", "y", "place"),
        "img_filename",
        "y",
        "place",
        split_codes={"0": "train", "1": "val", "2": "test"},
    ),
)


class MissingColumnsError(InputError):
    def __init__(self, sheet: Sheet, roles: Sequence[str]) -> None:
        super().__init__(
            f"{sheet.name} has no column named {' or '.join(roles)}. Its columns are "
            f"{sheet.listed}. Give {' and '.join(HINTS[role] for role in roles)}."
        )


@dataclass(frozen=True)
class Columns:
    sheet: Sheet
    places: Mapping[str, Sequence[int]]
    """For each role that was found: its columns, or none if the folders are to tell."""
    template: str = "{0}"
    """Makes a path of its columns' cells."""
    split_codes: Mapping[str, str] = field(default_factory=dict)

    @property
    def lacking(self) -> list[str]:
        return [role for role in ROLES if role not in self.places]

    def entries(self) -> Iterator[Entry]:
        """One for each row, with paths as written, and "" for what the table does not say."""
        roles = (*ROLES, "split")
        places = [self.places.get(role, ()) for role in roles]
        for number, values in self.sheet.values([at for own in places for at in own]):
            cells = iter(values)
            path, label, domain, split = ([next(cells) for _ in own] for own in places)
            try:
                for role, own in (("path", path), ("domain", domain)):
                    if not all(own):
                        raise InputError(f"no {role}. Fill it in, or remove the row")
                if any(isinstance(cell, SeveralValues) for cell in values):
                    raise InputError("several values where one belongs. An image has one class")
                yield Entry(
                    self.template.format(*map(as_name, path)) if path else "",
                    as_name("".join(domain)),
                    self._label(label),
                    self._split("".join(split)),
                )
            except InputError as error:
                where = f"{self.sheet.name}, {self.sheet.unit} {number}"
                raise InputError(f"{where}, has {error}.") from error

    def _label(self, cells: Sequence[str]) -> str:
        if len(cells) < 2:
            return as_name("".join(cells))
        flags = list(map(_is_hot, cells))
        if None in flags or flags.count(True) > 1:
            raise InputError(f"{', '.join(cells)} in its one-hot columns. One may be 1, the rest 0")
        return self.sheet.columns[self.places["label"][flags.index(True)]] if any(flags) else ""

    def _split(self, cell: str) -> str:
        if (split := self.split_codes.get(as_name(cell)) or split_word(cell)) is None:
            raise InputError(
                f"the split {cell!r}. Use train, val or test, leave it empty, or rename the column"
            )
        return split


@lru_cache(maxsize=64)
def split_word(cell: str) -> str | None:
    """WILDS also says whether a split is in or out of distribution, as in id_val."""
    if cell.lower() in NO_VALUE:
        return ""
    return split_named(plain(cell).removeprefix("id").removeprefix("ood"))


def choose_columns(sheet: Sheet, options: ReadOptions) -> Columns:
    """By the user's word, a column's usual name, a known convention, or one-hot values."""
    places: dict[str, list[int]] = {}
    template = "{0}"
    known = (c for c in CONVENTIONS if all(sheet.find(name) is not None for name in c.signature))
    convention = next(known, None)
    for role in (*ROLES, "split"):
        word = getattr(options, f"{role}_column", None)
        if word is None and (at := sheet.find(*COLUMNS[role])) is not None:
            places[role] = [at]
        elif word is None and convention and role == "split":
            places[role] = [at for at in [sheet.find(convention.split)] if at is not None]
        elif (word := word or getattr(convention, role, None)) is None:
            continue
        elif (at := sheet.find(word)) is not None:
            places[role] = [at]
        elif (role, word) in (("label", FOLDER), ("domain", FOLDER), ("domain", NO_DOMAIN)):
            places[role] = []
        elif role == "path" and "{" in word:
            template, places[role] = _template(sheet, word)
        else:
            names = word.split(",") if role == "label" else [word]
            places[role] = [_named(sheet, name, role) for name in names]
    if "label" not in places and (one_hot := _one_hot(sheet, places)):
        places["label"] = one_hot
    return Columns(sheet, places, template, convention.split_codes if convention else {})


def _named(sheet: Sheet, name: str, role: str) -> int:
    if (at := sheet.find(name)) is None:
        raise InputError(
            f"{sheet.name} has no column '{name}' for --{role}-column. It has {sheet.listed}."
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
            f"Cannot use --path-column {word}: {error} A pattern looks like images/{{id}}.png."
        ) from error
    return template, places


def _is_hot(cell: str) -> bool | None:
    with suppress(ValueError):
        cell = f"{float(cell.replace(',', '.')):g}"
    return HOT.get(cell.lower())


def _one_hot(sheet: Sheet, taken: Mapping[str, Sequence[int]]) -> list[int]:
    """The other columns of zeros and ones, if every row that is filled in has a single one."""
    places = [at for at in range(len(sheet.columns)) if all(at not in p for p in taken.values())]
    for _, cells in sheet.rows():
        if len(places := [at for at in places if _is_hot(cells[at]) is not None]) < 2:
            return []
    filled = {at for _, cells in sheet.rows() for at in places if cells[at]}
    places = [at for at in places if at in filled]
    rows = ([cells[at] for at in places] for _, cells in sheet.rows())
    sums = {sum(bool(_is_hot(cell)) for cell in row) for row in rows if any(row)}
    return places if len(places) > 1 and sums == {1} else []
