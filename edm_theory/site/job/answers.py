"""A file of labels that a job writes, and that its user may edit at any time.

The labels of images that are gone wait in a second file, so that the first always works with `fit`
and `certify`. They come back with their images.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from edm_theory.site.job.site import Site
from edm_theory.site.sample.stored import names_of
from edm_train.base.errors import InputError
from edm_train.base.files import write_text
from edm_train.data.labels import BLANK, WORDS, answer_words, label_rows, labels_csv, read_labels

Answers = dict[int, str]
"""By row, in the order in which they were given: the answer as the file spells it."""
Line = tuple[str, str]
"""An image's path, and its answer."""


class LabelFile:
    def __init__(self, path: Path, site: Site, classes: Sequence[str]) -> None:
        self.path = path
        self.site = site
        self.classes = list(classes)
        self.answers: Answers = {}
        """It is replaced and never changed, so another thread may keep it."""
        self.left_out: list[Line] = []
        self._content: bytes | None = None

    @property
    def words(self) -> dict[int, str]:
        return answer_words(self.classes)

    def open(self) -> None:
        """Read it, and set aside or bring back the labels of images that went or came."""
        aside = left_out_of(self.path)
        answers, gone = self._read(self.path)
        returned, still_gone = self._read(aside)
        self.left_out = list(dict([*still_gone, *gone]).items())
        if gone or returned:
            # Whenever this is interrupted, each label is in one file or both.
            _write(aside, [*self.left_out, *self.lines(returned)])
            self.save(returned | answers)
            _write(aside, self.left_out)
        else:
            self.adopt(answers, self.content())

    def content(self) -> bytes | None:
        return self.path.read_bytes() if self.path.exists() else None

    def edited(self) -> tuple[Answers, bytes] | None:
        """The file's answers and content, if someone else has written it."""
        content = self.content()
        if content == self._content:
            return None
        if content is None:
            raise InputError(f"{self.path} is gone. Restore it, or restart to go on without it.")
        answers, unknown = self._read(self.path)
        if unknown:
            raise InputError(f"{self.path}: {unknown[0][0]} is not an image of the site.")
        return answers, content

    def adopt(self, answers: Answers, content: bytes | None) -> None:
        self.answers = answers
        self._content = content

    def save(self, answers: Answers) -> None:
        """The file is replaced whole, and only then do the answers count."""
        self.adopt(answers, _write(self.path, self.lines(answers)))

    def lines(self, answers: Answers) -> list[Line]:
        return [(self.site.path_of(row), word) for row, word in answers.items()]

    def _read(self, path: Path) -> tuple[Answers, list[Line]]:
        """The answers, and the lines whose image the site does not have."""
        if not path.exists():
            return {}, []
        _require_two_columns(path)
        names = names_of(self.site.subject)[self.site.rows].tolist()
        labels = read_labels(path, names, self.classes, allows_absent=True)
        words = self.words
        answers = {
            int(self.site.rows[place]): words[answer]
            for place, answer in labels.answers.items()
            if answer != BLANK
        }
        return answers, labels.absent


def left_out_of(path: Path) -> Path:
    return path.with_stem(f"{path.stem}-left-out")


def move_labels(file: LabelFile, answers: Answers, destination: Path) -> None:
    """Add these answers to another file, in place of any for the same images, and delete `file`."""
    _write(destination, dict([*_lines_of(destination), *file.lines(answers)]).items())
    aside = left_out_of(destination)
    _write(aside, dict([*_lines_of(aside), *file.left_out]).items())
    for path in file.path, left_out_of(file.path):
        path.unlink(missing_ok=True)


def from_format_1(path: Path, classes: Sequence[str]) -> None:
    """Version 0.2 wrote "cannot tell" even where that would be read as the class "Cannot tell"."""
    words = answer_words(classes)
    respelled = {old: words[code] for code, old in WORDS.items() if old not in classes}
    lines = _lines_of(path)
    converted = [(image, respelled.get(word, word)) for image, word in lines]
    if converted != lines:
        _write(path, converted)


def _lines_of(path: Path) -> list[Line]:
    if not path.exists():
        return []
    _require_two_columns(path)
    return [(image, word) for _, image, word in label_rows(path)]


def _require_two_columns(path: Path) -> None:
    header = path.read_bytes().partition(b"\n")[0]
    if len(re.findall(rb"[,;\t]", header)) > 1:
        raise InputError(
            f"{path} has columns beside path and label, which the next answer would overwrite. "
            "Move them to a file of your own."
        )


def _write(path: Path, lines: Iterable[Line]) -> bytes | None:
    """Returns what the file now holds. There is no file without lines."""
    if not (lines := list(lines)):
        path.unlink(missing_ok=True)
        return None
    text = labels_csv(lines)
    write_text(path, text)
    return text.encode()
