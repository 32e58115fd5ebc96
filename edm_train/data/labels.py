"""Answers about some of a catalog's images, from tables with the columns `path` and `label`."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np

from edm_train.base.errors import InputError, unknown, warn
from edm_train.base.text import FORMULA_STARTS, csv_text, decode_text, read_bytes
from edm_train.base.words import counted, some
from edm_train.data.catalog import NO_LABEL
from edm_train.data.layouts import workbook
from edm_train.data.layouts.table import COLUMNS as SPELLINGS
from edm_train.data.layouts.table import NO_VALUE, Sheet, as_name, csv_sheet
from edm_train.data.layouts.trees import UPLOADED, Finder, composed, folders_of, narrowed
from edm_train.data.spelling import plain

COLUMNS = ("path", "label")
# The answers that are not a class.
BLANK = -1
NONE_OF_THESE = -2
CANNOT_TELL = -3
WORDS = {BLANK: "", NONE_OF_THESE: "none of these", CANNOT_TELL: "cannot tell"}
OTHER_WORDS = {
    **dict.fromkeys(("noneofthese", "noneoftheabove", "none", "other"), NONE_OF_THESE),
    **dict.fromkeys(("cannottell", "can'ttell", "can’ttell", "canttell"), CANNOT_TELL),
    **dict.fromkeys(("?", "unsure", "notsure", "unclear"), CANNOT_TELL),
}
"""What people write for those answers. If a class has such a name, it means that class."""
FRAGILE = re.compile(
    r"[\x00-\x1f\ud800-\udfff\ufeff\ufffe\uffff]|^\s|\s$|^'"
    r"""|^#(?=\S*[!?])|^\[(?=several|a formula)|^\{(?="choices")"""
)
"""Characters of a path that a table would lose, or that would make its cell look faulty."""


@dataclass(frozen=True)
class Labels:
    answers: dict[int, int]
    """By image, in the files' order: the index of its class, or a key of WORDS."""
    where: dict[int, str]
    """By image: the file and line of its answer."""
    absent: list[tuple[str, str]] = field(default_factory=list)
    """With `allows_absent`: the path and the label of each row whose image is not there."""


def answer_words(classes: Sequence[str]) -> dict[int, str]:
    """How to write each answer, so that none is read back as a class of the same name."""
    taken = {plain(name) for name in classes}
    words = WORDS | dict(enumerate(classes))
    for code in NONE_OF_THESE, CANNOT_TELL:
        others = (word for word, meaning in OTHER_WORDS.items() if meaning == code)
        words[code] = next(word for word in (WORDS[code], *others) if plain(word) not in taken)
    return words


def check_new_class(name: str, classes: Sequence[str]) -> None:
    """Refuse a name that a file of labels already gives another meaning, or cannot hold."""
    if FRAGILE.search(name):
        raise InputError(f"A file of labels cannot hold {name!r}. Choose another name.")
    try:
        answer = _answer(name, classes)
    except InputError:
        return
    if answer >= 0:
        raise InputError(f"{classes[answer]} is a class already.")
    meaning = WORDS[answer] or "no answer"
    raise InputError(f'In a file of labels, "{name}" means {meaning}. Choose another name.')


def distinct_names(paths: np.ndarray) -> np.ndarray:
    """A path that is empty, or that several rows share, is followed by its row."""
    _, kinds, counts = np.unique(paths, return_inverse=True, return_counts=True)
    names = paths.tolist()
    for row in np.flatnonzero((counts[kinds] > 1) | (paths == "")):
        names[row] = f"{names[row]} (row {row})".lstrip()
    return np.array(names, str)


def labels_csv(rows: Iterable[Sequence[str]]) -> str:
    """From each image's path and answer: a file that `read_labels` reads, whatever the paths."""
    return csv_text(COLUMNS, [(_spelled_out(path), answer) for path, answer in rows])


def _spelled_out(path: str) -> str:
    """With a code such as \\u000a for each fragile character."""
    return FRAGILE.sub(lambda found: f"\\u{ord(found[0]):04x}", path)


def read_labels(
    files: str | Path | Iterable[str | Path],
    names: Sequence[str],
    classes: Sequence[str],
    encoding: str | None = None,
    likely: Collection[str] = (),
    allows_absent: bool = False,
) -> Labels:
    """Each path stands for the one of `names` that ends most like it, so that folders may move.

    Among names that fit equally well, the `likely` ones come first. With `allows_absent`, a
    path that fits none, or only a namesake in another folder, is set aside.
    """
    paths = [files] if isinstance(files, str | Path) else list(files)
    find = Finder(names)
    rows = {name: row for row, name in enumerate(names)}
    words = WORDS | dict(enumerate(classes))
    spelled_out = {_spelled_out(name): name for name in names}
    image_named = _by_cell(names) | spelled_out
    class_named = _by_cell(classes)
    labels = Labels({}, {})
    moved = []
    for where, image, cell in chain.from_iterable(label_rows(p, encoding) for p in paths):
        image = image_named.get(image, image)
        try:
            answer = _answer(class_named.get(cell, cell), classes)
            exact = _longest_ending(image, spelled_out)
            if answer == BLANK and not (image in rows or exact or (image and find(image)[0])):
                continue  # An unanswered row does no harm, even if its image is not here.
            name = image
            has_moved = False
            if allows_absent and _is_absent(find, image, exact):
                labels.absent.append((image, cell))
                continue
            if image not in rows:
                name, has_moved = _located(find, image, exact, likely, example=names[-1])
            row = rows[name]
            earlier = labels.answers.get(row, BLANK)
            if BLANK not in (answer, earlier) and answer != earlier:
                raise InputError(
                    f"{image} is labelled {words[answer]} here and {words[earlier]} in "
                    f"{labels.where[row]}. Keep one of the rows."
                )
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
        if earlier == BLANK:
            labels.answers[row] = answer
            labels.where[row] = where
        if has_moved:
            moved.append(f"{image} was taken for {name}")
    blank = [
        f"{names[row]} ({labels.where[row]})"
        for row, answer in labels.answers.items()
        if answer == BLANK
    ]
    if paths and len(blank) == len(labels.answers) and not allows_absent:
        listed = some([str(path) for path in paths])
        raise InputError(
            f"{listed} has no labels yet. Fill in its column 'label' with class names."
        )
    if blank:
        warn(f"Found no label in {counted(len(blank), 'row')}: {some(blank, separator='; ')}.")
    if moved:
        warn(
            f"The labels put {counted(len(moved), 'image')} in another folder: {moved[0]}. "
            "If those are different images, the labels do not apply."
        )
    return labels


