"""All that opens the runs of earlier formats.

Format 1 does not say whether a checkpoint's run is finished, and lacks many settings. Format 2 has
no record of its images, split them without regard to copies, and trained a frozen head by SGD.
Format 3 answers in float32, and had `frozen` as its default preset. A run keeps its format when it
resumes, and so ends with the weights that it would have had.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edm_train.config.presets import CHOSEN
from edm_train.config.settings import FORMAT_VERSION, Config, Precision
from edm_train.data.copies import copy_sets, joined
from edm_train.data.partition import Part, fingerprint
from edm_train.data.run_data import labelled_part, open_store, unseen
from edm_train.data.store import ImageStore
from edm_train.errors import InputError, warn
from edm_train.runs.checkpoint import Description
from edm_train.runs.record import Record

if TYPE_CHECKING:
    from edm_train.model import Model

CHANGED_DEFAULTS = {"preset", "keep_aspect", "solve_head", "blur_limit"}
MOST_RENAMES_TRIED = 400
"""Each try splits a domain, so data that shares few names with a run of many sources gets none."""


def settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The `config` of a stored file, with what its format left unsaid."""
    config = {"keep_aspect": False, **stored["config"]}
    if stored["format_version"] < 3 and config.get("frozen"):
        config.setdefault("solve_head", False)
    if stored["format_version"] < 3 and config.get("augment") == "blur":
        config.setdefault("blur_limit", 0.03)
    if isinstance(config.get("labels"), str):
        config["labels"] = [config["labels"]]
    return config


def checkpoint(metadata: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """A checkpoint's metadata. In format 1, the files beside it tell whether the run finished."""
    finished = (folder / "result.json").exists() or not (folder / "config.json").exists()
    return {"finished": finished, **metadata, "config": settings(metadata)}


def training_precision(stored: Mapping[str, Any]) -> Precision:
    """From a run's `config.json`. Before format 4, `auto` was bfloat16 on a GPU alone."""
    if "training_precision" in stored:
        return stored["training_precision"]
    wanted, on_cpu = stored["config"].get("precision", "auto"), " CPU, " in stored["hardware"]
    return "float32" if wanted == "float32" or (wanted == "auto" and on_cpu) else "bfloat16"


def version(stored: Description | None) -> int:
    """The format of a run that resumes, or else the present one."""
    return stored.format_version if stored else FORMAT_VERSION


def is_older(stored: Description | None) -> bool:
    """Whether a run goes on with a plain random split, and inherits no labels but its files'."""
    return version(stored) < 3


def resumed(config: Config, stored: Description | None) -> Config:
    """The settings, with a stored run's values where its command left them to `auto`, or relied
    on former defaults."""
    if not stored:
        return config
    if config.precision == "auto":
        config = config.replace(precision=stored.config.precision)
    if config.backbone == CHOSEN and not config.from_run:
        if stored.config.preset == "auto":
            config = config.replace(preset="auto", backbone=stored.config.backbone)
        elif version(stored) == 3 and "preset" not in config.model_fields_set:
            config = config.replace(preset="frozen")
    if not is_older(stored):
        return config
    from edm_train.training.warm_start import DATA_SETTINGS  # Which imports this module.

    inherited = {"labels", "frozen", *DATA_SETTINGS} if config.from_run else set()
    unsaid = (CHANGED_DEFAULTS | inherited) - config.model_fields_set
    return config.replace(**stored.config.model_dump(include=unsaid))


def rebuilt_record(model: "Model", data: str | Path | None) -> Record:
    """The record of a run that has none, from `data` or else from the run's own data.

    A source's fingerprint tells whether splitting it again gives what the run had. If it does not,
    any of its images may have been trained on, so all of them count as that.
    """
    from edm_train.model import load_checkpoint  # Which imports this module.

    task, found, failure = model.task, [], InputError()
    for place in dict.fromkeys([data, None]):
        try:
            store = open_store(model.open_catalog(place), model.config, model.preprocessing, True)
        except InputError as error:
            failure = error
            continue
        found.append((store, _source_splits(model, store)))
        if len(found[-1][1]) == len(task.sources):
            break
    if not found:
        raise failure
    store, splits = max(found, key=lambda pair: len(pair[1]))
    catalog, labelled = store.catalog, labelled_part(task, store)
    for name in (name for name in task.sources if name not in splits):
        warn(
            f"{model.path} has no images.npz beside it, and the data no longer has {name} as it "
            "was. Every image there counts as trained on, and copies of lost ones go unnoticed."
        )
        if catalog.has_domain(name):
            splits[name] = [replace(task.source_part(catalog, name), split="train")]
    parts, units = [part for own in splits.values() for part in own], np.zeros(len(catalog), int)
    record = Record.of(store, [*parts, labelled], task, units)
    if start := model.config.from_run:
        try:
            record = record.after(load_checkpoint(start).record(data))
        except InputError as error:
            warn(f"What {start} was trained on is unknown, and may be scored as unseen. {error}")
    record = _without_leaks(record)
    if copies := int((record.split == "copy").sum()):
        warn(
            f"{model.path} validated on copies of other images, which flattered its stored scores. "
            f"New ones leave out {copies:,}."
        )
    targets = [task.test_part(catalog, name) for name in task.targets if catalog.has_domain(name)]
    others = [*store.unreadable, *labelled.rows]
    test, copied = unseen(record, store, [part.without(others) for part in targets])
    return record + Record.of(store, [*test, *copied], task, units)


def _without_leaks(record: Record) -> Record:
    """Validation keeps one image of each set of copies, if training has none of that set."""
    sets = joined(copy_sets(record.thumbnail), np.arange(len(record)), record.digest)
    order, is_first = np.argsort(record.split == "val", kind="stable"), np.zeros(len(sets), bool)
    is_first[order[np.unique(sets[order], return_index=True)[1]]] = True
    split = np.where((record.split == "val") & ~is_first, "copy", record.split)
    return replace(record, split=split, unit=sets)


def _source_splits(model: "Model", store: ImageStore) -> dict[str, list[Part]]:
    """The training and validation images of each source that is unchanged, even if renamed."""
    task, catalog, splits = model.task, store.catalog, {}
    here = {n: catalog.find_domain(n) for n in task.sources + task.targets if catalog.has_domain(n)}
    unnamed = set(range(len(catalog.domains))) - set(here.values())
    renames = list(product((name for name in task.sources if name not in here), unnamed))
    tries = [(name, here[name]) for name in task.sources if name in here]
    units, before = np.arange(len(catalog)), np.full(len(catalog), "")
    for name, index in tries + (renames if len(renames) <= MOST_RENAMES_TRIED else []):
        domains = (*catalog.domains[:index], name, *catalog.domains[index + 1 :])
        whole = task.source_part(replace(catalog, domains=domains), name)
        side = task.sides(catalog, [whole], units, before)[whole.rows]
        parts = [whole.take(side == s, s).without(store.unreadable) for s in ("train", "val")]
        if fingerprint(parts, store.digests) == model.fingerprints[name]:
            splits[name] = parts
    return splits
