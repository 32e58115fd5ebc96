"""A run's data: its images, decoded and split."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from edm_train.config import Config
from edm_train.console import warn
from edm_train.data.catalog import UNLABELLED, Catalog
from edm_train.data.cautions import class_counts, imbalance_warning, split_like_sources
from edm_train.data.partition import LABELLED_TARGET, Part, Task, fingerprint
from edm_train.data.store import ImageStore
from edm_train.devices import upload
from edm_train.errors import InputError
from edm_train.files import to_json
from edm_train.models.preprocessing import Preprocessing, unit_range

NAMED_PROBLEMS = 5
PIXELS_PER_BATCH = {"cpu": 64 * 64**2, "cuda": 256 * 224**2}


@dataclass(frozen=True)
class Sources:
    """All that training and selection are given. It holds no target image but those of --labels."""

    store: ImageStore
    train: list[Part]
    """One part for each source, and then any labelled target images, which `val` has none of."""
    val: list[Part]


@dataclass(frozen=True)
class RunData:
    task: Task
    sources: Sources
    test: list[Part]

    @property
    def store(self) -> ImageStore:
        return self.sources.store

    @property
    def parts(self) -> list[Part]:
        return [*self.sources.train, *self.sources.val, *self.test]

    def fingerprints(self) -> dict[str, str]:
        return {
            domain: fingerprint([p for p in self.parts if p.domain == domain], self.store.digests)
            for domain in (*self.task.sources, *self.task.targets)
        }

    def copy_fingerprint(self) -> str:
        """Of the whole data set, with any split or class split in use, whatever the targets."""
        catalog, task = self.store.catalog, self.task
        given = to_json([None if task.split == "random" else catalog.split, task.class_split])
        columns = np.stack([catalog.domain, catalog.label]).astype("<i8")
        whole = self.store.digests.tobytes() + columns.tobytes() + given.encode()
        return hashlib.sha256(whole).hexdigest()[:16]


def load_data(
    catalog: Catalog, task: Task, config: Config, preprocessing: Preprocessing
) -> RunData:
    store = open_store(catalog, config, preprocessing, config.skip_unreadable)
    splits = [source_parts(task, store, name) for name in task.sources]
    for train, val in splits:
        if not (len(train) and len(val)):
            raise InputError(
                f"The source {train.domain} has too few labelled images: {len(train)} to train on "
                f"and {len(val)} to validate on. It needs some of each: add images, or make it a "
                "--target."
            )
    sources = Sources(store, [train for train, _ in splits], [val for _, val in splits])
    return RunData(task, sources, [target_part(task, store, name) for name in task.targets])


def open_store(
    catalog: Catalog, config: Config, preprocessing: Preprocessing, skip_unreadable: bool
) -> ImageStore:
    warn_of_problems(catalog)
    no_crops = config.crop_originals or not config.basic_augment
    store = ImageStore(catalog, preprocessing, no_crops, config.cache_gb)
    for problem in store.range_problems():
        warn(problem)
    if store.unreadable:
        files = [f"{catalog.names[row]} ({why})" for row, why in store.unreadable.items()]
        summary = f"{len(files)} of the images cannot be read: {'; '.join(files[:NAMED_PROBLEMS])}."
        if not skip_unreadable:
            raise InputError(
                f"{summary} Replace them, or train with --skip-unreadable. "
                "`edm-train check` lists them all."
            )
        warn(f"{summary} They are left out.")
    return store


def source_parts(task: Task, store: ImageStore, domain: str) -> tuple[Part, Part]:
    train, val = task.source_parts(store.catalog, domain)
    return train.without(store.unreadable), val.without(store.unreadable)


def target_part(task: Task, store: ImageStore, domain: str) -> Part:
    part = task.test_part(store.catalog, domain).without(store.unreadable)
    if not len(part):
        raise InputError(f"The domain {domain} has no readable image of the run's classes.")
    if task.target_labels and not len(part := part.without(_labelled_rows(task, store))):
        raise InputError(f"--labels labels every image of {domain}. Leave some to score.")
    return part


def with_labelled_target(data: RunData) -> RunData:
    """For training: the target images of --labels as one more domain."""
    task, sources = data.task, data.sources
    if not (classes := _labelled_rows(task, data.store)):
        return data
    rows, labels = np.array([*classes]), np.array([*map(task.classes.index, classes.values())])
    part = Part(LABELLED_TARGET, "train", rows, labels, np.zeros(len(rows), bool))
    return replace(data, sources=replace(sources, train=[*sources.train, part]))


def _labelled_rows(task: Task, store: ImageStore) -> dict[int, str]:
    keys = (digest.tobytes().hex() for digest in store.digests) if task.target_labels else ()
    return {row: task.target_labels[k] for row, k in enumerate(keys) if k in task.target_labels}


def warn_of_problems(catalog: Catalog) -> None:
    for problem in catalog.problems[:NAMED_PROBLEMS]:
        warn(problem)
    if (more := len(catalog.problems) - NAMED_PROBLEMS) > 0:
        warn(f"{more} more problems: `edm-train check` lists them all.")


def warn_of_gaps(data: RunData, balance: bool = False) -> None:
    """Name what would otherwise change a score silently."""
    catalog, task = data.store.catalog, data.task
    for name in task.sources:
        labels = catalog.label[catalog.domain == catalog.find_domain(name)]
        if count := int((labels == UNLABELLED).sum()):
            warn(f"{count} images of the source {name} have no label, and are left out.")
    for problem in split_like_sources(catalog, task.sources):
        warn(problem)
    if (heavy := imbalance_warning(class_counts(catalog, task.sources))) and not balance:
        warn(heavy)
    digests = data.store.digests
    seen = {row.tobytes() for part in data.sources.train for row in digests[part.rows]}
    for part in data.test:
        if repeated := sum(row.tobytes() in seen for row in digests[part.rows]):
            warn(
                f"{repeated:,} of the {len(part):,} images of {part.domain} are also training "
                "images, which flatters its score."
            )
        if task.class_split is None and part.unknown.any():
            warn(
                f"{part.unknown.sum()} images of {part.domain} are of classes that no source has. "
                "Accuracy leaves them out; --setting open scores their rejection."
            )


def view_batches(store: ImageStore, rows: np.ndarray, device: torch.device) -> Iterator[Tensor]:
    """The normalised evaluation views of `rows`, a batch at a time."""
    size = batch_size_for(store.preprocessing.image_size, device)
    for start in range(0, len(rows), size):
        pixels = upload(store.views(rows[start : start + size]), device)
        yield store.preprocessing.normalise(unit_range(pixels))


def batch_size_for(image_size: int, device: torch.device) -> int:
    """For inference: enough to fill a GPU, and few enough to stay in a CPU's caches."""
    return max(PIXELS_PER_BATCH[device.type] // image_size**2, 4)
