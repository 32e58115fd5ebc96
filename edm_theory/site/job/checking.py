"""A check: its plan, its progress, and which corrections it allows.

Any figure tells the labeller something of the model's answers. So an answer is *sealed* before a
figure counts it. If it is then changed to agree with the model, the check and its file keep the
sealed answer, and the correction is kept for teaching.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from edm_theory.maths.sequential import SequentialTest
from edm_theory.site.certificate import Certificate, certificate
from edm_theory.site.certificate.estimate import contradicts
from edm_theory.site.certificate.record import labels_of
from edm_theory.site.job import files
from edm_theory.site.job.answers import Answers, LabelFile
from edm_theory.site.job.record import RecordFile
from edm_theory.site.job.site import Site
from edm_theory.site.sample import Sample, is_reserved, predictions
from edm_theory.site.sample.drawing import attempt_of, proposed
from edm_theory.site.sample.estimate import prelabelled_answers, score_labels
from edm_theory.site.sample.stored import LOST, DrawnSample, identity_texts
from edm_train.base.errors import InputError
from edm_train.base.files import write_text
from edm_train.data.labels import BLANK, labels_csv
from edm_train.run.referral import Check, SiteCertificate

UNSEALED = 5
"""The figures lag so many answers behind, so that a slip can be corrected. Set by hand."""
LABELS_PER_UPDATE = 5
"""Figures that moved with every label would teach the labeller to answer as the model does."""


@dataclass(frozen=True)
class Proposal:
    """A sample that is not stored yet, or why there can be none."""

    accuracy: float | None
    sample: DrawnSample | None = None
    attempt: int = 1
    earlier_models: int = 0
    """How many others this job has checked."""
    refusal: str = ""


def propose(site: Site, record: RecordFile, accuracy: float | None) -> Proposal:
    spent = list(record.now.spent)
    if record.now.has_shown_guesses:  # Even if the model then learnt nothing.
        spent += identity_texts(site.subject, site.rows[~is_reserved(site.subject, site.rows)])
    try:
        sample = proposed(site.subject, site.name, accuracy=accuracy, spent=spent)
    except InputError as error:
        return Proposal(accuracy, refusal=str(error))
    if not sample.order:
        return Proposal(accuracy, refusal="No image is left to check on. Add images to the site.")
    attempt = attempt_of(files.certificate_of(site), accuracy, sample.id) if accuracy else 1
    earlier_models = set(record.now.checked_models) - {sample.model}
    return Proposal(accuracy, sample, attempt, len(earlier_models))


@dataclass(frozen=True)
class Standing:
    """What the sealed answers show, beside what the run's folder holds."""

    basis: Hashable
    """All that it was computed from. It is shown only while that stays the same."""
    answers: int = 0
    found: Certificate | None = None
    stored: SiteCertificate | None = None
    downloads: tuple[str, ...] = ()
    problem: str = ""


def _has_failed(found: Certificate | None) -> bool:
    return found is not None and found.referral_outcome in ("needs_teaching", "needs_more_images")


