"""Before training: the settings spelled out, the task that they define, and its data."""

import logging
from dataclasses import replace
from itertools import compress

import numpy as np

from edm_train.augment import find_augmentation
from edm_train.base.errors import InputError, import_extra, unknown, warn
from edm_train.base.words import counted, some
from edm_train.config import Config, formats
from edm_train.config.presets import CHOSEN
from edm_train.data.benchmarks import BENCHMARKS
from edm_train.data.catalog import Catalog
from edm_train.data.domains import held_out_splits, named_roles
from edm_train.data.image_table import ImageTable
from edm_train.data.images.mirrors import mirrored_classes
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.data.images.store import file_digest, hex_digests
from edm_train.data.labels import CANNOT_TELL, NONE_OF_THESE, WORDS, read_labels
from edm_train.data.opening import open_store
from edm_train.data.partition import Task, plan_task, stacked
from edm_train.data.run_data import RunData, split_data
from edm_train.data.scope import in_scope, located
from edm_train.data.spelling import plain
from edm_train.networks.backbones import NAMED_WEIGHTS, preprocessing_for, tagged_name
from edm_train.run.checkpoint import Description, is_checkpoint
from edm_train.run.folder import RunFolder
from edm_train.run.model import Model, load_checkpoint
from edm_train.training.processes import Processes
from edm_train.training.step import check_method, method_settings
from edm_train.training.warm_start import absolute, load_start, with_start

log = logging.getLogger(__name__)

NONE = WORDS[NONE_OF_THESE]


def rules_for(stored: Description | None) -> formats.Rules:
    """A run that resumes reads and splits its data as it did when it began."""
    return stored.rules if stored else formats.Rules()


def resolve(config: Config, catalog: Catalog, processes: Processes) -> tuple[Config, Task]:
    """The configuration and the task that `fit` would record in a new folder."""
    config = with_start(config, load_start(config))
    return spell_out(config, catalog, processes, formats.Rules())


def spell_out(
    config: Config, catalog: Catalog, processes: Processes, rules: formats.Rules
) -> tuple[Config, Task]:
    """The configuration with every name and default spelled out, and the task that it defines.

    `config` must already have what it takes from a run that it resumes or starts from.
    """
    for name in config.log:
        import_extra(name, name)
    if config.benchmark not in (None, *BENCHMARKS):
        raise unknown("benchmark", str(config.benchmark), BENCHMARKS)
    config = config.replace(
        preset=config.preset,
        target=[located(catalog, target) for target in config.target],
        benchmark=config.benchmark or catalog.benchmark,
    )
    if catalog.holds("writers") and "flip" not in config.model_fields_set:
        config = config.replace(flip=0.0)  # A mirrored digit is no longer that digit.
    catalog, folders = in_scope(catalog, config, rules)
    named = config.replace(target=[folders.get(target, target) for target in config.target])
    task = plan_task(catalog, named, rules)
    task = _with_new_classes(config, task)
    if config.labels:
        task = _with_target_labels(config, catalog, task, rules)
    if find_augmentation(config.augment, config.plugin).reads_target:
        if not task.targets:
            raise InputError(f"{config.augment} aims at a target's images. Name it with `target`.")
        config = config.replace(target_informed=True)
    check_method(config, task, processes)
    settings = method_settings(config)
    paths = {name: path for path, name in folders.items()}
    # Random choices stay out of these lists, so that the recorded settings make them again.
    allowed, targets = named_roles(catalog, named.sources, named.target)
    leaves_some_out = len(allowed) + len(targets) < len(catalog.domains)
    names_a_test_set = named.sources and held_out_splits(catalog) and rules.holds_out_test_domains
    config = config.replace(
        data=catalog.location,
        target=[paths.get(name, name) for name in targets],
        sources=sorted(allowed) if leaves_some_out or names_a_test_set else (),
        source_order=task.sources if config.source_order else (),
        backbone=CHOSEN if config.backbone == CHOSEN else tagged_name(config.backbone),
        weights=config.weights if config.weights in NAMED_WEIGHTS else absolute(config.weights),
        labels=[*map(absolute, config.labels or ())] or None,
        method_settings=settings.model_dump(mode="json"),
    )
    return config, task


