"""The model behind a second opinion: fitted on the run's sources, or loaded."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from edm_theory.label.files import ImageFile, image_files
from edm_train.cache import digest, features_entry, weights_digest
from edm_train.config import Config
from edm_train.config.settings import EXECUTION_SETTINGS
from edm_train.console import note, progress
from edm_train.data.cautions import HEAVY_IMBALANCE
from edm_train.data.spelling import some
from edm_train.data.store import ImageStore
from edm_train.errors import InputError
from edm_train.features.extractor import Extractor
from edm_train.features.file import from_features
from edm_train.features.subject import Subject
from edm_train.frozen.extraction import input_batches
from edm_train.inference.logits import map_images
from edm_train.runs.checkpoint import Checkpoint, load_checkpoint
from edm_train.runs.folder import RunFolder
from edm_train.training.trainer import fit
from edm_train.training.warm_start import DATA_SETTINGS

PRESETS = ("frozen", "frozen-large")


@dataclass(frozen=True)
class Judge:
    name: str
    logits: Callable[[np.ndarray], np.ndarray]
    """Of some of the subject's rows."""
    adapted_on: frozenset[str] = frozenset()
    """The digests of the target images that it was trained on."""


_opened: WeakKeyDictionary[Subject, dict[str, Checkpoint]] = WeakKeyDictionary()


def open_judge(subject: Subject, which: str | Path | Subject) -> Judge:
    """`which` is a preset, a run, or a features file or subject with the same rows."""
    if isinstance(which, Subject):
        return _same_rows(subject, which)
    if Path(which).suffix == ".npz":
        lone_target = subject.targets[0] if len(subject.targets) == 1 else None
        return _same_rows(subject, from_features(which, target=lone_target))
    if which not in PRESETS and not Path(which).exists():
        raise InputError(
            f"--second-opinion {which} is neither {' nor '.join(PRESETS)}, and there is no such "
            "run folder or checkpoint."
        )
    if not isinstance(subject, Extractor) or subject.checkpoint is None:
        raise InputError(
            f"A second opinion has to see the images, which {subject.name} does not name. Give "
            "--ckpt, or as the second opinion another model's features file with the same rows."
        )
    own, opened = subject.checkpoint, _opened.setdefault(subject, {})
    if (name := str(which)) not in opened:
        run = _fitted(subject, own, name) if which in PRESETS else which
        judge = load_checkpoint(run, str(next(own.network.parameters()).device))
        _check(judge, own, subject, name)
        opened[name] = judge
    judge = opened[name]
    return Judge(name, partial(_logits, subject, judge), frozenset(judge.task.target_labels))


def _fitted(subject: Extractor, own: Checkpoint, preset: str) -> Path:
    """The run is kept in the cache, where it serves every model that has these sources."""
    settings = own.config.model_dump(
        include=DATA_SETTINGS
        - {"target", "labels", "holdout_domains", "max_sources", "target_informed"}
    ) | {
        "data": subject.pieces[0][0].catalog.location,
        "sources": own.task.sources,
        "device": str(next(own.network.parameters()).device),
    }
    # A judge that shares the model's taste for common classes would hide it.
    counts = Counter(subject.label[subject.trained_on()].tolist())
    is_imbalanced = max(counts.values()) >= HEAVY_IMBALANCE * min(counts.values())
    config = Config(**settings, preset=preset, balance=is_imbalanced)
    sources = {name: own.fingerprints[name] for name in own.task.sources}
    key = config.model_dump(exclude=set(EXECUTION_SETTINGS)), sources, own.task.classes
    folder = features_entry(digest("second opinion", *key))
    if not RunFolder(folder).result.exists():
        note(f"Fitting the second opinion, --preset {preset}, once for these sources.")
        fit(config, folder)
    return folder


def _check(judge: Checkpoint, own: Checkpoint, subject: Subject, name: str) -> None:
    remedy = f"Train it on the same data and sources, or give --second-opinion {PRESETS[0]}."
    if differing := set(judge.task.classes) ^ set(own.task.classes):
        raise InputError(
            f"Only one of {name} and {subject.name} has the class {some(sorted(differing))}. "
            + remedy
        )
    if seen := [target for target in subject.targets if target in judge.task.sources]:
        raise InputError(f"{name} was trained on {seen[0]}, the target itself. {remedy}")
    shared = [source for source in subject.sources if source in judge.task.sources]
    if other := [s for s in shared if judge.fingerprints[s] != own.fingerprints[s]]:
        raise InputError(
            f"{name} had other images or another split of {some(other)}, so it may have trained "
            f"on the validation images that tell how far to trust it. {remedy}"
        )


def _logits(subject: Extractor, judge: Checkpoint, rows: np.ndarray) -> np.ndarray:
    network, device = judge.network, next(judge.network.parameters()).device

    @cache
    def reopened(store: ImageStore) -> ImageStore:
        return ImageStore(store.catalog, judge.preprocessing, True, judge.config.cache_gb)

    def compute() -> np.ndarray:
        every = image_files(subject)
        files: list[ImageFile] = [every[row] for row in rows]
        logits = np.empty((len(rows), len(subject.classes)), np.float32)
        with progress("Asking the second opinion", len(rows)) as advance:
            for store in dict.fromkeys(file.store for file in files):
                at = [index for index, file in enumerate(files) if file.store is store]
                wanted = np.array([files[index].row for index in at])
                inputs = input_batches(judge.architecture.encoder, reopened(store), wanted, device)
                logits[at] = map_images(network, inputs, advance)
        return logits

    model = judge.architecture, judge.preprocessing, weights_digest(network)
    order = [judge.task.classes.index(name) for name in subject.classes]
    return subject.remember(rows, compute, "second opinion", *model)[:, order]


def _same_rows(subject: Subject, other: Subject) -> Judge:
    for column in ("classes", "domain", "split", "label"):
        if not np.array_equal(getattr(subject, column), getattr(other, column)):
            raise InputError(
                f"The second opinion, {other.name}, differs from {subject.name} in '{column}'. "
                "Both must list the same images and classes in the same order."
            )
    run = other.checkpoint if isinstance(other, Extractor) else None
    adapted_on = frozenset(run.task.target_labels if run else ())
    return Judge(other.name, partial(other.column, "logits"), adapted_on)
