"""Teaching: which images to ask about, and what the answers have gained."""

from dataclasses import dataclass
from itertools import chain, islice
from typing import Literal

import numpy as np

from edm_theory.site.job.answers import Answers, LabelFile
from edm_theory.site.options import DEFAULT_COUNTS
from edm_theory.site.picking import grid_of_one_class, is_set_aside, teaching_order, unlabelled
from edm_theory.site.preview import HeadPreview
from edm_theory.site.sample import is_reserved
from edm_train.data.labels import CANNOT_TELL, NONE_OF_THESE
from edm_train.networks.head_problem import ENOUGH_SOURCE_ROWS
from edm_train.run.teaching import SETTLED

LABELS_PER_UPDATE = 10
"""Set by hand, so that the page keeps up with a quick labeller."""
ROUND = DEFAULT_COUNTS["training"]
"""How many images are picked at a time, as by `label --for training`."""

Advice = Literal["too_few", "falling", "settled", "flat", "rising"]


@dataclass(frozen=True)
class Lesson:
    """What the head makes of the images without an answer, once it has learnt `answers`."""

    answers: Answers
    columns: list[str]
    """The answer that each column of `logits` stands for."""
    rows: np.ndarray
    logits: np.ndarray
    taught_labels: np.ndarray


@dataclass(frozen=True)
class Gain:
    """What `answers` have gained, by cross-validation."""

    answers: Answers
    curve: list[tuple[int, float]]
    """The accuracy on the labelled images, after learning from none, half and all of them."""
    changed: float
    """The share of the site's answers that the latest round changed."""
    disputed: Answers
    """The model's own answer, where it differs although it has learnt from the other labels."""


def advice(curve: list[tuple[int, float]], changed: float) -> Advice:
    (_, at_first), *_, (labels, now) = curve
    _, halfway = curve[-2]
    if labels < ROUND:
        return "too_few"
    if now < at_first:
        return "falling"
    if changed < SETTLED:
        return "settled"
    return "rising" if now > halfway else "flat"


class Teaching:
    def __init__(self, file: LabelFile) -> None:
        self.file = file
        self.site = file.site
        subject = self.site.subject
        rows = unlabelled(subject, self.site.name)
        is_kept = is_reserved(subject, rows)
        self.reserved: list[int] = rows[is_kept].tolist()
        self.pool: list[int] = rows[~is_kept & ~is_set_aside(subject, rows)].tolist()
        self.order: list[int] = []
        """The most instructive first. Rows that have an answer are skipped."""
        self.asked_back: list[int] = []
        """Rows that were undone or picked out of a grid. They come before all others."""
        self.lesson: Lesson | None = None
        self.gain: Gain | None = None
        self.is_awaited = False
        """Whether the page waits for a lesson that has every answer."""

    @property
    def answers(self) -> Answers:
        return self.file.answers

    def save(self, answers: Answers) -> None:
        self.file.save(answers)

    def adopt(self, answers: Answers, content: bytes) -> None:
        self.file.adopt(answers, content)

    def waiting(self, count: int) -> list[int]:
        """The next rows to ask about."""
        rows = dict.fromkeys(chain(self.asked_back, self.order, self.pool))
        return list(islice((row for row in rows if row not in self.file.answers), count))

    def ask_back(self, rows: list[int]) -> None:
        self.asked_back = [*rows, *(row for row in self.asked_back if row not in rows)]

    def picked_out(self) -> int:
        return sum(row not in self.file.answers for row in self.asked_back)

    def current_gain(self) -> Gain | None:
        """None once an answer that it rests on is undone or changed."""
        gain = self.gain
        return gain if gain and gain.answers.items() <= self.file.answers.items() else None

    def is_due(self) -> bool:
        answers = self.file.answers
        if self.lesson is None or not self.lesson.answers.items() <= answers.items():
            return True
        new = len(answers) - len(self.lesson.answers)
        is_needed_now = self.is_awaited or not self.waiting(1)
        return new >= (1 if is_needed_now else LABELS_PER_UPDATE)

    def has_learnt_all(self) -> bool:
        """If it has not, the next refresh is due at once."""
        self.is_awaited = self.lesson is None or self.lesson.answers != self.file.answers
        return not self.is_awaited

    def grid(self) -> tuple[str, list[int]] | None:
        """A class, and images that the model takes for it. None if every image has an answer."""
        lesson = self.lesson
        if lesson is None or not len(lesson.rows):
            return None
        features = self.site.subject.features_of(lesson.rows)
        column, places = grid_of_one_class(features, lesson.logits, lesson.taught_labels)
        return lesson.columns[column], lesson.rows[places].tolist()

    def learn(self) -> tuple[Lesson, list[int]]:
        """Slow: solve the head with the answers so far, and order the other images."""
        answers = self.file.answers
        columns, labels, preview = self._problem(answers)
        rows = np.array([row for row in self.pool if row not in answers], int)
        logits = self._logits(preview, len(labels), rows)
        taught = preview.taught_labels
        order = teaching_order(self.site.subject, rows, logits, taught, ROUND).tolist()
        return Lesson(answers, columns, rows, logits, taught), order

    def follow(self, lesson: Lesson, order: list[int]) -> None:
        on_screen = self.waiting(1) if self.lesson else []
        self.order = [*on_screen, *order]
        self.lesson = lesson
        self.is_awaited = False

    def assess(self, answers: Answers) -> None:
        """Slower still, so the page gets its next images first."""
        columns, labels, preview = self._problem(answers)
        count = len(labels)
        if not count:
            self.gain = Gain(answers, [], 0.0, {})
            return
        truth = np.array([*labels.values()])
        guesses = {0: self._logits(preview, 0, np.array([*labels])).argmax(axis=1)}
        for learnt in sorted({max(count // 2, 1), count}):
            guesses[learnt] = preview.held_out_answers(learnt)
        now = self._logits(preview, count, self.site.rows).argmax(axis=1)
        a_round_ago = self._logits(preview, count - ROUND, self.site.rows).argmax(axis=1)
        is_unanswered = ~np.isin(self.site.rows, [*answers])
        is_changed = (now != a_round_ago)[is_unanswered]
        pairs = zip(labels, guesses[count].tolist(), strict=True)
        self.gain = Gain(
            answers=answers,
            curve=[(learnt, float(np.mean(each == truth))) for learnt, each in guesses.items()],
            changed=float(is_changed.mean()) if len(is_changed) else 0.0,
            disputed={row: columns[guess] for row, guess in pairs if guess != labels[row]},
        )

    def _problem(self, answers: Answers) -> tuple[list[str], dict[int, int], HeadPreview]:
        """The head's columns, the column of each answer that teaches, and the head."""
        words = self.file.words
        teaching = {row: word for row, word in answers.items() if word != words[CANNOT_TELL]}
        # A model that was taught "none of these" before has a column for it already.
        known = [*self.site.classes, words[NONE_OF_THESE]][: len(self.site.subject.classes)]
        columns = list(dict.fromkeys([*known, *teaching.values()]))
        labels = {row: columns.index(word) for row, word in teaching.items()}
        return columns, labels, HeadPreview(self.site.subject, labels, ENOUGH_SOURCE_ROWS)

    def _logits(self, preview: HeadPreview, learnt: int, rows: np.ndarray) -> np.ndarray:
        subject = self.site.subject
        if learnt <= 0:
            return subject.logits_of(rows)
        return preview.head(learnt).logits(subject.features_of(rows))