def prepare_data(
    config: Config,
    task: Task,
    catalog: Catalog,
    stored: Description | None = None,
    recorded: ImageTable | None = None,
    start: Model | None = None,
) -> RunData:
    """Decode and split the images.

    A run that resumes gives its `stored` description and its `recorded` table. `start` is the run
    of `from_run`, if the caller has loaded it already.
    """
    rules = rules_for(stored)
    catalog, _ = in_scope(catalog, config, rules)
    start = start or load_start(config)
    preprocessing = stored.preprocessing if stored else _preprocessing(config, start)
    taught_files = []
    earlier = None
    if start and rules.inherits_images:
        task = _with_labels_of(start, task)
        taught_files = RunFolder(start.folder).labelled_files(task)
        earlier = start.image_table(config.data)
    elif is_checkpoint(config.weights) and rules.inherits_images:
        earlier = _table_behind(config.weights)
    task = _with_none_class(task)
    if untaught := [
        name for name in config.new_classes or () if name not in task.target_labels.values()
    ]:
        raise InputError(f"No label is of the new class {some(untaught)}. Check `new_classes`.")
    is_new = not (start or stored)
    store = open_store(catalog, config, preprocessing, config.skip_unreadable, taught_files, is_new)
    if lost := task.target_labels.keys() - set(hex_digests(store).tolist()):
        raise InputError(
            f"{config.from_run} was taught {counted(len(lost), 'image')} that neither the data nor "
            "its folder 'labelled' holds now. Add the folder that does to `target`."
        )
    data = split_data(task, store, earlier, recorded, rules)
    for train, val in zip(data.sources.train, data.sources.val, strict=True):
        if not (len(train) and len(val)):
            raise InputError(
                f"The source {train.domain} has too few labelled images: {len(train)} to train on "
                f"and {len(val)} to validate on, once copies and groups stay on one side. It "
                "needs some of each: add images, make it a `target`, or give `near_copies=False` "
                "if its images only look alike."
            )
    if find_augmentation(config.augment, config.plugin).reads_target:
        targets = tuple(part.rows for part in data.test if len(part))
        return replace(data, sources=replace(data.sources, targets=targets))
    return data


def classes_spoiled_by_flips(config: Config, data: RunData) -> list[tuple[str, str]]:
    """The pairs of classes that the run's flips would turn into each other."""
    flips = config.flip > 0 and (config.basic_augment or config.augment == "double")
    if not (flips and data.sources.rules.spares_mirrored_classes):
        return []
    rows, labels = stacked(data.sources.train)
    names = data.task.classes
    return [(names[a], names[b]) for a, b in mirrored_classes(data.store.thumbnails[rows], labels)]


def _table_behind(weights: str) -> ImageTable | None:
    try:
        return load_checkpoint(weights).images
    except InputError as error:
        warn(f"What {weights} was trained on is unknown, and may be scored as unseen. {error}")
        return None


def _with_labels_of(start: Model, task: Task) -> Task:
    """The task with the target labels of the run that it starts from. Newer ones correct them."""
    old = start.task.target_labels
    new = task.target_labels
    teachable = {*task.classes, NONE}
    if dropped := sorted(set(old.values()) - teachable):
        warn(f"The sources lack {some(dropped)}, so the earlier labels of that are not trained on.")
    if corrected := sum(old.get(key, label) != label for key, label in new.items()):
        log.info(f"The new labels replace {counted(corrected, 'earlier one')}.")
    usable = {key: label for key, label in old.items() if label in teachable}
    return replace(
        task, target_labels=usable | new, set_aside=start.task.set_aside | task.set_aside
    )


def _preprocessing(config: Config, start: Model | None) -> Preprocessing:
    usual = Preprocessing(config.image_size)  # Until `with_encoder` has chosen the backbone.
    if config.backbone != CHOSEN:
        usual = preprocessing_for(config.backbone, config.image_size, 1.0, config.frozen)
    base = start.preprocessing if start else replace(usual, depths=())
    names = {"image_size", "center_crop", "keep_aspect", "pixel_range"}
    refuses = formats.Rules().refuses_partial_reads
    return replace(base, **config.model_dump(include=names), refuses_partial_reads=refuses)


def _with_new_classes(config: Config, task: Task) -> Task:
    """After the sources' classes, so that those keep their columns."""
    classes = task.classes
    for name in config.new_classes or ():
        if alike := [known for known in classes if plain(known) == plain(name)]:
            raise InputError(f"{alike[0]} is a class already. Drop {name} from `new_classes`.")
        classes += (name,)
    return replace(task, classes=classes)


def _with_none_class(task: Task) -> Task:
    """With a class for the images that are labelled "none of these", if there are any."""
    taught = set(task.target_labels.values())
    if NONE not in taught or NONE in task.classes:
        return task
    if taught == {NONE}:
        raise InputError(
            f'Every label of the target is "{NONE}", so the model would learn to refer the whole '
            "site. Label some of its images of the classes too."
        )
    return replace(task, classes=(*task.classes, NONE), none_class=len(task.classes))


def _with_target_labels(config: Config, catalog: Catalog, task: Task, rules: formats.Rules) -> Task:
    """Each label by its image's digest, so that no copy of that image is scored, wherever it is."""
    if not task.targets:
        raise InputError("`labels` labels images of a target. Name it with `target`.")
    in_target = np.isin(catalog.domains, task.targets)[catalog.domain]
    target_names = set(compress(catalog.names, in_target))
    files = config.labels or ()
    labels = read_labels(files, catalog.names, task.classes, config.encoding, target_names)
    trained = dict(enumerate(task.classes))
    set_aside = {CANNOT_TELL: WORDS[CANNOT_TELL]}
    if rules.learns_none:
        trained[NONE_OF_THESE] = NONE
    else:
        set_aside[NONE_OF_THESE] = NONE
    for row, answer in labels.answers.items():
        if answer in trained and not in_target[row]:
            raise InputError(f"`labels` names {catalog.names[row]}, which is in no `target`.")

    def by_digest(words: dict[int, str]) -> dict[str, str]:
        return {
            file_digest(catalog.files.read(row)).hex(): words[answer]
            for row, answer in sorted(labels.answers.items())
            if answer in words
        }

    return replace(task, target_labels=by_digest(trained), set_aside=by_digest(set_aside))
