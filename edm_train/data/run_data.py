"""A run's data: its images, decoded and split so that none is scored after being trained on."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from edm_train.config import Config
from edm_train.data.catalog import Catalog
from edm_train.data.copies import copy_sets, joined, originals
from edm_train.data.discover import open_images
from edm_train.data.partition import LABELLED_TARGET, Part, Task, fingerprint, groups_of, stacked
from edm_train.data.scope import extended
from edm_train.data.store import ImageStore
from edm_train.devices import upload
from edm_train.errors import InputError, warn
from edm_train.files import to_json
from edm_train.models.preprocessing import Preprocessing, unit_range
from edm_train.runs.record import Record, hex_digests

NAMED_PROBLEMS = 5
PIXELS_PER_BATCH = {"cpu": 16 * 224**2, "cuda": 256 * 224**2}


@dataclass(frozen=True)
class Sources:
    """All that training and selection are given. It holds no target label but those of `labels`."""

    store: ImageStore
    train: list[Part]
    """One part for each source and then, in training, any labelled target images."""
    val: list[Part]
    groups: np.ndarray
    """Per row of the store: a number that images share if they must stay in one fold."""
    targets: tuple[np.ndarray, ...] = ()
    """Each target's rows without their labels, only for an augmentation that aims at them."""

    @property
    def labelled(self) -> bool:
        """Whether `train` ends with labelled target images."""
        return len(self.train) > len(self.val)


@dataclass(frozen=True)
class RunData:
    task: Task
    sources: Sources
    labelled: Part
    """The target images that are trained on."""
    test: list[Part]
    """The target images that the run has never seen."""
    copies: dict[str, int]
    """Per target: how many images are left out as copies, or for sharing a group."""
    record: Record
    fingerprints: dict[str, str]
    """Per domain: a digest of its images, labels and split."""
    target_store: ImageStore
    """Holds `test`. It is `store`, unless the target is a folder that the run did not have."""
    caveats: tuple[str, ...] = ()

    @property
    def store(self) -> ImageStore:
        return self.sources.store

    @property
    def parts(self) -> list[Part]:
        return [*self.sources.train, *self.sources.val, *self.test]

    def copy_fingerprint(self) -> str:
        """Of the whole data set, with any split or class split in use, whatever the targets."""
        catalog, task = self.store.catalog, self.task
        given = to_json([None if task.split == "random" else catalog.split, task.class_split])
        columns = np.stack([catalog.domain, catalog.label]).astype("<i8")
        whole = self.store.digests.tobytes() + columns.tobytes() + given.encode()
        return hashlib.sha256(whole).hexdigest()[:16]


def split_data(
    task: Task,
    store: ImageStore,
    earlier: Record | None = None,
    recorded: Record | None = None,
    finds_copies: bool = True,
) -> RunData:
    """Split the sources, whatever the targets hold, and then see which target images are new.

    What an `earlier` run trained on is trained on again, and never validated on or scored. A run
    that resumes on the same images takes the split that it `recorded`.
    """
    labelled = labelled_part(task, store)
    wholes = [task.source_part(store.catalog, name) for name in task.sources]
    rows = np.setdiff1d(stacked([*wholes, labelled])[0], list(store.unreadable))
    side, units = np.full(len(store.catalog), "", "U5"), np.arange(len(store.catalog))
    if recorded and (own := _same_images(recorded, task, store, wholes, rows)):
        side[rows], units[rows] = own.split, own.unit
    elif finds_copies:
        before = side.copy()
        before[rows] = earlier.split_of(store, rows) if earlier else ""
        before[labelled.rows] = "train"
        side[rows], units = _sides_without_leaks(task, store, wholes, rows, before)
    else:
        side[rows] = task.sides(store.catalog, wholes, units, side)[rows]
    train, val, left_out = (
        [whole.take(side[whole.rows] == split, split) for whole in wholes]
        for split in ("train", "val", "copy")
    )
    parts = [*train, *val, *left_out, labelled]
    record = Record.of(store, parts, task, units)[stacked(parts)[0].argsort()]
    record = record.after(earlier) if earlier else record
    targets = [target_part(task, store, name) for name in task.targets]
    test, copied = unseen(record, store, targets)
    record += Record.of(store, [*test, *copied], task, units)
    by_domain = [*zip(train, val, strict=True), *zip(targets)]
    return RunData(
        task=task,
        sources=Sources(store, [*train, labelled] if labelled else train, val, units),
        labelled=labelled,
        test=test,
        copies={part.domain: len(part) for part in copied},
        record=record,
        fingerprints={own[0].domain: fingerprint(own, store.digests) for own in by_domain},
        target_store=store,
    )


