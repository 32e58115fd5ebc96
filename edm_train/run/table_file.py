"""`images.npz`: a run's table of images."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from edm_train.base.errors import InputError
from edm_train.base.files import atomic
from edm_train.config.formats import FORMAT_VERSION
from edm_train.data.image_table import ImageTable, class_numbers
from edm_train.data.partition import LABELLED_TARGET


def write_table(path: Path, table: ImageTable, owner: str) -> None:
    """`owner` ties the table to its run. Labels are stored as names, for people who read it."""
    columns: dict[str, Any] = table.columns() | {"label": table.class_names()}
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, format_version=FORMAT_VERSION, owner=owner, **columns)


def read_table(path: Path, owner: str, classes: tuple[str, ...]) -> ImageTable | None:
    """None if there is no such file, or if it is another run's."""
    if not path.exists():
        return None
    try:
        with path.open("rb") as file, np.load(file) as stored:
            if stored["owner"] != owner:
                return None
            arrays = _as_today(dict(stored))
        columns = {name: arrays[name] for name in ImageTable.COLUMNS}
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    # An earlier run may have had classes that this one lacks.
    classes = (*classes, *sorted(set(columns["label"].tolist()) - {*classes, ""}))
    columns["label"] = class_numbers(columns["label"], classes)
    return ImageTable(classes=classes, **columns)


def _as_today(arrays: dict[str, Any]) -> dict[str, Any]:
    """Format 3 had other names for two columns, and knew taught images by their domain."""
    if "use" in arrays:
        return arrays
    is_taught = (arrays["split"] == "train") & (arrays["domain"] == LABELLED_TARGET)
    return arrays | {
        "use": np.where(is_taught, "taught", arrays["split"]),
        "cluster": arrays["unit"],
        "unknown": np.zeros(len(is_taught), bool),
    }
