"""The loop of teaching, checking and certifying, as the browser drives it.

All that matters is in OUT/labels: `training.csv`, `check.csv`, and `job.json`, which says whether
teaching has ended. Requests are answered at once; slow work waits in `tasks` for `work` to do it.
"""

import shutil
import threading
import warnings
from collections.abc import Callable
from functools import cache, partial
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from edm_theory.site.certificate import certificate, certify
from edm_theory.site.picking import Lesson, as_jpeg, place_of, teaching_order, unlabelled
from edm_theory.site.sample import Sample, checked, names_of, span
from edm_train.base import console
from edm_train.base.display import as_text
from edm_train.base.errors import InputError, InputWarning, RunError
from edm_train.base.files import atomic, read_json, write_json, write_text
from edm_train.base.text import csv_text
from edm_train.data.image_table import SOURCE_USES
from edm_train.data.labels import BLANK, COLUMNS, WORDS, read_labels
from edm_train.features.runs import from_checkpoint
from edm_train.networks.head_problem import ENOUGH_SOURCE_ROWS
from edm_train.run.model import load_checkpoint
from edm_train.run.referral import weights_hash
from edm_train.run.teaching import SETTLED
from edm_train.training.trainer import fit

Accuracy = Annotated[float, Field(gt=0, lt=1)]

FORMAT_VERSION = 1
FILES = {"teach": "training.csv", "check": "check.csv"}
EVERY = {"teach": 10, "check": 5}
"""Labels between updates. A range that moved with each one would give the model's guess away."""
ROUND, EXAMPLES, LARGEST_SIDE = 20, 3, 2048