class Checking:
    def __init__(self, file: LabelFile, sample: DrawnSample, record: RecordFile) -> None:
        self.file = file
        self.site = file.site
        self.sample = sample
        self.record = record
        identities = identity_texts(self.site.subject, self.site.rows)
        self.keys = dict(zip(self.site.rows.tolist(), identities, strict=True))
        answered = np.array([*file.answers], int)
        self.rows = sample.rows_in(self.site.subject, self.site.name, answered)
        """For each of the sample's images."""
        is_blank = prelabelled_answers(self.site.subject, self.site.rows) == BLANK
        to_label = self.rows[sample.to_label]
        self.order: list[int] = to_label[np.isin(to_label, self.site.rows[is_blank])].tolist()
        drawn = self.rows[sample.order]
        drawn = drawn[drawn != LOST]
        self.reserved = {self.keys[row] for row in drawn[is_reserved(self.site.subject, drawn)]}
        self.standing: Standing | None = None
        self.fewest = self._fewest_labels()
        """With which a faultless sample passes, if that is known."""

    @property
    def answers(self) -> Answers:
        """As the labeller last gave them. The file holds those that count."""
        return self._with_corrections(self.file.answers)

    def corrected_late(self) -> list[int]:
        return [row for row, word in self.answers.items() if word != self.file.answers[row]]

    def waiting(self, count: int) -> list[int]:
        return list(islice((row for row in self.order if row not in self.file.answers), count))

    def identities(self, answers: Answers) -> dict[str, str]:
        """The same answers by each image's identity, as a certificate keeps them."""
        return {self.keys[row]: word for row, word in answers.items()}

    def sealed(self) -> Answers:
        sealed = self.record.now.sealed
        return {row: word for row, word in self.file.answers.items() if self.keys[row] in sealed}

    def seal(self, spared: int = 0) -> None:
        """All but the latest `spared` answers."""
        answers = list(self.identities(self.file.answers).items())
        self._seal(dict(answers[: len(answers) - spared]))

    def seal_when_due(self) -> None:
        """When that is depends on no unsealed answer, or the moment itself would tell."""
        standing = self.current()
        # The latest answers may overturn a failure, so nobody is told to give up without them.
        seems_failed = self.sample.plan and standing and _has_failed(standing.found)
        if standing and standing.stored:
            self._seal_certified(standing.stored)
        count = len(self.file.answers)
        goal = self.goal()
        if seems_failed or not self.waiting(1) or (goal is not None and count >= goal):
            self.seal()
        elif count - len(self.sealed()) >= UNSEALED + LABELS_PER_UPDATE:
            self.seal(UNSEALED)

    def goal(self) -> int | None:
        """How many answers it takes to pass, if none but the sealed ones are mistakes."""
        if not self.sealed():
            return self.fewest
        standing = self.current()
        if standing and standing.found and standing.found.more_labels:
            return standing.answers + standing.found.more_labels
        return None

    def save(self, answers: Answers) -> None:
        self.file.save(self._prepare_for(answers))

    def adopt(self, answers: Answers, content: bytes | None) -> None:
        """Follow an edit of the file. It is written again only to put back a sealed answer."""
        counted = self._prepare_for(self._with_corrections(answers))
        if counted == answers:
            self.file.adopt(answers, content)
        else:
            self.file.save(counted)

    def follow_edits(self) -> None:
        """Those that were made while no job ran."""
        stored = files.certificate_of(self.site)
        answered = self.identities(self.file.answers)
        certified = self._certified_labels(stored)
        self._seal({key: word for key, word in certified.items() if key in answered})
        counted = self._counted(self.answers)
        if counted != self.file.answers:
            self.file.save(counted)
        if stored.promise and stored.promised_by is not None:
            self._take_back_if_edited(stored.checks[stored.promised_by])
        if stored.checks and stored.checks[-1].sample == self.sample.id:
            self._take_back_if_edited(stored.checks[-1])

    def spent(self) -> list[str]:
        """The images up to the last one that has an answer, or had one that was counted.

        Those that a plan passed over go too, or the rest would hold too many doubtful images.
        """
        was_sealed = [row for row, key in self.keys.items() if key in self.record.now.sealed]
        is_answered = np.isin(self.rows[self.sample.order], [*self.file.answers, *was_sealed])
        reached = self.sample.order[: np.flatnonzero(is_answered).max(initial=-1) + 1]
        drawn = [self.sample.identities[place] for place in reached]
        return [*drawn, *self.identities(self.file.answers), *self.record.now.sealed]

    def images_left(self) -> int:
        """For the check of a model that is taught further."""
        return len(self.reserved.difference(self.spent()))

    def current(self) -> Standing | None:
        standing = self.standing
        return standing if standing and standing.basis == self._basis() else None

    def is_due(self) -> bool:
        return self.current() is None

    def refresh(self) -> None:
        """Slow. It makes no promise, but records a result that goes against the model."""
        basis = self._basis()
        sealed, accuracy, _ = basis
        try:
            stored = files.certificate_of(self.site)
            files.drop_outdated_model(self.site, stored, self.record.now.onnx)
            standing = Standing(basis, len(sealed), stored=stored)
            if sealed:
                sample = self._scored(dict(sealed))
                found = certificate(self.site.subject, stored, sample, accuracy)
                if self._must_be_recorded(stored, sample, found):
                    self._record(dict(sealed), accuracy)
                    return  # The certificate has changed, so another refresh is due.
                labels = labels_of(self.site.subject, sample)
                downloads = files.downloads(self.site, stored, sample.id, labels, accuracy)
                standing = replace(standing, found=found, downloads=downloads)
        except (InputError, OSError) as error:
            standing = Standing(basis, problem=str(error))
        self.standing = standing

    def _with_corrections(self, answers: Answers) -> Answers:
        record = self.record.now
        return answers | {
            row: record.corrections[key]
            for row, word in answers.items()
            if (key := self.keys[row]) in record.corrections and word == record.sealed[key]
        }

    def _counted(self, answers: Answers) -> Answers:
        """With the sealed answer where the model's own has replaced it. This records those."""
        sealed = self.record.now.sealed
        late = {
            row: word
            for row, word in answers.items()
            if word != sealed.get(self.keys[row], word) and word in self._models_answers(row)
        }
        if self.identities(late) != self.record.now.corrections:
            self.record.update(corrections=self.identities(late))
        return answers | {row: sealed[self.keys[row]] for row in late}

    def _prepare_for(self, answers: Answers) -> Answers:
        """The answers that will count, once what they outdate has been taken back."""
        only_adds = self.answers.items() <= answers.items()
        if not only_adds:  # Reading the certificate hashes the weights, which takes a moment.
            self._seal_certified(files.certificate_of(self.site))
        counted = self._counted(answers)
        before = self.identities(self.file.answers)
        after = self.identities(counted)
        if before != after:
            self._take_back([key for key, word in before.items() if after.get(key) != word])
        return counted

    def _certified_labels(self, stored: SiteCertificate) -> dict[str, str]:
        """`certify` has shown figures for these, perhaps beside the page."""
        checks = [check for check in stored.checks if check.sample == self.sample.id]
        return {key: word for check in reversed(checks) for key, word in check.labels.items()}

    def _seal_certified(self, stored: SiteCertificate) -> None:
        answers = self.identities(self.file.answers)
        self._seal(dict(self._certified_labels(stored).items() & answers.items()))

    def _seal(self, answers: dict[str, str]) -> None:
        sealed = answers | self.record.now.sealed
        if sealed != self.record.now.sealed:
            self.record.update(sealed=sealed)

    def _take_back_if_edited(self, check: Check) -> None:
        """An image that is gone is no edit, and neither is a label that `certify` got elsewhere."""
        sealed = self.record.now.sealed
        answers = self.identities(self.file.answers)
        counted = check.labels.keys() & sealed.keys() & set(self.keys.values())
        edited = [
            key for key in counted if answers.get(key) not in (check.labels[key], sealed[key])
        ]
        if edited:
            self._take_back(edited)

    def _take_back(self, changed: list[str]) -> None:
        """The files, and the promise if it rests on the label of one of the `changed` images."""
        out = self.site.subject.origin.folder
        files.take_back(out)
        shown = [key for key in changed if key in self.record.now.sealed]
        if shown and files.rests_on(files.certificate_of(self.site), shown):
            files.withdraw(out, self.site.name, "labels_changed")

    def _must_be_recorded(
        self, stored: SiteCertificate, sample: Sample, found: Certificate
    ) -> bool:
        """Whether it ends a promise or an attempt. That must not wait for a statement."""
        recorded = [check.labels for check in stored.checks if check.sample == sample.id]
        if stored.promise and contradicts(self.site.subject, sample, stored.promise):
            return labels_of(self.site.subject, sample) not in recorded
        counts_all = len(self.sealed()) == len(self.file.answers)
        return _has_failed(found) and counts_all and sample.plan is not None and not recorded

    def _record(self, answers: Answers, accuracy: float | None) -> None:
        files.take_back(self.site.subject.origin.folder)
        with self._as_file(answers) as path:
            files.record_check(self.site, path, accuracy)

    def _basis(self) -> tuple[tuple[tuple[int, str], ...], float | None, Hashable]:
        return tuple(self.sealed().items()), self.record.now.accuracy, files.stamps(self.site)

    @contextmanager
    def _as_file(self, answers: Answers) -> Iterator[Path]:
        with TemporaryDirectory() as folder:
            path = Path(folder, self.file.path.name)
            write_text(path, labels_csv(self.file.lines(answers)))
            yield path

    def _scored(self, answers: Answers) -> Sample:
        with self._as_file(answers) as path:
            numbers = score_labels(self.site.subject, self.site.name, path)
        if numbers is None or not numbers.certified:
            raise InputError(
                f"The images in {self.file.path} are no longer this check's random sample. "
                "Restore that file, or teach more."
            )
        unnamed = [replace(caution, images=()) for caution in numbers.coded_cautions]
        return Sample(**vars(replace(numbers, coded_cautions=unnamed)))

    def _fewest_labels(self) -> int | None:
        plan = self.sample.plan
        if plan is None:
            return None
        attempt = attempt_of(files.certificate_of(self.site), plan.accuracy, self.sample.id)
        right = SequentialTest(plan.accuracy, plan.horizon, attempt).labels_to_pass(0)
        return right and plan.labels_for(right)

    def _models_answers(self, row: int) -> set[str]:
        """In any precision."""
        subject = self.site.subject
        by_precision = subject.logits_by_precision(np.array([row])).values()
        return {self.file.words[predictions(subject, logits)[0]] for logits in by_precision}
