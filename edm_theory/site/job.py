"""The loop of teaching, checking and certifying, as the browser drives it.

A job goes through the phases "opening", "teach", "fixing" and "check". In "teach" and "check" a
person labels images. In the other two the page waits, while a model is loaded or fitted.

All that is needed to resume is in OUT/labels: `training.csv`, `check.csv`, and `job.json`, which
says whether teaching has ended.

The server's threads call the public methods, which answer at once. Slow work is put in `tasks`,
and the main thread does it by calling `work`.
"""

import shutil
import threading
import warnings
from collections.abc import Callable
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from queue import SimpleQueue
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from edm_theory.site.certificate import certificate, certify
from edm_theory.site.options import DEFAULT_COUNTS
from edm_theory.site.picking import teaching_order, unlabelled
from edm_theory.site.preview import HeadPreview
from edm_theory.site.sample import Sample, checked, span
from edm_theory.site.sample.drawing import draw
from edm_theory.site.sample.stored import names_of, stored_certificates
from edm_theory.site.sheet import as_jpeg, path_of
from edm_train.base import console
from edm_train.base.display import as_text
from edm_train.base.errors import InputError, InputWarning, RunError
from edm_train.base.files import atomic, read_json, write_json, write_text
from edm_train.data.image_table import SOURCE_USES
from edm_train.data.labels import BLANK, WORDS, labels_csv, read_labels
from edm_train.features.runs import from_checkpoint
from edm_train.networks.head_problem import ENOUGH_SOURCE_ROWS
from edm_train.run.model import load_checkpoint
from edm_train.run.referral import SiteCertificate, weights_hash
from edm_train.run.teaching import SETTLED
from edm_train.training.trainer import fit

Accuracy = Annotated[float, Field(gt=0, lt=1)]

FORMAT_VERSION = 1
LABEL_FILES = {"teach": "training.csv", "check": "check.csv"}
"""The phases in which a person labels, and the file of each."""
LABELS_PER_UPDATE = {"teach": 10, "check": 5}
"""The page is not updated after every label. A range that moved with each one would tell the
labeller what the model had guessed."""
ROUND = DEFAULT_COUNTS["training"]
"""How many images are picked at a time, as by `label --for training`."""
EXAMPLES = 3
"""How many source images of each class the page shows. Set by hand."""
IMAGES_AHEAD = 3
"""How many of the waiting images the page is told of, so that it can load them early."""
LARGEST_SIDE = 2048
"""Of an image that is sent to the page, in pixels. Set by hand."""


