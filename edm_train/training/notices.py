"""What `fit` tells its user before training, and what it warns of."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from edm_train.base.errors import warn
from edm_train.base.words import counted, some
from edm_train.config import Config
from edm_train.data.domains import class_counts, imbalance_warning
from edm_train.data.partition import Part
from edm_train.data.run_data import RunData
from edm_train.run.checkpoint import Selection
from edm_train.run.scores import chance_level, is_near_chance

log = logging.getLogger(__name__)

MOST_LISTED = 8
"""More sources or targets than this share one line. Set by hand."""
MOST_IN_A_BATCH = 16
"""With more sources than this in every batch, suggest `domains_per_batch`. Set by hand."""


def announce(config: Config, data: RunData, hardware: str) -> None:
    log.info("\n  ".join(_about_the_data(config, data)))
    log.info(
        f"Training {config.method} with augment {config.augment}: "
        f"{'a head on frozen ' if config.frozen else ''}{config.backbone} at "
        f"{config.image_size} px, on {hardware}"
    )


def _about_the_data(config: Config, data: RunData) -> Iterator[str]:
    task = data.task
    simulated = " (simulated domains)" if config.data == "digits" else ""
    classes = len(task.classes) - (task.none_class is not None)
    yield f"{config.data}{simulated}: {classes} classes, {task.split} split"
    yield from _sizes("source", data.sources.train, data.sources.val)
    yield from _sizes("target", data.test)
    if copies := int((data.table.use == "copy").sum()):
        yield f"{counted(copies, 'image')} left out of the scores, as copies or by their group"
    if unused := _test_rows_of_sources(data):
        yield f"{counted(unused, 'source image')} not used, being in the data's test split"
    if labelled := len(task.target_labels):
        yield f"{counted(labelled, 'labelled target image')} trained on, and not scored"
    available = len(data.sources.training_parts)
    in_batch = config.batch_domains(available)
    step = f"each step takes {in_batch * config.batch_size:,} images, from {in_batch:,} sources"
    if in_batch < available:
        yield f"{step} drawn at random"
    elif in_batch > MOST_IN_A_BATCH and not config.frozen:
        yield f"{step}; `domains_per_batch=4` would take less time and memory"


def _test_rows_of_sources(data: RunData) -> int:
    catalog = data.store.catalog
    if catalog.split is None or data.task.split == "random":
        return 0
    in_sources = np.isin(catalog.domains, data.task.sources)[catalog.domain]
    return int(np.sum(in_sources & (catalog.split == "test")))


def _sizes(role: str, parts: Sequence[Part], val: Sequence[Part] = ()) -> Iterator[str]:
    """A line for each domain, or one for all of them where there are many."""
    lines = {f"{role} {part.domain}": slice(at, at + 1) for at, part in enumerate(parts)}
    if len(parts) > MOST_LISTED:
        names = some([part.domain for part in parts], 2)
        lines = {f"{len(parts):,} {role}s ({names})": slice(None)}
    for title, domains in lines.items():
        held_out = f" training, {sum(map(len, val[domains])):,} validation" if val else ""
        yield f"{title}: {sum(map(len, parts[domains])):,}{held_out} images"


def warn_of_gaps(data: RunData, balance: bool) -> None:
    """Name what would otherwise change a score silently."""
    task = data.task
    imbalance = imbalance_warning(class_counts(data.store.catalog, task.sources))
    if imbalance and not balance:
        warn(imbalance)
    for part in data.test:
        if task.class_split is None and part.unknown.any():
            warn(
                f"{part.unknown.sum()} images of {part.domain} are of classes that no source has. "
                'Accuracy leaves them out; `setting="open"` scores their rejection.'
            )


def warn_of_mirrors(pairs: Sequence[tuple[str, str]]) -> None:
    if pairs:
        names = some([f"{first} and {second}" for first, second in pairs], separator="; ")
        warn(f"These classes are mirror images, so no image is flipped, as with `flip=0`: {names}.")


def warn_of_weaknesses(selection: Selection, data: RunData, balance: bool) -> None:
    chance = chance_level([part.labels for part in data.sources.val], len(data.task.classes))
    if is_near_chance(selection.val_accuracy, chance):
        warn(
            f"Source validation accuracy, {selection.val_accuracy:.1%}, is near chance: always "
            f"naming one class scores {chance:.1%}. Check the labels, `lr`, `steps`, `weights` "
            "and the method's settings. If a mirrored image is of another class, give `flip=0`."
        )
    if named := [f"{name} (0 of {count:,})" for name, count in selection.never_right.items()]:
        remedy = "Add images of them" + ("." if balance else ", or try `balance`.")
        warn(f"On source validation, the model never gets these right: {some(named)}. {remedy}")
