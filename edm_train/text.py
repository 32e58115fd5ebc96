"""Text files as editors and spreadsheets save them, and CSV that spreadsheets read safely."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import charset_normalizer

from edm_train.errors import InputError

MAX_TEXT_BYTES = 500_000_000
DETECTABLE_CODE_PAGES = ["cp1252", "cp1251", "cp932", "gb18030", "cp949"]
# A few names in one of these look just as plausible in Windows-1252.
OTHER_CODE_PAGES = ["cp1250", "mac_roman", "cp850", "cp1254", "cp1253", "cp950"]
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
    return next(readings(encoded, name))


def readings(encoded: bytes, name: str) -> Iterator[str]:
    """The texts that these bytes can stand for, likeliest first. Unicode has only one."""
    texts = filter(None, (_decoded(encoded, encoding) for encoding in _encodings(encoded)))
    first = next(texts, "")
    if "\0" in first or (encoded and not first):
        raise InputError(f"{name} is not a text file. Save it as UTF-8 text.")
    for text in chain([first], texts):
        yield text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _encodings(encoded: bytes) -> list[str]:
    # The detector is kept from Unicode, since it takes some valid UTF-8 for a code page.
    unicode = json.detect_encoding(encoded).removesuffix("-sig")
    if unicode != "utf-8" or _decoded(encoded, unicode):
        return [unicode]
    likely = charset_normalizer.from_bytes(encoded, cp_isolation=DETECTABLE_CODE_PAGES)
    return [*(match.encoding for match in likely), *DETECTABLE_CODE_PAGES, *OTHER_CODE_PAGES]


def _decoded(encoded: bytes, encoding: str) -> str | None:
    try:
        return encoded.decode(encoding)
    except UnicodeDecodeError:
        return None


def csv_text(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """CSV in which no string can run as a formula. Pass numbers as numbers."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(_as_text, row) for row in (columns, *rows))
    return text.getvalue()


def _as_text(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
