"""The image files behind a subject's rows."""

import base64
import csv
import io
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np

from edm_train.data.labels import COLUMNS, read_labels
from edm_train.data.spelling import counted
from edm_train.data.store import ImageStore, read_image
from edm_train.destination import check_destination
from edm_train.errors import InputError
from edm_train.features.errors import UnavailableError
from edm_train.features.extractor import Extractor
from edm_train.features.subject import Subject
from edm_train.files import write_text
from edm_train.randomness import stream
from edm_train.text import csv_text


class ImageFile(NamedTuple):
    store: ImageStore
    row: int
    """In the store's catalog."""

    @property
    def digest(self) -> bytes:
        return self.store.digests[self.row].tobytes()

    @property
    def path(self) -> str:
        """Absolute for a file on disk, and otherwise its name in the archive or table."""
        catalog = self.store.catalog
        name, location = catalog.names[self.row], Path(catalog.location)
        places = (folder / name for folder in (location, location.parent, Path()))
        return next(map(os.path.abspath, filter(os.path.isfile, places)), name)


def has_files(subject: Subject) -> bool:
    return isinstance(subject, Extractor) and bool(subject.pieces)


def image_files(subject: Subject) -> list[ImageFile]:
    """One for each row."""
    if not isinstance(subject, Extractor) or not subject.pieces:
        raise UnavailableError(
            f"{subject.name} names no image files. Give --ckpt, or put the labels that you have "
            "in its 'label' array, with −1 for the other images."
        )
    return [ImageFile(store, row) for store, part in subject.pieces for row in part.rows.tolist()]


SEEDS = range(100)


def pick_images(
    subject: Subject, count: int = 50, *, target: str | None = None, seed: int = 0
) -> np.ndarray:
    """Rows of the target, in random order, so that stopping early still leaves a random sample.

    The sample depends on the images' contents alone, so it serves any model. A larger one starts
    with the smaller. Of a partly labelled target, it holds only images without a label.
    """
    if count < 1 or seed not in SEEDS:
        raise InputError(f"--count must be 1 or more, and --seed from 0 to {SEEDS[-1]}.")
    rows = unlabelled_rows(subject, subject.pick_target(target))
    return _shuffled(_by_content(subject, rows), seed)[:count]


def unlabelled_rows(subject: Subject, target: str) -> np.ndarray:
    """A fully labelled target counts as having no label, since its labels are the oracle's."""
    rows = subject.rows(target)
    missing = subject.label[rows] < 0
    return rows[missing] if missing.any() else rows


def were_picked(subject: Subject, labelled: Collection[int], among: np.ndarray) -> bool:
    """Whether `labelled` is the start of some seed's sample of those rows, with none skipped."""
    if not has_files(subject):
        return False
    rows, wanted = _by_content(subject, among), set(labelled)
    return any(set(_shuffled(rows, seed)[: len(wanted)].tolist()) == wanted for seed in SEEDS)


def _by_content(subject: Subject, rows: np.ndarray) -> np.ndarray:
    files = image_files(subject)
    return np.array(sorted(rows.tolist(), key=lambda row: files[row].digest))


def _shuffled(rows: np.ndarray, seed: int) -> np.ndarray:
    # NumPy promises raw bits, unlike shuffles, never to change: `were_picked` relies on that.
    return rows[stream(seed, "to label").bit_generator.random_raw(len(rows)).argsort()]


@dataclass(frozen=True)
class GivenLabels:
    """Classes by the subject's row."""

    sample: dict[int, int] = field(default_factory=dict)
    """Taken for a random sample of the images that are not in `settled`."""
    settled: dict[int, int] = field(default_factory=dict)
    """These speak only for their own images."""
    picked: bool = False
    """Whether `sample` is one that `edm-theory label` draws."""
    cautions: list[str] = field(default_factory=list)


def given_labels(subject: Subject, target: str, file: str | Path | None) -> GivenLabels:
    """Those of `file`, and the target's own unless it is fully labelled."""
    rows, unlabelled = subject.rows(target), unlabelled_rows(subject, target)
    own = {row: int(subject.label[row]) for row in np.setdiff1d(rows, unlabelled).tolist()}
    listed, cautions = ({}, []) if file is None else _read(subject, target, file)
    if changed := sum(subject.label[row] not in (-1, label) for row, label in listed.items()):
        cautions.append(
            f"{file} gives {counted(changed, 'image')} another label than {target} itself does. "
            "The forecast follows the file."
        )
    new = {row: label for row, label in listed.items() if row not in own}
    own |= {row: label for row, label in listed.items() if row in own}
    if new and were_picked(subject, new, unlabelled):
        return GivenLabels(new, own, True, cautions)
    sample = own | new
    return GivenLabels(sample, {}, bool(sample) and were_picked(subject, sample, rows), cautions)


def _read(subject: Subject, target: str, file: str | Path) -> tuple[dict[int, int], list[str]]:
    """The file's labels of the target's images, and why any others are not used."""
    try:
        row_of = {image: row for row, image in enumerate(image_files(subject))}
    except UnavailableError as error:  # A report must stop, and not go on without the labels.
        raise InputError(f"--labels cannot be used. {error}") from error
    stores = dict.fromkeys(image.store for image in row_of)
    images = [ImageFile(store, row) for store in stores for row in range(len(store.catalog))]
    checkpoint = subject.checkpoint if isinstance(subject, Extractor) else None
    adapted_on = checkpoint.task.target_labels if checkpoint else {}
    labels, trained, elsewhere = {}, 0, 0
    for index, label in read_labels(file, [i.path for i in images], subject.classes).items():
        image, row = images[index], row_of.get(images[index])
        if image.digest.hex() in adapted_on:
            trained += 1
        elif row is None or subject.role[row] != "target":
            raise InputError(
                f"{file} labels {image.path}, which is no readable image of {target}. Remove "
                "that row, or name its domain with --target."
            )
        elif subject.domain[row] != target:
            elsewhere += 1
        else:
            labels[row] = label
    reasons = {
        "the model was trained on those images. `edm-theory label` picks new ones": trained,
        f"those images are not of {target}": elsewhere,
    }
    return labels, [
        f"Left out {counted(count, 'label')} of {file}: {reason}."
        for reason, count in reasons.items()
        if count
    ]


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
        loader=jinja2.PackageLoader("edm_theory"), autoescape=True, trim_blocks=True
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
