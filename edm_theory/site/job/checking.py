"""A check: its plan, its progress, and which corrections it allows.

Any figure tells the labeller something of the model's answers. So an answer is *sealed* before a
figure counts it, and from then on it cannot be changed to agree with the model.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from edm_theory.maths.sequential import SequentialTest
from edm_theory.site.certificate import Certificate, certificate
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
from edm_train.run.referral import SiteCertificate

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
    refusal: str = ""


def propose(site: Site, record: RecordFile, accuracy: float | None) -> Proposal:
    try:
        sample = proposed(site.subject, site.name, accuracy=accuracy, spent=record.now.spent)
    except InputError as error:
        return Proposal(accuracy, refusal=str(error))
    if not sample.order:
        return Proposal(accuracy, refusal="No image is left to check on. Add images to the site.")
    attempt = attempt_of(files.certificate_of(site), accuracy, sample.id) if accuracy else 1
    return Proposal(accuracy, sample, attempt)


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
        sealed = dict(answers[: len(answers) - spared]) | self.record.now.sealed
        if sealed != self.record.now.sealed:
            self.record.update(sealed=sealed)

    def seal_when_due(self) -> None:
        """When that is depends on no unsealed answer, or the moment itself would tell."""
        count = len(self.file.answers)
        goal = self.goal()
        if not self.waiting(1) or (goal is not None and count >= goal):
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

    def prepare_for(self, answers: Answers) -> None:
        """Before these replace the answers: refuse them, or take back what they outdate."""
        self._require_fair(answers)
        before = self.identities(self.file.answers)
        after = self.identities(answers)
        if before != after:
            self._take_back([key for key, word in before.items() if after.get(key) != word])

    def follow_edits(self) -> None:
        """The same, for edits that were made while no job ran."""
        self._require_fair(self.file.answers)
        stored = files.certificate_of(self.site)
        if stored.promised_by is None:
            return
        relied_on = stored.checks[stored.promised_by].labels
        changed = [
            key
            for key, word in self.identities(self.file.answers).items()
            if word not in (relied_on.get(key, word), self.record.now.sealed.get(key))
        ]
        if changed:
            self._take_back(changed)

    def spent(self) -> list[str]:
        """The images up to the last one that has an answer.

        Those that a plan passed over go too, or the rest would hold too many doubtful images.
        """
        is_answered = np.isin(self.rows[self.sample.order], [*self.file.answers])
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
        """Slow. It changes no promise."""
        basis = self._basis()
        sealed, accuracy, _ = basis
        try:
            stored = files.certificate_of(self.site)
            files.drop_outdated_model(self.site, stored, self.record.now.onnx)
            standing = Standing(basis, len(sealed), stored=stored)
            if sealed:
                sample = self._scored(dict(sealed))
                found = certificate(self.site.subject, stored, sample, accuracy)
                labels = labels_of(self.site.subject, sample)
                downloads = files.downloads(self.site, stored, sample.id, labels, accuracy)
                standing = replace(standing, found=found, downloads=downloads)
        except (InputError, OSError) as error:
            standing = Standing(basis, problem=str(error))
        self.standing = standing

    def _require_fair(self, answers: Answers) -> None:
        sealed = self.record.now.sealed
        for row, word in answers.items():
            first = sealed.get(self.keys[row], word)
            if word != first and word in self._models_answers(row):
                raise InputError(
                    f"{Path(self.site.path_of(row)).name} was answered “{first}”, and a result "
                    "that counts it has been shown, so it can no longer be changed in the model's "
                    f"favour. Answer “{first}” or “cannot tell”. You can correct it when you "
                    "teach more."
                )

    def _take_back(self, changed: list[str]) -> None:
        """The files, and the promise if it rests on the label of one of the `changed` images."""
        out = self.site.subject.origin.folder
        files.take_back(out)
        shown = [key for key in changed if key in self.record.now.sealed]
        if shown and files.rests_on(files.certificate_of(self.site), shown):
            files.withdraw(out, self.site.name, "labels_changed")

    def _basis(self) -> tuple[tuple[tuple[int, str], ...], float | None, Hashable]:
        return tuple(self.sealed().items()), self.record.now.accuracy, files.stamps(self.site)

    def _scored(self, answers: Answers) -> Sample:
        with TemporaryDirectory() as folder:
            path = Path(folder, self.file.path.name)
            write_text(path, labels_csv(self.file.lines(answers)))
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