def label_rows(path: str | Path, encoding: str | None = None) -> Iterator[tuple[str, str, str]]:
    """For each row: its file and line, its path and its label."""
    sheet = _sheet(path, encoding)
    image, label = (sheet.find(*SPELLINGS[role]) for role in COLUMNS)
    if image is None or label is None:
        raise InputError(
            f"{path} needs a column named path and one named label. Its columns are {sheet.listed}."
        )
    images, labels = (sheet.column(at).map(_unescaped) for at in (image, label))
    places = (f"{sheet.name}, {sheet.unit} {number}" for number in images.index)
    return zip(places, images, labels, strict=True)


def _sheet(path: str | Path, encoding: str | None) -> Sheet:
    encoded = read_bytes(Path(path).expanduser())
    if workbook.is_workbook(encoded):
        return workbook.workbook_sheet(encoded, str(path))
    text = decode_text(encoded, str(path), encoding)
    if text.startswith(labels_csv([])):  # No image's name can then be taken for the header.
        return csv_sheet(text, str(path), header_within=1)
    return csv_sheet(text, str(path))


def _unescaped(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running text as a formula."""
    is_escaped = cell.startswith("'") and cell[1:].lstrip(" ").startswith(FORMULA_STARTS)
    return cell[1:].strip() if is_escaped else cell


def _by_cell(names: Iterable[str]) -> dict[str, str]:
    """Each name by what is read back from its cell, unless another name is read back alike.

    Reading drops the spaces around a name, and an apostrophe that looks like an escape.
    """
    alike = defaultdict(list)
    for name in names:
        alike[_unescaped(name.strip())].append(name)
    return {cell: found[0] for cell, found in alike.items() if cell and len(found) == 1}


def _answer(cell: str, classes: Sequence[str]) -> int:
    if not cell:
        return BLANK
    if cell in classes:
        return classes.index(cell)
    for spelling in plain, _as_number:
        matches = [index for index, name in enumerate(classes) if spelling(name) == spelling(cell)]
        if len(matches) == 1:
            return matches[0]
    if plain(cell) in OTHER_WORDS:
        return OTHER_WORDS[plain(cell)]
    if cell.lower() in NO_VALUE or NO_LABEL.fullmatch(plain(cell)):
        return BLANK
    error = unknown("class", cell, [*classes, WORDS[NONE_OF_THESE], WORDS[CANNOT_TELL]])
    raise InputError(f"{error} To teach a new class, add it to `new_classes` of `edm-train fit`.")


def _as_number(name: str) -> str:
    """A spreadsheet saves the class 007 as 7."""
    return re.sub(r"^0+(?=\d+$)", "", as_name(name))


def _longest_ending(image: str, names: Mapping[str, str]) -> str | None:
    """The name that the path ends in, letter for letter."""
    parts = image.split("/")
    endings = ("/".join(parts[start:]) for start in range(len(parts)))
    return next((names[ending] for ending in endings if ending in names), None)


def _is_absent(find: Finder, image: str, exact: str | None) -> bool:
    if exact or not image:
        return False
    names, shared = find(image)
    if not names or composed(Path(names[0]).name) != composed(Path(image).name):
        return True
    return shared < min(len(folders_of(image)), len(folders_of(names[0])))


def _located(
    find: Finder, image: str, exact: str | None, likely: Collection[str], example: str
) -> tuple[str, bool]:
    """The image's name, and whether the folders of its two paths differ."""
    if not image:
        raise InputError("There is a label but no path. Fill it in, or remove the row.")
    names, shared = find(image)
    # The loose search may confuse names that differ in case, or take a backslash for a folder.
    # A bare file name is not exact enough, though, to choose among images in several folders.
    if exact:
        fits_as_well = not names or len(folders_of(exact)) >= max(shared, 1)
        is_as_likely = exact in likely or not any(name in likely for name in names)
        if fits_as_well and is_as_likely:
            return exact, False
    names = narrowed(names, lambda name: name in likely)
    advice = "Check that these labels are for this target."
    if not names:
        raise InputError(f"{image} is not among the images, such as {example}. {advice}")
    if len(names) > 1:
        raise InputError(f"{image} could be {some(names, 3, ' or ')}. Give more of its path.")
    has_moved = shared < min(len(folders_of(image)), len(folders_of(names[0])))
    both_exist = all(map(os.path.isfile, (image, names[0])))
    if has_moved and both_exist and not filecmp.cmp(image, names[0], shallow=False):
        raise InputError(f"{names[0]} is another image of the same name as {image}. {advice}")
    return names[0], has_moved and not UPLOADED.match(image)
