"""Text files as editors and spreadsheets save them, and CSV that spreadsheets read safely."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import chardet

from edm_train.base.errors import InputError, warn

MAX_TEXT_BYTES = 500_000_000
"""A text file is read whole, so this limits the memory that it takes. Set by hand."""
UNICODE = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"
EAST_ASIAN = "cp932", "cp949", "cp950", "gb18030"
# Offered every code page, the detector takes a few Western names for Icelandic or Baltic ones.
WINDOWS = "cp874", *(f"cp{page}" for page in range(1250, 1257)), *EAST_ASIAN
# What a code page makes of an accent that was written as UTF-8.
GARBLED = re.compile("[ÃĂ][\xa0-\xbf]")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def read_bytes(path: Path) -> bytes:
    """Of a table. It stops just over the limit, for the decoder to refuse."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def read_text(path: Path, encoding: str | None = None) -> str:
    return decode_text(read_bytes(path), str(path), encoding)


def decode_text(
    encoded: bytes, name: str, encoding: str | None = None, code_pages: Sequence[str] = WINDOWS
) -> str:
    """The text, with Unix line ends. `encoding` applies only if it is not Unicode."""
    if len(encoded) > MAX_TEXT_BYTES:
        raise InputError(f"{name} is over the limit of {MAX_TEXT_BYTES:,} bytes for a text file.")
    offered = *UNICODE, *code_pages
    found = chardet.detect(encoded, max_bytes=len(encoded) + 1, include_encodings=offered)
    guess = found["encoding"] or "utf-8"
    is_unicode = guess.lower() in UNICODE or encoded.isascii()
    used = guess if is_unicode else encoding or guess
    remedy = "give its `encoding`, or save it as UTF-8"
    try:
        text = encoded.decode(used)
    except UnicodeDecodeError as error:
        line = encoded.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name} is not {used} text at line {line}. Retype that line, {remedy}."
        ) from error
    except (LookupError, ValueError) as error:
        raise InputError(f"Unknown encoding '{used}'. Use a name such as cp1252.") from error
    if "\0" in text:
        raise InputError(f"{name} is not a text file. Save it as UTF-8 text.")
    if not (is_unicode or encoding):
        if GARBLED.search(text):
            raise InputError(f"{name} mixes UTF-8 with another encoding. Retype its accents.")
        words = dict.fromkeys(word for word in re.split(r"[\s,;/|]", text) if not word.isascii())
        shown = ", ".join(list(words)[:5])
        warn(f"{name} is not Unicode. Read as {used}, it has {shown}. If that is wrong, {remedy}.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def csv_text(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """CSV in which no string can run as a formula. Pass numbers as numbers."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(_as_text, row) for row in (columns, *rows))
    return text.getvalue()


def _as_text(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
