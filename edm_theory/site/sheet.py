"""What a labeller is handed: a table to fill in, and a contact sheet of its images."""

import base64
import io
import os
import re
from pathlib import Path

import numpy as np
from PIL.Image import Image

from edm_theory.site.sample.stored import names_of
from edm_theory.site.templates import TEMPLATES
from edm_train.base.destination import check_destination
from edm_train.base.errors import InputError
from edm_train.base.files import write_text
from edm_train.data.labels import COLUMNS, labels_csv
from edm_train.features.subject import Subject

THUMBNAIL_SIDE = 384
"""In pixels. Set by hand."""
BLANK_ROW = r'("([^"]|"")*"|[^,]*),'
"""A path, quoted or not, then a comma and nothing more."""
MARK = '<meta name="generator" content="edm-theory label">'
"""Tells our contact sheets, which may be replaced, from the user's own pages."""


def write_table_and_sheet(subject: Subject, rows: np.ndarray, table: Path) -> None:
    """The sheet goes beside the table. A features file has no pictures, and so gets no sheet."""
    paths = [path_of(subject, row) for row in rows]
    sheet = _contact_sheet(subject, rows, paths, table.name)
    check_replaceable(table)  # Someone may have saved it while the images were read.
    if sheet:
        write_text(table.with_suffix(".html"), sheet)
    write_text(table, labels_csv((path, "") for path in paths))


def check_replaceable(table: Path) -> None:
    """Only a table that nobody has written in, and a contact sheet, may be replaced."""
    if table.suffix.lower() != ".csv":
        raise InputError(f"{table} does not end in .csv. Give an `out` such as to-label.csv.")
    sheet = table.with_suffix(".html")
    check_destination(table.parent, table.name, sheet.name)
    if table.exists() and not _is_blank(table.read_text("utf-8-sig", errors="replace")):
        raise InputError(
            f"{table} holds labels or other work, which would be lost. Change `out`. To go on "
            "from those labels, give that file as `labels`."
        )
    if sheet.exists() and MARK.encode() not in sheet.read_bytes():
        raise InputError(f"{sheet} exists and is no contact sheet. Change `out`.")


def path_of(subject: Subject, row: int) -> str:
    """Absolute for a file on disk, and otherwise its name in the archive or table."""
    name = str(names_of(subject)[row])
    data = Path(subject.origin.data or "")
    candidates = (folder / name for folder in (data, data.parent, Path()))
    files = filter(os.path.isfile, candidates)
    return next(map(os.path.abspath, files), name)


def as_jpeg(picture: Image, largest_side: int) -> bytes:
    picture.thumbnail((largest_side, largest_side))
    buffer = io.BytesIO()
    picture.save(buffer, "jpeg", quality=95, subsampling=0)
    return buffer.getvalue()


def _contact_sheet(
    subject: Subject, rows: np.ndarray, paths: list[str], table_name: str
) -> str | None:
    if subject.origin.pictures is None:
        return None
    thumbnails = []
    for row, path in zip(rows, paths, strict=True):
        # From the original, since the model's view may be too small or cropped for a person.
        jpeg = as_jpeg(subject.origin.pictures.original(row), THUMBNAIL_SIDE)
        thumbnails.append((Path(path).name, base64.b64encode(jpeg).decode()))
    return TEMPLATES.get_template("sheet.html").render(
        mark=MARK, table=table_name, classes=subject.classes, pictures=thumbnails
    )


def _is_blank(text: str) -> bool:
    if not text:
        return True
    header, *rows = text.splitlines()
    return header == ",".join(COLUMNS) and all(re.fullmatch(BLANK_ROW, row) for row in rows)
