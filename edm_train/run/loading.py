"""Finding a trained run's images again, in data that may have moved or changed."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from edm_train.base.errors import InputError, warn
from edm_train.base.words import counted, some
from edm_train.data.catalog import Catalog
from edm_train.data.image_table import SOURCE_USES, ImageTable
from edm_train.data.images.store import ImageStore
from edm_train.data.opening import open_store
from edm_train.data.partition import Task, fingerprint
from edm_train.data.run_data import RunData, Sources, recorded_sources
from edm_train.data.scope import is_folder, open_folder
from edm_train.data.uses import Target, as_targets, readable_part, taught_part
from edm_train.run.folder import RunFolder
from edm_train.run.trained import TrainedRun


def load_data(
    run: TrainedRun, data: str | Path | None = None, target: str | Path | None = None
) -> RunData:
    """The source images as the run recorded them, and the target images that it has not seen.

    `target` picks a domain of the data, or names a new folder of images.
    """
    table = run.image_table(data)
    taught_files = RunFolder(run.folder).labelled_files(run.task)
    store = open_store(run.open_catalog(data), run.config, run.preprocessing, True, taught_files)
    sources = recorded_sources(table, run.task, store)
    for part in (*sources.train, *sources.val):
        if not len(part):
            raise InputError(
                f"The images of {part.domain} differ from those this model was trained on. "
                "Give the original `data`."
            )

    task, target_store = _targets_in(run, store, target)
    for name in task.targets:
        readable_part(task, target_store, name)
    targets = as_targets(table, task, target_store, task.targets)
    fingerprints = {
        found.whole.domain: fingerprint([found.whole], target_store.digests) for found in targets
    }
    return RunData(
        task=replace(run.task, targets=task.targets),
        table=table,
        sources=sources,
        targets=targets,
        fingerprints=run.fingerprints | fingerprints,
        target_store=target_store,
        caveats=(*run.caveats, *_changes(run, table, sources, targets, fingerprints)),
    )


def load_folder_alone(run: TrainedRun, target: str | Path) -> RunData:
    """A new folder of images, for a run that was shipped without its training data."""
    table = run.image_table()
    path = Path(target).expanduser().resolve()
    folder = open_folder(path, run.task.classes, run.task.sources, run.config.read_options)
    store = open_store(folder, run.config, run.preprocessing, True)
    task = replace(run.task, targets=folder.domains, class_split=None)
    for name in task.targets:
        readable_part(task, store, name)
    return RunData(
        task=task,
        table=table,
        sources=Sources(store, [], [], taught_part(task, store), np.arange(len(folder))),
        targets=as_targets(table, task, store, task.targets),
        fingerprints=run.fingerprints,
        target_store=store,
        caveats=run.caveats,
    )


def _targets_in(
    run: TrainedRun, store: ImageStore, target: str | Path | None
) -> tuple[Task, ImageStore]:
    """The run's task with the targets that are asked for, and the store that holds them."""
    task = run.task
    if target is None:
        present = tuple(filter(store.catalog.has_domain, task.targets))
        if absent := [name for name in task.targets if name not in present]:
            warn(f"The data no longer has the target {some(absent)}.")
        return replace(task, targets=present), store
    if name := _domain_named(run, store.catalog, target):
        return replace(task, targets=(name,)), store
    path = Path(target).expanduser().resolve()
    folder = open_folder(path, task.classes, task.sources, run.config.read_options)
    new_store = open_store(folder, run.config, run.preprocessing, True)
    return replace(task, targets=folder.domains, class_split=None), new_store


def _changes(
    run: TrainedRun,
    table: ImageTable,
    sources: Sources,
    targets: list[Target],
    fingerprints: dict[str, str],
) -> Iterator[str]:
    """What is not as it was in training, and what is left out of the targets."""
    expected = int(table.has_use(*SOURCE_USES, "taught").sum())
    gone = expected - sum(map(len, [*sources.training_parts, *sources.val]))
    if gone > 0:
        yield f"{gone:,} of the run's images are gone or changed, and left out."
    changed = [name for name, now in fingerprints.items() if run.fingerprints.get(name, now) != now]
    if changed:
        yield f"The target {some(changed)} has changed since training."
    copies = [target.copies for target in targets if len(target.copies)]
    if copies:
        counts = [f"{counted(len(part), 'image')} of {part.domain}" for part in copies]
        yield f"Left out, as trained on or nearly the same: {some(counts)}."


def _is_namesake(run: TrainedRun, folder: Path) -> bool:
    """Whether the run has another folder of this name as a target."""
    others = {Path(target) for target in run.config.target} - {folder}
    return any(other.is_absolute() and other.stem == folder.stem for other in others)


def _domain_named(run: TrainedRun, catalog: Catalog, target: str | Path) -> str | None:
    """The run's name for the domain that `target` means. None for a folder elsewhere."""
    folder = Path(target).expanduser().resolve()
    name = str(target)
    if folder.parent == Path(catalog.location) and catalog.has_domain(folder.name):
        name = folder.name
    elif is_folder(folder):
        may_be_a_domain = isinstance(target, str) and catalog.has_domain(name)
        if not may_be_a_domain or _is_namesake(run, folder):
            return None
    try:
        index = catalog.find_domain(name)
    except InputError as error:
        raise InputError(f"{error} Or give a folder of images.") from error
    # The run may spell the domain differently from the data.
    present = filter(catalog.has_domain, run.sources + run.targets)
    spellings = (known for known in present if catalog.find_domain(known) == index)
    name = next(spellings, catalog.domains[index])
    if name in run.sources:
        raise InputError(
            f"The model was trained on {name}, so it is no target. "
            f"Choose {some([*run.targets, 'a folder of new images'], separator=' or ')}."
        )
    return name