def _sides_without_leaks(
    task: Task, store: ImageStore, sources: list[Part], rows: np.ndarray, before: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The side of each of `rows`, and each store row's unit: its copies and its group together."""
    catalog, groups = store.catalog, groups_of(store.catalog)
    copies = joined(np.arange(len(catalog)), rows, hex_digests(store)[rows])
    if task.near_copies:
        copies = joined(copies, rows, copy_sets(store.thumbnails[rows]))
        copies = joined(copies, rows, originals(catalog, rows))
    grouped = rows[groups[rows] != ""]
    units = joined(copies, grouped, groups[grouped])
    side = task.sides(catalog, sources, units, before)[rows]
    # Counted several times in a domain, an image would make every interval too narrow.
    val = np.flatnonzero(side == "val")
    side[val] = "copy"
    places = np.stack([copies, catalog.domain], axis=1)[rows[val]]
    side[val[np.unique(places, axis=0, return_index=True)[1]]] = "val"
    return side, units


def _same_images(
    record: Record, task: Task, store: ImageStore, sources: list[Part], rows: np.ndarray
) -> Record | None:
    """The record of `rows`, if they are still its images and any split of the data's own agrees."""
    own = record[np.isin(record.domain, task.training_domains) & (record.split != "earlier")]
    if not np.array_equal(own.digest, hex_digests(store)[rows]):
        return None
    given = task.given_sides(store.catalog, sources)[rows]
    return own if ((given == "") | (given == own.split) | (own.split == "copy")).all() else None


def recorded_sources(record: Record, task: Task, store: ImageStore) -> Sources:
    """Those of the recorded source images that a store holds, whatever their names are now."""
    places = {digest: row for row, digest in enumerate(hex_digests(store).tolist())}
    numbers = {name: number for number, name in enumerate(task.classes)}
    kept = np.isin(record.split, ("train", "val")) & np.isin(record.digest, list(places))
    rows = np.array([places[digest] for digest in record.digest[kept].tolist()], int)
    labels = np.array([numbers[name] for name in record.label[kept].tolist()], int)
    found = Part("", "train", rows, labels, np.zeros(len(rows), bool))
    domains, splits = record.domain[kept], record.split[kept]
    train, val = (
        [replace(found.take((domains == d) & (splits == s), s), domain=d) for d in task.sources]
        for s in ("train", "val")
    )
    return Sources(
        store, train, val, joined(np.arange(len(store.catalog)), rows, record.unit[kept])
    )


def unseen(
    record: Record, store: ImageStore, parts: Sequence[Part]
) -> tuple[list[Part], list[Part]]:
    """Of each part: the images that the recorded run has never seen, and the others."""
    is_seen = np.zeros(len(store.catalog), bool)
    rows, _ = stacked(parts)
    is_seen[rows] = record.split_of(store, rows) != ""
    others = [part.take(is_seen[part.rows], "copy") for part in parts]
    return [part.take(~is_seen[part.rows]) for part in parts], others


def target_part(task: Task, store: ImageStore, domain: str) -> Part:
    """A domain's readable images, but for those that were labelled to be trained on."""
    part = task.test_part(store.catalog, domain).without(store.unreadable)
    if not len(part):
        raise InputError(f"The domain {domain} has no readable image of the run's classes.")
    return part.without(labelled_part(task, store).rows)


def labelled_part(task: Task, store: ImageStore) -> Part:
    digests = hex_digests(store) if task.target_labels else np.array([], str)
    rows = np.flatnonzero(np.isin(digests, list(task.target_labels)))
    labels = np.array([task.classes.index(task.target_labels[key]) for key in digests[rows]], int)
    return Part(LABELLED_TARGET, "train", rows, labels, np.zeros(len(rows), bool))


def open_store(
    catalog: Catalog,
    config: Config,
    preprocessing: Preprocessing,
    skip_unreadable: bool,
    kept: Sequence[Path] = (),
    is_new: bool = False,
) -> ImageStore:
    """`kept` are labelled images, named by their digests. Those that the data lacks are added.

    `is_new` says that the images are a new run's own, which decide its bit depths.
    """
    no_crops = config.crop_originals or not config.basic_augment
    store = ImageStore(catalog, preprocessing, no_crops, config.cache_gb)
    present = set(hex_digests(store).tolist()) if kept else set()
    if absent := [file for file in kept if file.stem not in present]:
        catalog = extended(catalog, open_images(absent, LABELLED_TARGET))
        store = ImageStore(catalog, preprocessing, no_crops, config.cache_gb)
    warn_of_problems(catalog)
    if is_new:
        store = store.measured()
    else:
        store.check_levels()
    if store.unreadable:
        files = [f"{catalog.names[row]} ({why})" for row, why in store.unreadable.items()]
        summary = f"{len(files)} of the images cannot be read: {'; '.join(files[:NAMED_PROBLEMS])}."
        if not skip_unreadable:
            raise InputError(
                f"{summary} Replace them, or train with `skip_unreadable`. "
                "`edm-train check` lists them all."
            )
        warn(f"{summary} They are left out.")
    return store


def warn_of_problems(catalog: Catalog) -> None:
    for problem in catalog.problems[:NAMED_PROBLEMS]:
        warn(problem)
    if (more := len(catalog.problems) - NAMED_PROBLEMS) > 0:
        warn(f"{more} more problems: `edm-train check` lists them all.")


def view_batches(store: ImageStore, rows: np.ndarray, device: torch.device) -> Iterator[Tensor]:
    """The normalised evaluation views of `rows`, a batch at a time."""
    size = batch_size_for(store.preprocessing.image_size, device)
    for start in range(0, len(rows), size):
        pixels = upload(store.views(rows[start : start + size]), device)
        yield store.preprocessing.normalise(unit_range(pixels))


def batch_size_for(image_size: int, device: torch.device) -> int:
    """For inference: enough to fill a GPU, and few enough to stay in a CPU's caches."""
    return max(PIXELS_PER_BATCH[device.type] // image_size**2, 4)
