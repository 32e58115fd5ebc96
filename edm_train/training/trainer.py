"""`fit`: from a configuration to a finished run folder."""

import platform
from collections.abc import Sequence
from contextlib import nullcontext
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch

from edm_train.config import Config
from edm_train.console import note, warn
from edm_train.data.benchmarks import BENCHMARKS
from edm_train.data.catalog import Catalog
from edm_train.data.discover import open_catalog
from edm_train.data.partition import Task, plan_task
from edm_train.data.run_data import RunData, load_data, warn_of_gaps
from edm_train.devices import describe, resolve_device, settings_restored
from edm_train.errors import RunError, unknown
from edm_train.files import write_json
from edm_train.inference.logits import part_logits
from edm_train.inference.scores import chance_level, is_near_chance, mean_over_domains, score
from edm_train.methods import find_method
from edm_train.models.backbones import NAMED_WEIGHTS, preprocessing_for, tagged_name
from edm_train.models.networks import backbone_fingerprint
from edm_train.runs.checkpoint import Description
from edm_train.runs.folder import RunFolder
from edm_train.runs.result import Result, read_result
from edm_train.training.loop import Callback, Loop
from edm_train.training.processes import Processes, joined
from edm_train.training.selection import Diverged, Selector
from edm_train.training.step import Learner, check_method

SELECTION_RULES = {
    "none": "best source validation accuracy",
    "ema": "best source validation accuracy of the moving average",
    "swad": "SWAD's average over a valley of source validation loss",
}


def fit(
    config: Config,
    out: str | Path,
    catalog: Catalog | None = None,
    *,
    callbacks: Sequence[Callback] = (),
) -> Result:
    """Train into the folder `out`. Called again, it resumes, or returns the finished result.

    `catalog` saves listing `config.data` again. Each of `callbacks` gets every `Evaluation`, as
    it is made. Under torchrun, every process must call this, and the first calls the callbacks.
    """
    folder = RunFolder(Path(out))
    with joined(resolve_device(config.device)) as (processes, device):
        catalog = catalog or open_catalog(config.data)
        config, task = resolve(config, catalog, processes)
        folder.require_same_settings(config)
        data = prepare_data(config, task, catalog)
        with folder.locked() if processes.leads else nullcontext(), settings_restored(device):
            folder.require_same_settings(config)
            folder.require_same_data(task, data.fingerprints())
            if folder.result.exists():
                note(f"The run in {folder.path} is already finished.")
            else:
                learner = Learner(config, task, data.sources, device, processes)
                _train(learner, data, folder, callbacks)
        processes.wait_for_all()
    return read_result(folder.path)


def resolve(config: Config, catalog: Catalog, processes: Processes) -> tuple[Config, Task]:
    """The configuration with every name and default spelled out, as the run records it."""
    if config.benchmark not in (None, *BENCHMARKS):
        raise unknown("benchmark", str(config.benchmark), BENCHMARKS)
    config = config.replace(benchmark=config.benchmark or catalog.benchmark)
    task = plan_task(catalog, config)
    check_method(config, task, processes)
    settings = find_method(config.method, config.plugin).Settings(**config.method_settings)
    named_weights = config.weights in NAMED_WEIGHTS
    config = config.replace(
        data=catalog.location,
        target=task.targets,
        source_order=task.sources if config.source_order else (),
        backbone=tagged_name(config.backbone),
        weights=config.weights if named_weights else Path(config.weights).resolve(),
        method_settings=settings.model_dump(mode="json"),
    )
    return config, task


def prepare_data(config: Config, task: Task, catalog: Catalog) -> RunData:
    preprocessing = preprocessing_for(config.backbone, config.image_size, config.center_crop)
    return load_data(catalog, task, config, preprocessing)


