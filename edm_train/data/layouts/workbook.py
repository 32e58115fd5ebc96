"""Excel workbooks as tables. Each cell becomes the text that a CSV file would hold."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Collection
from typing import Any

import pandas as pd

from edm_train.base.errors import InputError
from edm_train.base.text import MAX_TEXT_BYTES
from edm_train.base.words import some
from edm_train.data.layouts.table import (
    COLUMNS,
    HEADER_WITHIN_LINES,
    UNCOMPUTED,
    Sheet,
    columns_found,
    header_merit,
    sheet_under,
)

SUFFIXES = (".xlsx", ".xlsm")
OTHER_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
"""Of spreadsheets that are not read."""
SAVE_AGAIN = "Save it as CSV or .xlsx"
SIGNATURES = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
"""Of a zip, and of the container that holds an .xls file or a workbook with a password."""

Row = dict[int, str]
"""The cells that are filled, by column."""


def is_workbook(encoded: bytes) -> bool:
    """By its content, since people rename files."""
    return encoded.startswith(SIGNATURES)


def workbook_sheet(encoded: bytes, name: str, expected: Collection[str] = ()) -> Sheet:
    """The one visible sheet that lists images. `expected` are columns that the user named."""
    sheets = {
        title: _sheet(rows, f"{name}, sheet '{title}'", expected)
        for title, rows in _visible_sheets(encoded, name).items()
        if rows
    }
    if not sheets:
        raise InputError(f"{name} is empty. Give it a header, and a row for each image.")
    merits = {title: columns_found(sheet.cells, expected) for title, sheet in sheets.items()}
    best = max(merits, key=merits.__getitem__)
    path_at = sheets[best].find(*COLUMNS["path"])
    path_titles = [] if path_at is None else [sheets[best].cells.columns[path_at]]

    def lists_images(title: str) -> bool:
        has_paths = sheets[title].find(*path_titles) is not None
        return len(sheets[title].cells) > 0 and (has_paths or merits[title] == merits[best] > 0)

    listing = list(filter(lists_images, sheets)) or [best]
    if len(listing) > 1:
        raise InputError(
            f"{name} lists images on several sheets: {some(listing)}. Put all the rows on one, "
            "and hide or delete the others."
        )
    return sheets[listing[0]]


def _sheet(rows: dict[int, Row], name: str, expected: Collection[str]) -> Sheet:
    cells = pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)
    cells = cells.sort_index().sort_index(axis=1).fillna("")
    header_at = max(
        cells.index[:HEADER_WITHIN_LINES], key=lambda at: header_merit(cells.loc[at], expected)
    )
    return sheet_under(list(cells.loc[header_at]), cells[cells.index > header_at], name, "row")


def _visible_sheets(encoded: bytes, name: str) -> dict[str, dict[int, Row]]:
    """Each one's rows by number."""
    # openpyxl gives either the formulas, or the results that were saved with them.
    book = _load(encoded, name, data_only=False)
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    has_formulas = any(cell.data_type == "f" for sheet in sheets for cell in _filled(sheet))
    results = _load(encoded, name, data_only=True) if has_formulas else book
    return {sheet.title: _rows(sheet, results[sheet.title]) for sheet in sheets}


def _load(encoded: bytes, name: str, data_only: bool) -> Any:
    import openpyxl

    try:
        parts = zipfile.ZipFile(io.BytesIO(encoded)).infolist()
        if sum(part.file_size for part in parts) <= MAX_TEXT_BYTES:
            with warnings.catch_warnings(action="ignore"):  # Of styles that it does not know.
                return openpyxl.load_workbook(io.BytesIO(encoded), data_only=data_only)
    except MemoryError:
        raise
    except Exception as error:  # Its parsers raise many types on damaged data.
        raise InputError(
            f"{name} is damaged, has a password, or is no .xlsx workbook. {SAVE_AGAIN}."
        ) from error
    raise InputError(f"{name} unpacks to over {MAX_TEXT_BYTES:,} bytes. Save it as CSV.")


def _filled(sheet: Any) -> list[Any]:
    """`iter_rows` would create every cell up to the last formatted one, which may be billions."""
    return [cell for cell in sheet._cells.values() if cell.value is not None]


def _rows(sheet: Any, results: Any) -> dict[int, Row]:
    rows: dict[int, Row] = {}
    for cell in _filled(sheet):
        if text := _text(results.cell(cell.row, cell.column)):
            rows.setdefault(cell.row, {})[cell.column] = text
    # A value that is merged down a column belongs to each of those rows.
    for merged in sheet.merged_cells.ranges:
        text = rows.get(merged.min_row, {}).get(merged.min_col, "")
        for number in range(merged.min_row, merged.max_row + 1):
            if number in rows:
                rows[number][merged.min_col] = text
    return rows


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:  # The result of a formula: either empty text, or none was saved.
        return "" if cell.data_type == "str" else UNCOMPUTED
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, int | float) and float(value).is_integer():
        is_padded = re.fullmatch("0+", cell.number_format)  # The format 000 shows 7 as 007.
        return str(int(value)).zfill(len(cell.number_format) if is_padded else 0)
    return str(value).strip()
