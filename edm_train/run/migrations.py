"""Going on with a stored run, and rebuilding the table of images that formats 1 and 2 lack."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from edm_train.base.errors import InputError, warn
from edm_train.config import formats
from edm_train.config.presets import CHOSEN
from edm_train.config.settings import DATA_SETTINGS, Config
from edm_train.data.catalog import Catalog
from edm_train.data.image_table import ImageTable, concatenated
from edm_train.data.images.copies import copy_sets, merge_sets
from edm_train.data.images.store import ImageStore
from edm_train.data.opening import open_store
from edm_train.data.partition import Part, fingerprint
from edm_train.data.uses import as_targets, stored_table_of, taught_part, with_earlier
from edm_train.run.checkpoint import Description

MOST_RENAMES_TRIED = 400
"""Trying whether a domain is a renamed source means splitting it. If there are more such pairs
than this, none is tried. Set by hand."""

Location = str | Path | None


def resumed(config: Config, stored: Description | None) -> Config:
    """The settings, with a stored run's values where they say `auto` or a former default."""
    if not stored:
        return config
    if config.precision == "auto":
        config = config.replace(precision=stored.config.precision)
    if config.backbone == CHOSEN and not config.from_run:
        names_no_preset = "preset" not in config.model_fields_set
        if stored.config.preset == "auto":
            config = config.replace(preset="auto", backbone=stored.config.backbone)
        elif names_no_preset and formats.defaulted_to_frozen(stored.format_version):
            config = config.replace(preset="frozen")
    from_stored = formats.defaults_changed_since(stored.format_version)
    if config.from_run and not stored.rules.inherits_images:
        from_stored |= {"labels", "frozen", *DATA_SETTINGS}
    unsaid = from_stored - config.model_fields_set
    return config.replace(**stored.config.model_dump(include=unsaid))


def rebuilt_table(
    run: Description,
    path: Path,
    data: Location,
    open_catalog: Callable[[Location], Catalog],
    table_of_run: Callable[[str], ImageTable],
) -> ImageTable:
    """The table of the checkpoint at `path`, from `data` or else from the run's own data.

    A source's fingerprint tells whether splitting it again gives what the run had. If it does not,
    any of its images may have been trained on, so all of them count as that.
    """
    task = run.task
    store, splits = _best_data(run, data, open_catalog)
    catalog = store.catalog
    for name in (name for name in task.sources if name not in splits):
        warn(
            f"{path} has no images.npz beside it, and the data no longer has {name} as it "
            "was. Every image there counts as trained on, and copies of lost ones go unnoticed."
        )
        if catalog.has_domain(name):
            splits[name] = [replace(task.source_part(catalog, name), use="train")]

    parts = [part for of_source in splits.values() for part in of_source]
    clusters = np.zeros(len(catalog), int)
    table = stored_table_of(store, [*parts, taught_part(task, store)], task, clusters)
    if start := run.config.from_run:
        try:
            table = with_earlier(table, table_of_run(start))
        except InputError as error:
            warn(f"What {start} was trained on is unknown, and may be scored as unseen. {error}")
    table = _without_leaks(table)
    if copies := int((table.use == "copy").sum()):
        warn(
            f"{path} validated on copies of other images, which flattered its stored scores. "
            f"New ones leave out {copies:,}."
        )

    present = [*filter(catalog.has_domain, task.targets)]
    targets = as_targets(table, task, store, present, run.rules)
    parts = [*(target.test for target in targets), *(target.copies for target in targets)]
    return concatenated([table, stored_table_of(store, parts, task, clusters)])


def _best_data(
    run: Description, data: Location, open_catalog: Callable[[Location], Catalog]
) -> tuple[ImageStore, dict[str, list[Part]]]:
    """Of `data` and the run's own: the one with more sources unchanged, and their splits."""
    found = []
    failure = InputError()
    for location in dict.fromkeys([data, None]):
        try:
            store = open_store(open_catalog(location), run.config, run.preprocessing, True)
        except InputError as error:
            failure = error
            continue
        splits = _source_splits(run, store)
        if len(splits) == len(run.task.sources):
            return store, splits
        found.append((store, splits))
    if not found:
        raise failure
    return max(found, key=lambda pair: len(pair[1]))


def _without_leaks(table: ImageTable) -> ImageTable:
    """Validation keeps one image of each set of copies, if training has none of that set."""
    near_copies = copy_sets(table.require("thumbnail"))
    sets = merge_sets(near_copies, np.arange(len(table)), table.require("digest"))
    training_first = np.argsort(table.use == "val", kind="stable")
    _, first = np.unique(sets[training_first], return_index=True)
    is_first = np.isin(np.arange(len(table)), training_first[first])
    uses = np.where((table.use == "val") & ~is_first, "copy", table.use)
    return replace(table, use=uses, cluster=sets)


def _source_splits(run: Description, store: ImageStore) -> dict[str, list[Part]]:
    """The training and validation images of each source that is unchanged, even if renamed."""
    task = run.task
    catalog = store.catalog
    present = filter(catalog.has_domain, task.sources + task.targets)
    index_of = {name: catalog.find_domain(name) for name in present}
    unclaimed = set(range(len(catalog.domains))) - set(index_of.values())
    missing = [name for name in task.sources if name not in index_of]

    # Each try is a source's name, and the domain of the data that may be that source.
    tries = [(name, index_of[name]) for name in task.sources if name in index_of]
    if len(missing) * len(unclaimed) <= MOST_RENAMES_TRIED:
        tries += product(missing, unclaimed)

    # These formats split each image by itself, with no regard to copies or to earlier runs.
    clusters = np.arange(len(catalog))
    earlier_uses = np.full(len(catalog), "")
    splits = {}
    for name, index in tries:
        domains = (*catalog.domains[:index], name, *catalog.domains[index + 1 :])
        whole = task.source_part(replace(catalog, domains=domains), name)
        uses = task.uses(catalog, [whole], clusters, earlier_uses)[whole.rows]
        parts = [whole.take(uses == use, use).without(store.unreadable) for use in ("train", "val")]
        if fingerprint(parts, store.digests) == run.fingerprints[name]:
            splits[name] = parts
    return splits
