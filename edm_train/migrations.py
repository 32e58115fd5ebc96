"""All that opens the runs of earlier formats.

Format 1 does not say whether a checkpoint's run is finished, and lacks many settings. Format 2 has
no record of its images, split them without regard to copies, and trained a frozen head by SGD. A
run keeps its format when it resumes, and so ends with the weights that it would have had.

Reading settings must stay quick, so anything heavy is imported where it is needed.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edm_train.errors import InputError, warn

if TYPE_CHECKING:
    from edm_train.config import Config
    from edm_train.data.store import ImageStore
    from edm_train.model import Model
    from edm_train.runs.checkpoint import Description
    from edm_train.runs.record import Record

CHANGED_DEFAULTS = {"preset", "keep_aspect", "solve_head", "labels"}
MOST_RENAMES_TRIED = 400
"""Each try splits a domain, so data that shares few names with a run of many sources gets none."""


def settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The `config` of a stored file, with what its format left unsaid."""
    config = {"keep_aspect": False, **stored["config"]}
    if stored["format_version"] < 3 and config.get("frozen"):
        config.setdefault("solve_head", False)
    if isinstance(config.get("labels"), str):
        config["labels"] = [config["labels"]]
    return config


def checkpoint(metadata: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """A checkpoint's metadata. In format 1, the files beside it tell whether the run finished."""
    finished = (folder / "result.json").exists() or not (folder / "config.json").exists()
    return {"finished": finished, **metadata, "config": settings(metadata)}


def version(stored: "Description | None") -> int:
    """The format of a run that resumes, or else the present one."""
    from edm_train.config.settings import FORMAT_VERSION

    return stored.format_version if stored else FORMAT_VERSION


def is_older(stored: "Description | None") -> bool:
    """Whether a run goes on with a plain random split, and inherits no labels but its files'."""
    return stored is not None and stored.format_version < 3


def resumed(config: "Config", stored: "Description | None") -> "Config":
    """The settings, with a stored run's values where its command relied on former defaults."""
    if stored is None or not is_older(stored):
        return config
    unsaid = CHANGED_DEFAULTS - config.model_fields_set
    return config.replace(**stored.config.model_dump(include=unsaid))


def rebuilt_record(model: "Model", data: str | Path | None) -> "Record":
    """The record of a run that has none, from the run's data or else from `data`.

    A source's fingerprint tells whether splitting it again gives what the run had. If it does not,
    any of its images may have been trained on, so all of them count as that.
    """
    import numpy as np

    from edm_train.data.copies import copy_sets
    from edm_train.data.partition import Part
    from edm_train.data.run_data import labelled_part, open_store, unseen
    from edm_train.runs.record import Record

    task, store, splits = model.task, None, {}
    for place in dict.fromkeys([data, None]):
        with suppress(*[InputError] * bool(data)):
            found = open_store(model.open_catalog(place), model.config, model.preprocessing, True)
            if len(own := _source_splits(model, found)) > len(splits) or store is None:
                store, splits = found, own
        if len(splits) == len(task.sources):
            break
    store = store or open_store(model.open_catalog(data), model.config, model.preprocessing, True)
    parts: list[Part] = [labelled_part(task, store)]
    for name in task.sources:
        if name in splits:
            parts += splits[name]
            continue
        warn(
            f"{model.path} has no images.npz beside it, and the data no longer has {name} as it "
            "was. Every image there counts as trained on, and copies of lost ones go unnoticed."
        )
        if store.catalog.has_domain(name):
            parts.append(replace(task.source_part(store.catalog, name), split="train"))
    nothing = np.zeros(len(store.catalog), int)
    record = Record.of(store, parts, task.classes, nothing)
    if start := model.config.from_run:
        from edm_train.model import load_checkpoint

        try:
            record = record.after(load_checkpoint(start).record(data))
        except InputError as error:
            warn(f"What {start} was trained on is unknown, and may be scored as unseen. {error}")
    record = replace(record, unit=copy_sets(record.thumbnail))
    # Validation keeps one image of each set of copies that has none in training.
    is_first = np.zeros(len(record), bool)
    order = np.argsort(record.split == "val", kind="stable")
    is_first[order[np.unique(record.unit[order], return_index=True)[1]]] = True
    split = np.where((record.split == "val") & ~is_first, "copy", record.split)
    record, catalog = replace(record, split=split), store.catalog
    targets = [task.test_part(catalog, name) for name in task.targets if catalog.has_domain(name)]
    others = {*store.unreadable, *parts[0].rows.tolist()}
    test, copied = unseen(record, store, [part.without(others) for part in targets])
    return record + Record.of(store, [*test, *copied], task.classes, nothing)


def _source_splits(model: "Model", store: "ImageStore") -> dict[str, list[Any]]:
    """The training and validation images of each source that is unchanged, even if renamed."""
    import numpy as np

    from edm_train.data.partition import fingerprint

    task, catalog, splits = model.task, store.catalog, {}
    here = {n: catalog.find_domain(n) for n in task.sources + task.targets if catalog.has_domain(n)}
    unnamed = set(range(len(catalog.domains))) - set(here.values())
    renames = list(product((name for name in task.sources if name not in here), unnamed))
    tries = [(name, here[name]) for name in task.sources if name in here]
    units, before = np.arange(len(catalog)), np.full(len(catalog), "")
    for name, index in tries + (renames if len(renames) <= MOST_RENAMES_TRIED else []):
        domains = (*catalog.domains[:index], name, *catalog.domains[index + 1 :])
        whole = task.source_part(replace(catalog, domains=domains), name)
        (side,) = task.sides(catalog, [whole], units, before)
        parts = [whole.take(side == s, s).without(store.unreadable) for s in ("train", "val")]
        if fingerprint(parts, store.digests) == model.fingerprints[name]:
            splits[name] = parts
    return splits