class Job:
    def __init__(self, ckpt: Path, out: Path, **where: Any) -> None:
        """`where` may hold `target`, `data` and `device`."""
        self.start, self.out, self.folder = load_checkpoint(ckpt), out, out / "labels"
        self.where = {name: value for name, value in where.items() if value is not None}
        self.tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.lock = threading.RLock()
        self.phase = "opening"
        self.answers: dict[int, int] = {}
        self.queue: list[int] = []
        self.rows: dict[str, int] = {}
        """The images that may be shown, by id."""
        self.shown: dict[str, Any] = {"notices": []}
        """What the slow work has found, for the page."""
        self.version = 0

        target = self.where.get("target")
        place = str(Path(target).resolve()) if target and Path(target).exists() else target
        self.identity = {"model": weights_hash(self.start.path), "target": place}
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
            if self.phase not in FILES:
                raise
            self.shown |= {"error": str(error), "issuing": False}
        for notice in (str(own.message) for own in caught if own.category is InputWarning):
            if notice not in self.shown["notices"]:
                self.shown["notices"].append(notice)
                warnings.warn(notice, InputWarning, stacklevel=1)

    def state(self) -> dict[str, Any]:
        with self.lock:
            self.version += 1
            state = self.shown | {"phase": self.phase, "version": self.version}
            for task in console.under_way[-1:]:
                state["progress"] = task.description, task.completed, task.total
            if self.phase in FILES:
                state["next"] = [self._about(row) for row in self._waiting(3)]
                state["count"] = len(self.answers)
                for row, answer in islice(reversed(self.answers.items()), 1):
                    state["last"] = self._about(row) | {"label": self.words[answer]}
            return state

    def site(self) -> dict[str, Any]:
        """What does not change: the classes, with a few of the sources' images of each."""
        self._require(*FILES)
        classes = [
            {"name": name, "examples": [self.ids[row] for row in rows]}
            for name, rows in zip(self.subject.classes, self.examples, strict=True)
        ]
        return {"name": self.name, "run": str(self.out), "classes": classes}

    def image(self, id: str) -> bytes:
        with self.lock:
            row, images = self._row(id), self.subject.origin.pictures
        assert images is not None
        return as_jpeg(images.original(row), LARGEST_SIDE)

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
        with self.lock:
            self._require(phase)
            if [*self.answers][-1:] == [row := self._row(id)]:
                self._save({other: own for other, own in self.answers.items() if other != row})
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
        self._require("check")
        if not (sample := self._sample()):
            raise InputError("Label some of the random sample first.")
        found = certificate(self.subject, self.name, sample, accuracy)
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
        self.shown |= {"issued": issued, "downloads": ["statement.html"]}
        load_checkpoint(self.out).export(self.out / "model.onnx")
        self.shown |= {"downloads": ["statement.html", "model.onnx"], "issuing": False}

    def _open_teaching(self) -> None:
        self._open(self.start.path, "teach")
        self._write_record(fixed=False)
        self._refit()
        self.phase = "teach"

    def _open_check(self) -> None:
        if not (self.out / "result.json").exists():
            self._open(self.start.path, "teach")
            if any(answer >= 0 for answer in self.answers.values()):
                # Only the head learns, as on the page, and from the images that could be shown.
                settings: dict[str, Any] = {"frozen": True, "skip_unreadable": True} | self.where
                fit(from_run=self.start.path, labels=[self.file], out=self.out, **settings)
            else:
                untaught = shutil.ignore_patterns("labels", "result.json", "statement.*")
                shutil.copytree(self.start.folder, self.out, ignore=untaught, dirs_exist_ok=True)
                with atomic(self.out / "result.json") as last:
                    shutil.copy(self.start.folder / "result.json", last)
        self._open(self.out, "check")
        self._update_range()
        self.phase = "check"

    def _open(self, run: Path, phase: str) -> None:
        subject = from_checkpoint(run, **self.where)
        with self.lock:
            self.subject, self.name = subject, subject.pick_target(None)
            self.ids = subject.require("digest").tolist()
            self.place = cache(partial(place_of, subject))
            self.words = WORDS | dict(enumerate(subject.classes))
            self.file, self.answers = self.folder / FILES[phase], {}
            if self.file.exists():
                stored = read_labels(self.file, names_of(subject).tolist(), subject.classes).answers
                self.answers = {row: answer for row, answer in stored.items() if answer != BLANK}
            self.queue = unlabelled(subject, self.name).tolist()
            self.examples = [self._examples(index) for index in range(len(subject.classes))]
            shown = [row for rows in (*self.examples, self.queue, self.answers) for row in rows]
            self.rows = {self.ids[row]: row for row in shown}
            self.shown["notices"] = [*dict.fromkeys([*self.shown["notices"], *subject.caveats])]

    def _examples(self, label: int) -> list[int]:
        """Spread evenly over the sources."""
        rows = np.flatnonzero(self.subject.has_use(*SOURCE_USES) & (self.subject.label == label))
        return rows[:: max(len(rows) // EXAMPLES, 1)][:EXAMPLES].tolist()

    def _refit(self) -> None:
        subject, answers = self.subject, self.answers
        new = {row: answer for row, answer in answers.items() if answer >= 0}
        left = np.array([row for row in dict.fromkeys(self.queue) if row not in answers], int)
        lesson = Lesson(subject, new, ENOUGH_SOURCE_ROWS)
        features, blind = subject.require("features"), subject.require("logits")
        now, before = (
            (lesson.head(count).logits(features) if count > 0 else blind)[left]
            for count in (len(new), len(new) - ROUND)
        )
        order = teaching_order(subject, left, now, lesson.taught_labels, ROUND).tolist()
        with self.lock:
            # The image that is on the screen stays there.
            shown = self._waiting(1) if self.phase == "teach" else []
            self.queue = [*shown, *order, *answers]
        if new and len(left):
            curve = {0: np.mean(blind[[*new]].argmax(axis=1) == [*new.values()])}
            curve |= {count: lesson.accuracy(count) for count in (len(new) // 2 or 1, len(new))}
            changed = np.mean(now.argmax(axis=1) != before.argmax(axis=1))
            is_settled = changed < SETTLED if len(new) >= ROUND else None
            self.shown |= {"curve": [*curve.items()], "changed": changed, "settled": is_settled}

    def _update_range(self) -> None:
        shown = None
        if sample := self._sample():
            low, high = 1 - sample.high, 1 - sample.low
            shown = {"labels": len(sample.rows), "low": low, "high": high, "text": span(low, high)}
        self.shown["range"] = shown

    def _sample(self) -> Sample | None:
        return checked(self.subject, self.name, self.file) if self.answers else None

    def _save(self, answers: dict[int, int]) -> None:
        """The file is replaced whole, and only then is the answer counted."""
        if answers:
            rows = [(self.place(row), self.words[answer]) for row, answer in answers.items()]
            write_text(self.file, csv_text(COLUMNS, rows))
        else:
            self.file.unlink()
        self.answers = answers
        if len(answers) % EVERY[self.phase] == 0 or not self._waiting(1):
            self.tasks.put(self._refit if self.phase == "teach" else self._update_range)

    def _write_record(self, fixed: bool) -> None:
        write_json(self.record, {"format_version": FORMAT_VERSION, "fixed": fixed} | self.identity)

    def _waiting(self, count: int) -> list[int]:
        return [*islice((row for row in self.queue if row not in self.answers), count)]

    def _require(self, *phases: str) -> None:
        if self.phase not in phases or self.phase not in FILES:
            raise InputError("The job has moved on to another step.")

    def _row(self, id: str) -> int:
        if id not in self.rows:
            raise InputError("That image is not part of this job.")
        return self.rows[id]

    def _about(self, row: int) -> dict[str, str]:
        return {"id": self.ids[row], "name": Path(self.place(row)).name}
