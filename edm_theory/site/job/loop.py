"""`Job`: the page's requests, and the way from one phase to the next.

In "teach" and "check" a person labels images, and in "plan" states what the check is to show. In
"opening" and "fixing" the page waits, while a model is loaded or fitted. "check" can lead back to
"plan" or "teach". If a phase cannot be opened, the job is "stuck" until the cause is mended.

All that is needed to resume is in OUT/labels: `training.csv`, `check.csv` and `job.json`.

The server's threads call the public methods, which answer at once. Slow work is put in `tasks`,
and the main thread does it by calling `work`.
"""

import threading
import warnings
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Annotated, Any, TypeVar

from pydantic import Field

from edm_theory.site.job import files, show
from edm_theory.site.job.answers import Answers, LabelFile, from_format_1, move_labels
from edm_theory.site.job.checking import Checking, Proposal, propose
from edm_theory.site.job.record import Record, RecordFile
from edm_theory.site.job.show import View
from edm_theory.site.job.site import Site
from edm_theory.site.job.teaching import Teaching
from edm_theory.site.picking import unlabelled
from edm_theory.site.sample.drawing import draw
from edm_theory.site.sample.stored import DrawnSample, store, stored_samples
from edm_train.base import console
from edm_train.base.cache import digest
from edm_train.base.errors import InputError, InputWarning, RunError, warn
from edm_train.base.files import to_json
from edm_train.data.labels import check_new_class
from edm_train.data.scope import is_folder
from edm_train.features.runs import from_checkpoint
from edm_train.run.model import load_checkpoint
from edm_train.run.referral import weights_hash

Accuracy = Annotated[float, Field(gt=0, lt=1)]
Stage = TypeVar("Stage", Teaching, Checking)
Change = dict[int, str | None]
"""By row: its answer, or None for no answer."""

IMAGES_AHEAD = 3
"""How many of the waiting images the page is told of, so that it can load them early."""
FAILURES = InputError, RunError, OSError
"""Those that are not bugs."""