def _train(
    learner: Learner, data: RunData, folder: RunFolder, callbacks: Sequence[Callback]
) -> None:
    config, task, network = learner.config, data.task, learner.method.network
    description = Description(
        config, task, data.store.preprocessing, network.architecture, data.fingerprints()
    )
    hardware = describe(learner.device)
    if learner.processes.count > 1:
        hardware = f"{learner.processes.count} processes, each on {hardware}"
    if learner.processes.leads:
        initial = backbone_fingerprint(network) if learner.method.context.pretrained else None
        provenance = {"weights_fingerprint": initial, "versions": _versions(), "hardware": hardware}
        folder.write_config(vars(description) | provenance)
    _announce(config, data, hardware)
    selector = Selector(learner, data.sources, task.classes)
    loop = Loop(learner, selector, folder, description, callbacks)
    try:
        loop.run()
    except Diverged as error:
        kept = f"{folder.best} holds the last good weights" if folder.best.exists() else None
        raise RunError(
            f"{error} Training stopped; {kept or 'no evaluation had been reached'}. "
            "Try a lower --lr, in a new --out folder."
        ) from error
    except torch.OutOfMemoryError as error:
        folder.forget_if_unstarted()
        raise RunError(
            "The GPU ran out of memory. Free some, or lower --batch-size or --image-size."
        ) from error
    if learner.processes.leads:
        write_json(folder.result, _result(loop, data, hardware))
        folder.drop_states()


def _result(loop: Loop, data: RunData, hardware: str) -> Result:
    """Score the selected weights. This is the only place where a run looks at its targets."""
    config, task, selector = loop.config, data.task, loop.selector
    selection = selector.best.selection
    assert selection is not None
    chance = chance_level([part.labels for part in data.sources.val], len(task.classes))
    if is_near_chance(selection.val_accuracy, chance):
        warn(
            f"Source validation accuracy, {selection.val_accuracy:.1%}, is near chance: always "
            f"naming one class scores {chance:.1%}. Check the labels, --lr, --steps, --weights "
            "and the method's settings."
        )
    selector.network.load_state_dict(selector.best.weights)
    logits = part_logits(selector.network, data.store, data.test, "Scoring the target")
    scores = {
        part.domain: score(values, part, task.classes, selection.threshold)
        for part, values in zip(data.test, logits, strict=True)
    }
    crops_from = "originals" if data.store.packed_copies is None else "cache"
    return Result(
        val_accuracy=selection.val_accuracy,
        target_accuracy=mean_over_domains(scores.values(), "accuracy"),
        h_score=mean_over_domains(scores.values(), "h_score"),
        h_score_oracle=mean_over_domains(scores.values(), "h_score_oracle"),
        auroc=mean_over_domains(scores.values(), "auroc"),
        threshold=selection.threshold,
        target_scores=scores,
        classes=task.classes,
        sources=task.sources,
        targets=task.targets,
        selected_step=selection.step,
        selection=SELECTION_RULES[config.average],
        split=task.split,
        crops_from=crops_from if config.basic_augment else None,
        precision="bfloat16" if loop.learner.method.context.bfloat16 else "float32",
        skipped_images=len(data.store.unreadable),
        data_fingerprint=data.copy_fingerprint(),
        weights_fingerprint=loop.folder.read_config()["weights_fingerprint"],
        step_ms=1e3 * loop.step_seconds / (config.steps - loop.first_step),
        hardware=hardware,
        config=config.model_dump(mode="json"),
    )


def _announce(config: Config, data: RunData, hardware: str) -> None:
    warn_of_gaps(data)
    simulated = " (simulated domains)" if config.data == "digits" else ""
    note(f"{config.data}{simulated}: {len(data.task.classes)} classes, {data.task.split} split")
    for train, val in zip(data.sources.train, data.sources.val, strict=True):
        note(f"  source {train.domain}: {len(train):,} training, {len(val):,} validation images")
    for part in data.test:
        note(f"  target {part.domain}: {len(part):,} images")
    note(
        f"Training {config.method} with augment {config.augment}: {config.backbone} at "
        f"{config.image_size} px, {config.steps:,} steps, on {hardware}"
    )


def _versions() -> dict[str, Any]:
    versions: dict[str, Any] = {"python": platform.python_version()}
    for package in ("edm-dg", "torch", "timm", "numpy", "pillow"):
        try:
            versions[package] = version(package)
        except PackageNotFoundError:  # Run from a checkout that was never installed.
            versions[package] = None
    return versions
