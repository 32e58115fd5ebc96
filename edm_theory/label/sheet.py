"""A table to fill in, and a contact sheet of its images. Neither shows the model's guesses."""

import base64
import csv
import io
from collections.abc import Sequence
from pathlib import Path

import jinja2

from edm_theory.label.files import ImageFile
from edm_train.data.labels import COLUMNS
from edm_train.data.store import read_image
from edm_train.destination import check_destination
from edm_train.errors import InputError
from edm_train.files import write_text
from edm_train.text import csv_text

LARGEST_SIDE = 384
MARK = '<meta name="generator" content="edm-theory label">'


def sheet_of(table: Path) -> Path:
    return table.with_suffix(".html")


def check_unused(table: Path) -> None:
    """Only a table that nobody has written in, and a contact sheet, may be replaced."""
    if table.suffix.lower() != ".csv":
        raise InputError(f"{table} does not end in .csv. Give --out such as to-label.csv.")
    sheet = sheet_of(table)
    check_destination(table.parent, table.name, sheet.name)
    if table.exists() and not _is_blank(table.read_text("utf-8-sig", errors="replace")):
        raise InputError(
            f"{table} holds labels or other work, which would be lost. Change --out. A larger "
            "--count starts with the same images, so their labels can be pasted in."
        )
    if sheet.exists() and MARK.encode() not in sheet.read_bytes():
        raise InputError(f"{sheet} exists and is no contact sheet. Change --out.")


def _is_blank(text: str) -> bool:
    try:
        header, *rows = [*csv.reader(io.StringIO(text))] or [[*COLUMNS]]
    except csv.Error:
        return False
    return header == [*COLUMNS] and all(row[1:] == [""] for row in rows if row)


def write_sheet(images: Sequence[ImageFile], classes: Sequence[str], table: Path) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edm_theory.label", "."), autoescape=True, trim_blocks=True
    )
    page = environment.get_template("sheet.html").render(
        mark=MARK,
        table=table.name,
        classes=classes,
        pictures=[(Path(image.path).name, _thumbnail(image)) for image in images],
    )
    check_unused(table)  # Someone may have saved it while the images were read.
    write_text(sheet_of(table), page)
    write_text(table, csv_text(COLUMNS, [(image.path, "") for image in images]))


def _thumbnail(image: ImageFile) -> str:
    """From the original, since the model's view may be too small or cropped for a person."""
    picture = read_image(image.store.catalog, image.row)
    picture.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    picture.save(buffer := io.BytesIO(), "jpeg", quality=90)
    return base64.b64encode(buffer.getvalue()).decode()
