"""A sample as it was drawn, and where that is kept.

`label` stores it before anyone sees an image. It is never changed: its name is a hash of what it
holds. So a plan cannot be fitted to the labels, and images that come later are simply not in it.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import TypeAdapter, ValidationError

from edm_theory.site.sample.order import identities_of, taught_identities
from edm_train.base.cache import digest
from edm_train.base.errors import InputError
from edm_train.base.files import cache_folder, read_json, to_json, write_text
from edm_train.data.labels import distinct_names
from edm_train.features.subject import Subject
from edm_train.run.referral import Certificates, read_certificates, weights_hash

FORMAT_VERSION = 1
LOST = -1
"""In place of a row, for an image of a sample that the site no longer has."""

ThresholdBasis = Literal["teaching_labels", "confidence", "standing_promise"]


@dataclass(frozen=True)
class Plan:
    """A promise that was stated before any label was seen."""

    accuracy: float
    threshold: float
    accepted_share: float
    """Of the site's images."""
    basis: ThresholdBasis
    """What the threshold was chosen by."""
    pool: list[int]
    """The images to label: those of the order that the threshold accepts, up to the test's end."""
    horizon: int
    """How many of those count if they are right."""
    uncounted: list[int] = field(default_factory=list)
    """The places in `pool` of the others: repeats, and images that some precision refers."""
    is_doubtful: bool = False
    """Whether the check may well fail."""
    safer_accuracy: float | None = None
    """If so, a lower one that would probably pass."""

    def labels_for(self, right: int, done: int = 0) -> int | None:
        """The labels after the first `done` that hold so many which count. None if too few do."""
        counting = np.setdiff1d(np.arange(done, len(self.pool)), self.uncounted)
        return int(counting[right - 1]) + 1 - done if right <= len(counting) else None


@dataclass(frozen=True)
class DrawnSample:
    model: str
    target: str
    site: str
    """The certificate that it is for. That is the target's own, unless this is a recheck."""
    identities: list[str]
    names: list[str]
    """Of every image that the target had. `order` and the plan's `pool` are places in these."""
    order: list[int]
    """The images that may be checked, in random order."""
    plan: Plan | None = None

    @property
    def id(self) -> str:
        """The same wherever the images are moved."""
        plan = self.plan and (self.plan.accuracy, self.plan.threshold)
        in_order = [self.identities[place] for place in self.to_label]
        return digest(to_json([self.model, self.site, in_order, plan]))[:16]

    @property
    def to_label(self) -> list[int]:
        return self.plan.pool if self.plan else self.order

    def rows_in(self, subject: Subject, target: str, preferred: np.ndarray) -> np.ndarray:
        """Each image's row now, or LOST. It is known by its contents, or else by its name.

        Of equal files, a row among `preferred` is taken.
        """
        rows = subject.rows(target)
        rows = np.concatenate([rows[::-1], preferred])  # In a dictionary, the last one wins.
        identities = identity_texts(subject, rows)
        by_identity = dict(zip(identities, rows.tolist(), strict=True))
        by_name = {}
        if target == self.target:
            known = set(self.identities)
            names = names_of(subject)
            pairs = zip(identities, rows.tolist(), strict=True)
            by_name = {names[row]: row for identity, row in pairs if identity not in known}
        pairs_then = zip(self.identities, self.names, strict=True)
        return np.array([by_identity.get(key, by_name.get(name, LOST)) for key, name in pairs_then])


def names_of(subject: Subject) -> np.ndarray:
    """What a file of labels calls each row."""
    if subject.path is not None:  # A features file may give several rows one path.
        return subject.path if subject.origin.pictures else distinct_names(subject.path)
    return np.array([f"row {row}" for row in range(len(subject.domain))])


def identity_texts(subject: Subject, rows: np.ndarray) -> list[str]:
    return [f"{identity:016x}" for identity in identities_of(subject, rows).tolist()]


def model_key(subject: Subject) -> str:
    """The hash of a run's weights. A table of features is known by its head, or its logits."""
    if subject.origin.model is not None:
        return weights_hash(subject.origin.model.path)
    answers = subject.head.weight if subject.head else subject.require("logits")
    return digest(np.asarray(answers, np.float32), taught_identities(subject))


def home(subject: Subject) -> Path:
    """Where new records go: the run's folder, or the cache if there is none to write in."""
    model = subject.origin.model
    if model is not None and os.access(model.folder, os.W_OK):
        return model.folder
    return _cached_home(subject)


def _cached_home(subject: Subject) -> Path:
    return cache_folder() / "sites" / model_key(subject)[:32]


def _homes(subject: Subject) -> list[Path]:
    model = subject.origin.model
    return [*([model.folder] if model else []), _cached_home(subject)]


def stored_certificates(subject: Subject) -> Certificates:
    """The run's, and then any that were made since in the cache because the run is read-only."""
    key = model_key(subject)
    model = subject.origin.model
    folders = dict.fromkeys([*([model.folder] if model else []), home(subject)])
    certificates: Certificates = {}
    for folder in folders:
        certificates |= read_certificates(folder, key)
    return certificates


def store(subject: Subject, sample: DrawnSample) -> None:
    path = home(subject) / "samples" / f"{sample.id}.json"
    text = to_json({"format_version": FORMAT_VERSION} | vars(sample))
    if not path.exists():
        write_text(path, text)
    if sample.order and not sample.plan:
        first = sample.identities[sample.order[0]]
        with suppress(InputError):  # Only other models need this copy.
            write_text(cache_folder() / "samples" / f"{first}-{sample.id}.json", text)


def shared_samples(subject: Subject, target: str) -> list[DrawnSample]:
    """Those of the whole site that were drawn for any model, and begin with one of its images."""
    here = set(identity_texts(subject, subject.rows(target)))
    paths = sorted((cache_folder() / "samples").glob("*.json"))
    return [_read(path) for path in paths if path.name.partition("-")[0] in here]


def stored_samples(subject: Subject) -> list[DrawnSample]:
    """Those that were drawn for this model, oldest first."""
    paths = [path for folder in _homes(subject) for path in folder.glob("samples/*.json")]
    paths.sort(key=lambda path: path.stat().st_mtime_ns)
    key = model_key(subject)
    return [sample for sample in map(_read, paths) if sample.model == key]


def _read(path: Path) -> DrawnSample:
    try:
        return TypeAdapter(DrawnSample).validate_python(read_json(path, FORMAT_VERSION))
    except ValidationError as error:
        raise InputError(f"{path} is damaged. Restore it from a copy, or remove it.") from error
