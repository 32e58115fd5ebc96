"""Text files as editors and spreadsheets save them, and CSV that spreadsheets read safely."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import charset_normalizer

from edm_train.errors import InputError

MAX_TEXT_BYTES = 500_000_000
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def read_text(path: Path) -> str:
    """The file's text in whatever usual encoding it has, with Unix line ends."""
    try:
        check_text_size(path.stat().st_size, str(path))
        with path.open("rb") as file:
            encoded = file.read(MAX_TEXT_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    return decode_text(encoded, str(path))


def check_text_size(size: int, name: str) -> None:
    if size > MAX_TEXT_BYTES:
        raise InputError(
            f"{name} has {size:,} bytes, over the limit of {MAX_TEXT_BYTES:,} for a text file. "
            "Check that it is the file you meant."
        )


def decode_text(encoded: bytes, name: str) -> str:
    match = charset_normalizer.from_bytes(encoded).best()
    if match is None:
        raise InputError(f"{name} is not a text file. Save it as UTF-8 text.")
    return str(match).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def csv_text(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """CSV in which no string can run as a formula. Pass numbers as numbers."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(_as_text, row) for row in (columns, *rows))
    return text.getvalue()


def _as_text(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
