"""Labels for some of a catalog's images, from a table with the columns `path` and `label`."""

import filecmp
import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from edm_train.console import warn
from edm_train.data.spelling import counted, plain, some
from edm_train.data.table import NO_VALUE, as_name, read_table, without_zeros
from edm_train.errors import InputError, unknown
from edm_train.text import FORMULA_STARTS, read_text

COLUMNS = ("path", "label")


def read_labels(path: str | Path, names: Sequence[str], classes: Sequence[str]) -> dict[int, int]:
    """For each labelled image, its index in `names` and its class's in `classes`.

    A path stands for the name that ends most like it, so that folders may move. Rows without a
    label are skipped, with a warning.
    """
    path, images = Path(path).expanduser(), _Images(names)
    labels: dict[int, int] = {}
    blank, moved = 0, []
    for line, (image, cell) in read_table(read_text(path), str(path), COLUMNS):
        try:
            if (label := _class_index(_unescaped(cell), classes)) is None:
                blank += 1
                continue
            row, has_moved = images.find(_unescaped(image))
            if labels.setdefault(row, label) != label:
                raise InputError(
                    f"{image} is labelled {classes[label]} here and {classes[labels[row]]} above. "
                    "Keep one of the rows."
                )
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from error
        moved += [(image, names[row])] * has_moved
    if not labels:
        raise InputError(f"{path} has no labels yet. Fill in its column 'label' with class names.")
    if blank:
        warn(f"Skipped {counted(blank, 'row')} of {path} without a label, and read {len(labels)}.")
    if moved:
        warn(
            f"{path} puts {counted(len(moved), 'image')} in another folder: {moved[0][0]} was "
            f"taken for {moved[0][1]}. If those are different images, its labels do not apply."
        )
    return labels


def _class_index(cell: str, classes: Sequence[str]) -> int | None:
    """None for a cell that holds no label."""
    # A spreadsheet saves the class 007 as 7.
    for spelling in (str, plain, lambda name: without_zeros(as_name(name))):
        matches = [index for index, name in enumerate(classes) if spelling(name) == spelling(cell)]
        if len(matches) == 1:
            return matches[0]
    if cell.lower() in NO_VALUE:
        return None
    raise unknown("class", cell, classes)


def _unescaped(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running text as a formula."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


class _Images:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.by_file_name = defaultdict(list)
        for row, name in enumerate(names):
            self.by_file_name[_parts(name)[0].casefold()].append(row)

    def find(self, image: str) -> tuple[int, bool]:
        """The image's row, and whether the folders of its two paths differ."""
        if not image:
            raise InputError("There is a label but no path. Fill it in, or remove the row.")
        parts = _parts(image)
        rows = self.by_file_name.get(parts[0].casefold())
        if not rows:
            raise InputError(
                f"{image} is not among the images, which have names like {self.names[-1]}. "
                "Check that these labels are for this target."
            )
        likeness = {row: _likeness(parts, _parts(self.names[row])) for row in rows}
        most = max(likeness.values())
        row, *others = (row for row in rows if likeness[row] == most)
        name = self.names[row]
        if others:
            candidates = some([self.names[each] for each in (row, *others)], 3, " or ")
            raise InputError(f"{image} could be {candidates}. Give more of its path.")
        has_moved = most[0] < min(len(parts), len(_parts(name)))
        # os.path, since pathlib raises for a name that is too long to be a file's.
        both_exist = os.path.isfile(image) and os.path.isfile(name)  # noqa: PTH113
        if has_moved and both_exist and not filecmp.cmp(image, name, shallow=False):
            raise InputError(
                f"{image} is not among the images: {name} is another image of the same name. "
                "Check that these labels are for this target."
            )
        return row, has_moved


def _parts(name: str) -> list[str]:
    """The file's name, and then its folders from the innermost."""
    tidy = posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))
    return [part for part in reversed(tidy.split("/")) if part not in ("", "..")] or [""]


def _likeness(first: list[str], second: list[str]) -> tuple[int, int, bool]:
    """How many parts agree in any case, how many to the letter, and whether all do."""
    shared = exact = 0
    for one, other in zip(first, second, strict=False):
        if one.casefold() != other.casefold():
            break
        shared, exact = shared + 1, exact + (one == other)
    return shared, exact, first == second