class Job:
    def __init__(self, ckpt: Path, out: Path, **where: Any) -> None:
        """`where` may hold `target`, `data` and `device`."""
        self.start = load_checkpoint(ckpt)
        self.out = out
        self.folder = out / "labels"
        self.where = {name: value for name, value in where.items() if value is not None}
        self.tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.lock = threading.RLock()
        self.phase = "opening"
        self.answers: dict[int, int] = {}
        """This phase's, by row, in the order in which they were given. An answer is a class's
        number, or a negative code for "none of these" or "cannot tell"."""
        self.queue: list[int] = []
        """The rows to ask about, in order. Those that have an answer are skipped."""
        self.rows: dict[str, int] = {}
        """The images that may be shown, by id."""
        self.shown: dict[str, Any] = {"notices": []}
        """What the slow work has found, for the page."""
        self.version = 0
        """Numbers the states that are sent, so that the page can ignore one that comes late."""

        target = self.where.get("target")
        if target and Path(target).exists():
            target = str(Path(target).resolve())
        self.identity = {"model": weights_hash(self.start.path), "target": target}
        self.record = self.folder / "job.json"
        stored = read_json(self.record, FORMAT_VERSION) if self.record.exists() else {}
        if not stored and out.exists() and any(path.is_file() for path in out.rglob("[!.]*")):
            raise InputError(f"{out} holds other work. Give another `out`.")
        if stored and any(stored.get(key) != value for key, value in self.identity.items()):
            raise InputError(f"{out} is for another `ckpt` or `target`. Give another `out`.")
        self.tasks.put(self._open_check if stored.get("fixed") else self._open_teaching)

    def work(self) -> None:
        """Do the next slow task, waiting for one if need be."""
        task = self.tasks.get()
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                task()
        except (InputError, RunError, OSError) as error:
            if self.phase not in LABEL_FILES:
                raise
            self.shown |= {"error": str(error), "issuing": False}
        notices = [str(warning.message) for warning in caught if warning.category is InputWarning]
        for notice in notices:
            if notice not in self.shown["notices"]:
                self.shown["notices"].append(notice)
                warnings.warn(notice, InputWarning, stacklevel=1)

    def state(self) -> dict[str, Any]:
        with self.lock:
            self.version += 1
            state = self.shown | {"phase": self.phase, "version": self.version}
            # A slice, because another thread may end the task at any moment.
            for task in console.under_way[-1:]:
                state["progress"] = task.description, task.completed, task.total
            if self.phase in LABEL_FILES:
                state["next"] = [self._about(row) for row in self._waiting(IMAGES_AHEAD)]
                state["count"] = len(self.answers)
                last = self._last_answered()
                if last is not None:
                    state["last"] = self._about(last) | {"label": self.words[self.answers[last]]}
            return state

    def site(self) -> dict[str, Any]:
        """What does not change: the classes, with a few of the sources' images of each."""
        self._require(*LABEL_FILES)
        classes = [
            {"name": name, "examples": [self.ids[row] for row in rows]}
            for name, rows in zip(self.subject.classes, self.examples, strict=True)
        ]
        return {"name": self.name, "run": str(self.out), "classes": classes}

    def image(self, id: str) -> bytes:
        with self.lock:
            row = self._row(id)
            pictures = self.subject.origin.pictures
        assert pictures is not None
        return as_jpeg(pictures.original(row), LARGEST_SIDE)

    def answer(self, phase: str, id: str, answer: int) -> dict[str, Any]:
        """Sending an answer twice does no harm. Another answer for the same image is refused."""
        with self.lock:
            self._require(phase)
            row = self._row(id)
            if answer == BLANK or answer not in self.words:
                raise InputError("That is not one of the classes.")
            if self.answers.get(row) != answer:
                if [row] != self._waiting(1):
                    raise InputError("That image was dealt with in another tab. Here is the next.")
                self._save(self.answers | {row: answer})
            return self.state()

    def undo(self, phase: str, id: str) -> dict[str, Any]:
        """Take back the last answer, if it is for this image. So sending this twice is harmless."""
        with self.lock:
            self._require(phase)
            row = self._row(id)
            if row == self._last_answered():
                self._save(dict(list(self.answers.items())[:-1]))
                self.queue.insert(0, row)
            return self.state()

    def fix(self) -> dict[str, Any]:
        """End the teaching."""
        with self.lock:
            if self.phase == "teach":
                self._write_record(fixed=True)
                self.phase = "fixing"
                self.tasks.put(self._open_check)
            return self.state()

    def preview(self, accuracy: Accuracy) -> dict[str, Any]:
        """What the statement would say, from the labels so far."""
        self._require("check")
        sample = self._sample()
        if sample is None:
            raise InputError("Label some of the random sample first.")
        before = stored_certificates(self.subject).get(self.name, SiteCertificate(self.name))
        found = certificate(self.subject, before, sample, accuracy)
        table = found.table()
        return {
            "headline": found.headline(),
            "share": found.accepted_share,
            "lines": [*found.findings(), *table.attrs["notes"], *found.cautions],
            "rows": as_text(table).to_numpy(),
        }

    def issue(self, accuracy: Accuracy) -> dict[str, Any]:
        """Write the statement and the ONNX file."""
        with self.lock:
            self._require("check")
            self.shown |= {"issuing": True, "downloads": [], "error": None}
            self.tasks.put(partial(self._issue, accuracy))
            return self.state()

    def _issue(self, accuracy: Accuracy) -> None:
        count = len(self.answers)
        certify(self.subject, self.file, accuracy=accuracy)
        issued = {"accuracy": accuracy, "labels": count}
        self.shown |= {"issued": issued}
        try:
            load_checkpoint(self.out).export(self.out / "model.onnx", site=self.name)
            # Once more, so that the statement gives the ONNX file's hash.
            certify(self.subject, self.file, accuracy=accuracy)
        finally:
            self.shown |= {"downloads": ["statement.html"]}
        self.shown |= {"downloads": ["statement.html", "model.onnx"], "issuing": False}

    def _open_teaching(self) -> None:
        self._open(self.start.path, "teach")
        self._write_record(fixed=False)
        self._refit()
        self.phase = "teach"

    def _open_check(self) -> None:
        if not (self.out / "result.json").exists():
            self._write_final_run()
        self._open(self.out, "check")
        sample = draw(self.subject, self.name)
        may_be_asked = set(self.subject.rows(self.name)[sample.order].tolist())
        self.queue = [row for row in self.queue if row in may_be_asked]
        self._update_range()
        self.phase = "check"

    def _write_final_run(self) -> None:
        """The run to be checked: the taught model, or a copy of the first if nothing was taught."""
        self._open(self.start.path, "teach")
        if any(answer >= 0 for answer in self.answers.values()):
            # Only the head learns, as on the page, and from the images that could be shown.
            settings: dict[str, Any] = {"frozen": True, "skip_unreadable": True} | self.where
            fit(from_run=self.start.path, labels=[self.file], out=self.out, **settings)
            return
        left_out = shutil.ignore_patterns("labels", "result.json", "statement.*")
        shutil.copytree(self.start.folder, self.out, ignore=left_out, dirs_exist_ok=True)
        # This file marks a run as finished, so it is copied last.
        with atomic(self.out / "result.json") as result:
            shutil.copy(self.start.folder / "result.json", result)

    def _open(self, run: Path, phase: str) -> None:
        """Load a run, and any answers that were given in this phase before."""
        subject = from_checkpoint(run, **self.where)
        with self.lock:
            self.subject = subject
            self.name = subject.pick_target(None)
            self.ids = subject.require("digest").tolist()
            self.path_of = cache(partial(path_of, subject))
            self.words = WORDS | dict(enumerate(subject.classes))
            self.file = self.folder / LABEL_FILES[phase]
            self.answers = {}
            if self.file.exists():
                stored = read_labels(self.file, names_of(subject).tolist(), subject.classes).answers
                self.answers = {row: answer for row, answer in stored.items() if answer != BLANK}
            self.queue = unlabelled(subject, self.name).tolist()
            self.examples = [self._examples(label) for label in range(len(subject.classes))]
            may_be_shown = chain(*self.examples, self.queue, self.answers)
            self.rows = {self.ids[row]: row for row in may_be_shown}
            self.shown["notices"] = list(dict.fromkeys([*self.shown["notices"], *subject.caveats]))

    def _examples(self, label: int) -> list[int]:
        """Spread evenly over the sources."""
        rows = np.flatnonzero(self.subject.has_use(*SOURCE_USES) & (self.subject.label == label))
        stride = max(len(rows) // EXAMPLES, 1)
        return rows[::stride][:EXAMPLES].tolist()

    def _refit(self) -> None:
        """Solve the head with the answers so far, queue what teaches most, and show the gain."""
        subject = self.subject
        answers = self.answers  # `_save` replaces the dictionary, so this one will not change.
        labels = {row: answer for row, answer in answers.items() if answer >= 0}
        unanswered = np.array([row for row in dict.fromkeys(self.queue) if row not in answers], int)
        preview = HeadPreview(subject, labels, ENOUGH_SOURCE_ROWS)

        def logits_after(count: int) -> np.ndarray:
            if count <= 0:
                return subject.require("logits")[unanswered]
            return preview.head(count).logits(subject.require("features"))[unanswered]

        logits = logits_after(len(labels))
        logits_a_round_ago = logits_after(len(labels) - ROUND)
        order = teaching_order(subject, unanswered, logits, preview.taught_labels, ROUND).tolist()
        with self.lock:
            # The image that is on the screen stays there.
            on_screen = self._waiting(1) if self.phase == "teach" else []
            # Answered rows are kept, in case one was undone while the head was being solved.
            self.queue = [*on_screen, *order, *answers]
        if labels and len(unanswered):
            changed = np.mean(logits.argmax(axis=1) != logits_a_round_ago.argmax(axis=1))
            self.shown |= {
                "curve": self._learning_curve(preview, labels),
                "changed": changed,
                "settled": changed < SETTLED if len(labels) >= ROUND else None,
            }

    def _learning_curve(
        self, preview: HeadPreview, labels: dict[int, int]
    ) -> list[tuple[int, float]]:
        """The accuracy on the labelled images, after learning from none, half and all of them."""
        untaught_answers = self.subject.require("logits")[list(labels)].argmax(axis=1)
        curve = {0: float(np.mean(untaught_answers == list(labels.values())))}
        for count in max(len(labels) // 2, 1), len(labels):
            curve[count] = preview.accuracy(count)
        return list(curve.items())

    def _update_range(self) -> None:
        sample = self._sample()
        if sample is None:
            self.shown["range"] = None
            return
        least_accuracy = 1 - sample.high
        most_accuracy = 1 - sample.low
        self.shown["range"] = {
            "labels": len(sample.rows),
            "low": least_accuracy,
            "high": most_accuracy,
            "text": span(least_accuracy, most_accuracy),
        }

    def _sample(self) -> Sample | None:
        return checked(self.subject, self.name, self.file) if self.answers else None

    def _save(self, answers: dict[int, int]) -> None:
        """The file is replaced whole, and only then is the answer counted."""
        if answers:
            rows = [(self.path_of(row), self.words[answer]) for row, answer in answers.items()]
            write_text(self.file, labels_csv(rows))
        else:
            self.file.unlink()
        self.answers = answers
        if len(answers) % LABELS_PER_UPDATE[self.phase] == 0 or not self._waiting(1):
            self.tasks.put(self._refit if self.phase == "teach" else self._update_range)

    def _write_record(self, fixed: bool) -> None:
        write_json(self.record, {"format_version": FORMAT_VERSION, "fixed": fixed} | self.identity)

    def _waiting(self, count: int) -> list[int]:
        """The next `count` rows to ask about."""
        return list(islice((row for row in self.queue if row not in self.answers), count))

    def _last_answered(self) -> int | None:
        return next(reversed(self.answers), None)

    def _require(self, *phases: str) -> None:
        if self.phase not in phases or self.phase not in LABEL_FILES:
            raise InputError("The job has moved on to another step.")

    def _row(self, id: str) -> int:
        if id not in self.rows:
            raise InputError("That image is not part of this job.")
        return self.rows[id]

    def _about(self, row: int) -> dict[str, str]:
        return {"id": self.ids[row], "name": Path(self.path_of(row)).name}