class Job:
    def __init__(self, ckpt: Path, out: Path, **where: Any) -> None:
        """`where` may hold `target`, `data` and `device`. This checks them, and writes nothing."""
        self.start = load_checkpoint(ckpt)
        self.out = out
        self.folder = out / files.LABELS
        self.training_file = self.folder / "training.csv"
        self.check_file = self.folder / "check.csv"
        self.where = {name: value for name, value in where.items() if value is not None}
        target = self.where.get("target")
        if target and is_folder(Path(target).expanduser()):
            # By its bare name, it could be taken for a target of the run.
            target = self.where["target"] = str(Path(target).expanduser().resolve())

        new = Record(weights_hash(self.start.path), target)
        self.record = RecordFile(self.folder / "job.json", new)
        has_files = any(path.is_file() for path in out.rglob("[!.]*"))
        if has_files and not self.record.path.exists():
            raise InputError(f"{out} holds other work. Give another `out`.")
        if self.record.now.model != new.model:
            raise InputError(f"{out} is for another `ckpt`. Give that one, or another `out`.")
        if self.record.now.target != new.target:
            first = self.record.now.target
            how = f"with {first} as `target`" if first else "without `target`"
            raise InputError(f"{out} was begun {how}. Resume it so, or give another `out`.")
        self._check_target()

        self.tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.lock = threading.RLock()
        self.phase = "opening"
        self.site: Site
        self.stage: Teaching | Checking | None = None
        self.history: list[Change] = []
        """What would undo each step since this phase was opened."""
        self.proposal: Proposal | None = None
        self.wanted_accuracy: float | None = None
        self.notices: list[str] = []
        self.error = ""
        """Why the last slow task failed."""
        self.is_issuing = False
        self.is_refreshing = False
        self.version = 0
        """Numbers the states that are sent, so that the page can ignore one that comes late."""
        self.has_opened = False
        self.tasks.put(self._open)

    def work(self) -> None:
        """Do the next slow task, waiting for one if need be."""
        task = self.tasks.get()
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                task()
        except FAILURES as error:
            if not self.has_opened:
                raise
            self.error = str(error)
            if self.phase in ("opening", "fixing"):
                self._enter("stuck")
        self.has_opened = True
        notices = [str(warning.message) for warning in caught if warning.category is InputWarning]
        for notice in dict.fromkeys(notices):
            if notice not in self.notices:
                self.notices.append(notice)
                warn(notice)

    # What the page asks

    def state(self) -> View:
        with self.lock:
            self.version += 1
            state: View = {"phase": self.phase, "version": self.version, "error": self.error}
            state |= {"notices": self.notices.copy(), "run": str(self.out)}
            # A slice, because another thread may end the task at any moment.
            for task in console.under_way[-1:]:
                state["task"] = task.description, task.completed, task.total
            if self.phase == "plan" and self.proposal:
                state["proposal"] = show.proposal(self.proposal)
            return state | (self._labelling(self.stage) if self.stage else {})

    def classes(self) -> View:
        with self.lock:
            if self.stage is None:
                raise InputError("The job has moved on to another step.")
            return show.classes(self.stage.file, self.record.now.new_classes)

    def image(self, id: str, largest_side: int) -> bytes:
        if not hasattr(self, "site"):
            raise InputError("The job is not open yet.")
        return self.site.jpeg(id, largest_side)

    def download(self, name: str) -> Path:
        if name not in self.state().get("downloads", ()):
            raise InputError("That file has not been written from these labels.")
        return self.out / name

    def grid(self) -> View:
        """Images that the model takes for one class, unless it is still learning."""
        with self.lock:
            teaching = self._in(Teaching)
            if not teaching.has_learnt_all():
                self._schedule()
                return {"is_ready": False}
            label, rows = teaching.grid() or ("", [])
            self._note_guesses(rows)
            images = [show.image(self.site, row) for row in rows]
            return {"is_ready": True, "label": label, "images": images}

    def review(self) -> View:
        """Every answer. Only while teaching does it say which ones the model disputes."""
        with self.lock:
            stage = self._labeller()
            if isinstance(stage, Checking):
                return {"is_ready": True, "images": show.review(stage, {})}
            stage.has_learnt_all()
            self._schedule()
            if not (stage.gain and stage.gain.answers == stage.file.answers):
                return {"is_ready": False}
            self._note_guesses(stage.gain.disputed)
            return {"is_ready": True, "images": show.review(stage, stage.gain.disputed)}

    # Answers

    def answer(self, phase: str, labels: dict[str, str], picked_out: tuple[str, ...] = ()) -> View:
        """Save answers, by image. Those `picked_out` of a grid without one are asked next.

        Sending them twice does no harm. Another answer for the same image is refused.
        """
        with self.lock:
            stage = self._labeller(phase)
            given = {self.site.ids[row]: word for row, word in stage.answers.items()}
            if any(given.get(id, word) != word for id, word in labels.items()):
                raise InputError("That image was dealt with in another tab. Here is the next.")
            count = 1 if isinstance(stage, Checking) else len(self.site.rows)
            askable = {self.site.ids[row]: row for row in stage.waiting(count)}
            new = {id: word for id, word in labels.items() if id not in given}
            if not new.keys() <= askable.keys():
                raise InputError("That image is not the one to label now. Here is the next.")
            self._change(stage, {askable[id]: word for id, word in new.items()})
            if isinstance(stage, Teaching):
                stage.ask_back([askable[id] for id in picked_out if id in askable])
            return self.state()

    def correct(self, phase: str, id: str, label: str) -> View:
        with self.lock:
            stage = self._labeller(phase)
            given = stage.answers
            rows = [row for row in given if self.site.ids[row] == id]
            if not rows:
                raise InputError("That answer was undone in another tab.")
            self._change(stage, {row: label for row in rows if given[row] != label})
            return self.state()

    def undo(self, phase: str, id: str) -> View:
        """Take back the last step, if it was for this image. So sending this twice is harmless."""
        with self.lock:
            stage = self._labeller(phase)
            undoing = self._undoing(stage)
            if undoing and self.site.ids[next(iter(undoing))] == id:
                stage.save(_changed(stage.answers, undoing))
                del self.history[-1:]
                if isinstance(stage, Teaching) and len(undoing) == 1:
                    stage.ask_back([row for row, word in undoing.items() if word is None])
            return self.state()

    def add_class(self, name: str) -> View:
        with self.lock:
            file = self._in(Teaching).file
            name = " ".join(name.split())
            check_new_class(name, file.classes)
            self.record.update(new_classes=(*self.record.now.new_classes, name))
            file.classes = [*file.classes, name]
            return self.state()

    def remove_class(self, name: str) -> View:
        with self.lock:
            file = self._in(Teaching).file
            added = self.record.now.new_classes
            if name not in added or name in (*file.answers.values(), *dict(file.left_out).values()):
                raise InputError("Only a class that you added, and that has no label, can go.")
            self.record.update(new_classes=tuple(each for each in added if each != name))
            file.classes = [each for each in file.classes if each != name]
            self.history = []  # It may hold answers of that class.
            return self.state()

    # From one phase to the next

    def fix(self) -> View:
        """End the teaching."""
        with self.lock:
            if self.phase == "teach":
                self._in(Teaching)
                self.record.update(fixed=True)
                self._wait_for(self._open_check, "fixing")
            return self.state()

    def plan(self, accuracy: Accuracy) -> View:
        """Work out what checking this accuracy would take. Nothing is stored."""
        with self.lock:
            if self.phase == "plan":
                self.wanted_accuracy = accuracy
                self.tasks.put(partial(self._propose, accuracy))
            return self.state()

    def begin(self, accuracy: Accuracy | None) -> View:
        """Draw the sample. Without an accuracy, it measures the whole site."""
        with self.lock:
            if self.phase == "plan":
                self._wait_for(partial(self._begin, accuracy))
            return self.state()

    def finish(self, accuracy: Accuracy | None = None) -> View:
        """Let the result count every answer. A sample without a plan takes any `accuracy`."""
        with self.lock:
            checking = self._in(Checking)
            checking.seal()
            if accuracy and not checking.sample.plan:
                self.record.update(accuracy=accuracy)
            return self.state()

    def issue(self) -> View:
        """Write the statement and, if there is a promise, the ONNX file."""
        with self.lock:
            checking = self._in(Checking)
            if not checking.file.answers:
                raise InputError("Label some of the random sample first.")
            checking.seal()
            self.is_issuing = True
            self.error = ""
            self.tasks.put(self._issue)
            return self.state()

    def check_again(self) -> View:
        """End this check, to plan another of the same model."""
        with self.lock:
            checking = self._in(Checking)
            if self.record.now.sealed and not checking.file.answers:
                raise InputError("This check has shown a result. Answer an image, to record it.")
            self._wait_for(partial(self._check_again, checking))
            return self.state()

    def teach_more(self) -> View:
        with self.lock:
            if self.phase == "check":
                self._end_check(self._in(Checking))
            if self.phase in ("plan", "check"):
                self.record.update(fixed=False)
                self._wait_for(self._open_teaching)
            return self.state()

    def try_again(self) -> View:
        with self.lock:
            if self.phase == "stuck":
                self._wait_for(self._open)
            return self.state()

    def _wait_for(self, task: Callable[[], None], phase: str = "opening") -> None:
        self.error = ""
        self._enter(phase)
        self.tasks.put(task)

    def _enter(self, phase: str, stage: Teaching | Checking | None = None) -> None:
        with self.lock:
            self.phase = phase
            self.stage = stage
            self.history = []
            self.proposal = None

    def _end_check(self, checking: Checking) -> None:
        """Its labels will teach, and no later check draws its images."""
        record = self.record.now
        spent = dict.fromkeys([*record.spent, *checking.spent()])
        self.record.update(spent=tuple(spent))
        move_labels(checking.file, checking.answers, self.training_file)
        files.take_back(self.out)
        if record.sealed:
            self.record.update(checked_models=(*record.checked_models, checking.sample.model))
        self.record.update(sample=None, accuracy=None, sealed={}, corrections={})

    # Slow work

    def _check_target(self) -> None:
        with warnings.catch_warnings(action="ignore"):  # They come again, for the page.
            self.start.open_catalog(self.where.get("data"))
            subject = from_checkpoint(self.start.path, on_demand=True, **self.where)
            unlabelled(subject, subject.pick_target(None))

    def _open(self) -> None:
        if self.record.now.fixed:
            self._open_check()
        else:
            self._open_teaching()

    def _open_site(self, run: Path) -> None:
        self.site = Site(from_checkpoint(run, **self.where))
        self.notices = []
        if self.record.is_format_1:
            for path in self.training_file, self.check_file:
                from_format_1(path, self.site.classes)
        self.record.update()

    def _open_labels(self, path: Path, added: tuple[str, ...] = ()) -> LabelFile:
        file = LabelFile(path, self.site, [*self.site.classes, *added])
        file.open()
        return file

    def _open_training_labels(self) -> LabelFile:
        self._open_site(self.start.path)
        return self._open_labels(self.training_file, self.record.now.new_classes)

    def _open_teaching(self) -> None:
        teaching = Teaching(self._open_training_labels())
        files.retire_run(self.out, self.site.name)
        lesson, order = teaching.learn()
        teaching.follow(lesson, order)
        self._enter("teach", teaching)
        teaching.assess(lesson.answers)

    def _open_check(self) -> None:
        try:
            if not (self.record.now.sample or (self.out / "result.json").exists()):
                file = self._open_training_labels()
                files.retire_run(self.out, self.site.name)  # An interrupted fit.
                files.write_run(self.start, file, self.out, self.where)
            self._open_site(self.out)
        except FAILURES as error:
            if self.record.now.sample or self.check_file.exists():
                raise
            # Or the same failure would meet every restart.
            self.record.update(fixed=False)
            self.error = f"The check could not begin. {error}"
            self._open_teaching()
            return
        if self.record.now.sample:
            self._resume(self._stored_sample())
        elif self.check_file.exists():
            self._resume_format_1()
        else:
            self._enter("plan")

    def _stored_sample(self) -> DrawnSample:
        for sample in stored_samples(self.site.subject):
            if sample.id == self.record.now.sample:
                return sample
        raise InputError(f"{self.out / 'samples'} lacks this check's sample. Restore that folder.")

    def _resume_format_1(self) -> None:
        """Version 0.2 stored no sample, and its page showed figures that counted every answer."""
        sample = draw(self.site.subject, self.site.name)
        checking = Checking(self._open_labels(self.check_file), sample, self.record)
        checking.seal()
        promise = files.certificate_of(self.site).promise
        self.record.update(sample=sample.id, accuracy=promise and promise.accuracy)
        self._resume(sample)

    def _resume(self, sample: DrawnSample) -> None:
        checking = Checking(self._open_labels(self.check_file), sample, self.record)
        checking.follow_edits()
        checking.refresh()
        self._enter("check", checking)

    def _propose(self, accuracy: float) -> None:
        if self.phase == "plan" and accuracy == self.wanted_accuracy:
            self.proposal = propose(self.site, self.record, accuracy)

    def _begin(self, accuracy: float | None) -> None:
        proposal = propose(self.site, self.record, accuracy)
        if proposal.sample is None:
            self._enter("plan")
            self.error = show.proposal(proposal)["refusal"]
            return
        store(self.site.subject, proposal.sample)
        self.record.update(sample=proposal.sample.id, accuracy=accuracy, sealed={})
        self._resume(proposal.sample)

    def _check_again(self, checking: Checking) -> None:
        if checking.file.answers:  # So that the next sample counts as a further attempt.
            files.record_check(self.site, self.check_file, self.record.now.accuracy)
        self._end_check(checking)
        self._enter("plan")

    def _issue(self) -> None:
        try:
            files.issue(self.site, self.check_file, self.record)
        except Exception as error:  # The exporter's libraries raise all kinds.
            self.error = f"Neither file was written. {str(error) or type(error).__name__}"
        finally:
            self.is_issuing = False

    def _refresh(self) -> None:
        try:
            stage = self.stage
            if isinstance(stage, Checking):
                stage.refresh()
            elif stage:
                lesson, order = stage.learn()
                with self.lock:
                    stage.follow(lesson, order)
                stage.assess(lesson.answers)
        finally:
            self.is_refreshing = False

    # Keeping the answers, the files and the figures in step

    def _labelling(self, stage: Teaching | Checking) -> View:
        view: View = {}
        try:
            self._adopt_edits(stage)
            if isinstance(stage, Checking):
                stage.seal_when_due()
        except FAILURES as error:
            view["error"] = str(error)
        self._schedule()
        view |= {
            "next": [show.image(self.site, row) for row in stage.waiting(IMAGES_AHEAD)],
            "count": len(stage.file.answers),
            "answers_key": digest(to_json([*stage.answers.items()])),
            "classes_key": digest(to_json(self.classes())),
            "notices": [*show.left_out(stage.file), *self.notices, *self.site.subject.caveats],
        }
        if undoing := self._undoing(stage):
            view["last"] = show.last_step(stage, [*undoing])
        if isinstance(stage, Teaching):
            return view | show.teaching(stage)
        view |= show.checking(stage) | {"is_issuing": self.is_issuing}
        return view | ({"downloads": ()} if self.is_issuing or "error" in view else {})

    def _schedule(self) -> None:
        if self.stage and not self.is_refreshing and self.stage.is_due():
            self.is_refreshing = True
            self.tasks.put(self._refresh)

    def _change(self, stage: Teaching | Checking, change: Change) -> None:
        if not set(change.values()) <= set(stage.file.words.values()) - {""}:
            raise InputError("That is not one of the classes.")
        if change:
            before = stage.answers
            stage.save(_changed(before, change))
            self._remember(before, stage.answers)

    def _remember(self, before: Answers, after: Answers) -> None:
        changed = [row for row in before | after if before.get(row) != after.get(row)]
        if changed:
            self.history.append({row: before.get(row) for row in changed})

    def _note_guesses(self, rows: Collection[int]) -> None:
        if rows and not self.record.now.has_shown_guesses:
            self.record.update(has_shown_guesses=True)

    def _undoing(self, stage: Teaching | Checking) -> Change:
        """Beyond the history, answers are undone one by one."""
        return self.history[-1] if self.history else dict.fromkeys([*stage.file.answers][-1:])

    def _adopt_edits(self, stage: Teaching | Checking) -> None:
        """An edit can be undone, since an editor may have saved a copy from before some answers."""
        if self.is_issuing or not (edited := stage.file.edited()):
            return
        before = stage.answers
        stage.adopt(*edited)
        self._remember(before, stage.answers)

    def _labeller(self, phase: str | None = None) -> Teaching | Checking:
        """The stage, with any edits of its file, if it can take a request now."""
        if self.stage is None or phase not in (None, self.phase):
            raise InputError("The job has moved on to another step.")
        if self.is_issuing:
            raise InputError("The files are being written. Try again in a moment.")
        self._adopt_edits(self.stage)
        return self.stage

    def _in(self, kind: type[Stage]) -> Stage:
        stage = self._labeller()
        if not isinstance(stage, kind):
            raise InputError("The job has moved on to another step.")
        return stage


def _changed(answers: Answers, change: Change) -> Answers:
    return {row: word for row, word in (answers | change).items() if word is not None}
