"""Text files as editors and spreadsheets save them, and CSV that spreadsheets read safely."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import chardet

from edm_train.console import note
from edm_train.errors import InputError

MAX_TEXT_BYTES = 500_000_000
# Offered every code page, the detector takes a few Western names for Icelandic or Baltic ones.
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("ascii", "cp1250", "cp1251", "cp1252", "cp1253", "cp932", "cp949", "cp950", "gb18030"),
)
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


class NotTextError(InputError):
    """A binary file, whatever its name says."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is not a text file. Save it as UTF-8 text.")


def decode_text(
    encoded: bytes, name: str, encoding: str | None = None, remedy: str = "save it as UTF-8"
) -> str:
    """`encoding` is detected unless given. `remedy` says how to correct a wrong guess."""
    used = encoding or _detect(encoded) or "utf-8"
    if not encoding and used.lower().startswith("windows") and _holds_utf8(encoded):
        used = "utf-8"  # With a stray byte. In a code page, its other accents would be garbled.
    try:
        text = encoded.decode(used)
    except UnicodeDecodeError as error:
        if b"\0" in encoded and used == "utf-8":
            raise NotTextError(name) from error
        line = encoded.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name} was read as {used}, but line {line} is in another encoding. "
            f"Retype that line, or {remedy}."
        ) from error
    except (LookupError, ValueError) as error:
        raise InputError(f"Unknown encoding '{used}'. Use a name such as cp1252.") from error
    if "\0" in text:
        raise NotTextError(name)
    if not (encoding or encoded.isascii() or used.lower().startswith("utf")):
        note(f"{name} is not Unicode, and was read as {used}. If names look wrong, {remedy}.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def readings(encoded: bytes, name: str) -> Iterator[str]:
    """The texts that these bytes can stand for, likeliest first. Unicode has only one."""
    yield decode_text(encoded, name)


def _detect(encoded: bytes) -> str | None:
    whole = len(encoded) + 1
    return chardet.detect(encoded, max_bytes=whole, include_encodings=ENCODINGS)["encoding"]


def _holds_utf8(encoded: bytes) -> bool:
    runs = set(re.findall(rb"[\x80-\xff]+", encoded))
    return any(run.decode(errors="ignore").encode() == run for run in runs)


def csv_text(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """CSV in which no string can run as a formula. Pass numbers as numbers."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(_as_text, row) for row in (columns, *rows))
    return text.getvalue()


def _as_text(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
