"""Before training: the settings spelled out, the task that they define, and its data."""

import hashlib
from dataclasses import replace
from pathlib import Path

from edm_train.config import Config
from edm_train.data.benchmarks import BENCHMARKS
from edm_train.data.catalog import Catalog
from edm_train.data.domains import named_roles
from edm_train.data.labels import read_labels
from edm_train.data.partition import Task, plan_task
from edm_train.data.run_data import RunData, load_data, with_labelled_target
from edm_train.data.scope import in_scope, with_located_targets
from edm_train.data.store import DIGEST_BYTES
from edm_train.data.writers import holds_writers
from edm_train.errors import InputError, unknown
from edm_train.methods import find_method
from edm_train.models.backbones import NAMED_WEIGHTS, preprocessing_for, tagged_name
from edm_train.models.preprocessing import Preprocessing
from edm_train.runs.checkpoint import read_description
from edm_train.training.logs import require_loggers
from edm_train.training.processes import Processes
from edm_train.training.step import check_method
from edm_train.training.warm_start import with_start


def resolve(config: Config, catalog: Catalog, processes: Processes) -> tuple[Config, Task]:
    """The configuration with every name and default spelled out, as the run records it."""
    require_loggers(config)
    config = with_located_targets(catalog, with_start(config))
    if config.benchmark not in (None, *BENCHMARKS):
        raise unknown("benchmark", str(config.benchmark), BENCHMARKS)
    config = config.replace(benchmark=config.benchmark or catalog.benchmark)
    if holds_writers(catalog) and "flip" not in config.model_fields_set:
        config = config.replace(flip=0.0)  # A mirrored digit is no longer that digit.
    catalog, folders = in_scope(catalog, config)
    named = config.replace(target=tuple(folders.get(target, target) for target in config.target))
    task = plan_task(catalog, named)
    if config.labels:
        task = replace(task, target_labels=_target_labels(Path(config.labels), catalog, task))
    check_method(config, task, processes)
    settings = find_method(config.method, config.plugin).Settings(**config.method_settings)
    named_weights = config.weights in NAMED_WEIGHTS
    paths = {name: path for path, name in folders.items()}
    # Random choices stay out of these lists, so that the recorded settings make them again.
    allowed, targets = named_roles(catalog, named.sources, named.target)
    leaves_some_out = len(allowed) + len(targets) < len(catalog.domains)
    config = config.replace(
        data=catalog.location,
        target=tuple(paths.get(name, name) for name in targets),
        sources=tuple(sorted(allowed)) if leaves_some_out else (),
        source_order=task.sources if config.source_order else (),
        backbone=tagged_name(config.backbone),
        weights=config.weights if named_weights else Path(config.weights).resolve(),
        labels=config.labels and Path(config.labels).resolve(),
        method_settings=settings.model_dump(mode="json"),
    )
    return config, task


def prepare_data(
    config: Config, task: Task, catalog: Catalog, preprocessing: Preprocessing | None = None
) -> RunData:
    catalog, _ = in_scope(catalog, config)
    preprocessing = preprocessing or _preprocessing(config)
    return with_labelled_target(load_data(catalog, task, config, preprocessing))


def _preprocessing(config: Config) -> Preprocessing:
    own = preprocessing_for(config.backbone, config.image_size, config.center_crop)
    start = read_description(config.from_run).preprocessing if config.from_run else own
    own = replace(own, keep_aspect=config.keep_aspect, pixel_range=config.pixel_range)
    return replace(own, mean=start.mean, std=start.std)


def _target_labels(path: Path, catalog: Catalog, task: Task) -> dict[str, str]:
    """By content, so that no copy of such an image is ever scored, wherever it lies."""
    if not task.targets:
        raise InputError("--labels labels images of a target. Name it with --target.")
    labels = read_labels(path, catalog.names, task.classes)
    for row in labels:
        if catalog.domains[catalog.domain[row]] not in task.targets:
            raise InputError(f"{path} labels {catalog.names[row]}, which is in no --target.")
    return {
        hashlib.sha256(catalog.files.read(row)).digest()[:DIGEST_BYTES].hex(): task.classes[label]
        for row, label in sorted(labels.items())
    }
