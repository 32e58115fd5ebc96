"""`fit`: from a configuration to a finished run folder."""

import logging
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter

from edm_train.base.devices import describe, resolve_device, settings_restored, without_autocast
from edm_train.base.errors import InputError, RunError, is_out_of_memory, warn
from edm_train.base.files import write_json
from edm_train.base.version import VERSION
from edm_train.config import Config, formats
from edm_train.data.catalog import UNLABELLED, Catalog
from edm_train.data.layouts.discover import open_catalog
from edm_train.data.partition import stacked
from edm_train.data.run_data import RunData
from edm_train.data.uses import independent_sets
from edm_train.methods import Context
from edm_train.networks.classifier import backbone_fingerprint
from edm_train.networks.extraction import Extractor
from edm_train.run import migrations
from edm_train.run.baseline import remember_sources
from edm_train.run.checkpoint import BEST, Description, Selection
from edm_train.run.folder import RunFolder
from edm_train.run.model import Model, load_checkpoint
from edm_train.run.result import EncoderChoice, RunResult
from edm_train.run.scores import Score, allowing_for_sets, mean_over_domains, score
from edm_train.training.encoder_choice import with_encoder
from edm_train.training.logs import TargetCurve, open_logs
from edm_train.training.loop import Callback, Loop
from edm_train.training.notices import announce, warn_of_gaps, warn_of_mirrors, warn_of_weaknesses
from edm_train.training.planning import classes_spoiled_by_flips, prepare_data, rules_for, spell_out
from edm_train.training.processes import Processes, process_group
from edm_train.training.rounds import review_round
from edm_train.training.selection import Criteria, Diverged, Selector
from edm_train.training.step import Learner, method_context
from edm_train.training.warm_start import load_start, with_start

log = logging.getLogger(__name__)

SELECTION_RULES = {
    "none": "best source validation accuracy",
    "ema": "best source validation accuracy of the moving average",
    "swad": "SWAD's average over a valley of source validation loss",
}


@dataclass(frozen=True)
class RunPlan:
    """What `fit` settles before it builds a network. Nothing after that changes any of it."""

    config: Config
    data: RunData
    stored: Description | None
    """That of the run in the folder, if this one resumes it."""
    start: Model | None
    """The run of `from_run`."""
    encoder_choice: EncoderChoice | None


def fit(
    config: Config | str | Path | None = None,
    out: str | Path | None = None,
    catalog: Catalog | None = None,
    *,
    callbacks: Sequence[Callback] = (),
    **settings: Any,
) -> Model:
    """Train into the folder `out`. Called again, it resumes, or returns the finished model.

    Args:
        config: The data, or a whole `Config`.
        out: The run's folder.
        catalog: The data, if it is already listed.
        callbacks: Each gets every `Evaluation` as it is made. Under torchrun, every process must
            call `fit`, and the first calls these.
        settings: Any fields of `Config`, such as `target`.
    """
    if out is None:
        raise InputError("Give `out`, the folder to write the run into.")
    config = _given_config(config, settings)
    folder = RunFolder(Path(out).expanduser())
    folder.require_writable()
    stored = folder.description()
    start = load_start(config)
    config = with_start(migrations.resumed(config, stored), start)
    rules = rules_for(stored)

    with process_group(resolve_device(config.device)) as (processes, device), without_autocast():
        catalog = catalog or open_catalog(config.data, replace(config.read_options, rules=rules))
        config, task = spell_out(config, catalog, processes, rules)
        recorded = None
        if stored:
            folder.compare_settings(stored.config, config)
            recorded = folder.image_table(stored)
        data = prepare_data(config, task, catalog, stored, recorded, start)

        with folder.locked() if processes.leads else nullcontext(), settings_restored(device):
            latest = folder.description()
            if latest != stored:  # Another process has written here since the first look.
                folder.require_same_settings(config)
            folder.require_same_data(data.task, data.fingerprints)
            if folder.result.exists():
                log.info(f"The run in {folder.path} is already finished.")
            else:
                with _failures_explained(folder):
                    config, data, choice = with_encoder(config, data, device)
                    plan = RunPlan(config, data, latest, start, choice)
                    _train(plan, folder, device, processes, callbacks)
        processes.wait_for_all()
    return load_checkpoint(folder.path, str(device))


def _given_config(config: Config | str | Path | None, settings: dict[str, Any]) -> Config:
    """`fit`'s arguments as one configuration."""
    start = settings.get("from_run")
    if isinstance(start, Model):
        settings = settings | {"from_run": start.folder if start.path.name == BEST else start.path}
    if isinstance(config, Config):
        return config.replace(**settings)
    data = {} if config is None else {"data": config}
    return Config(**data | settings)


def _train(
    plan: RunPlan,
    folder: RunFolder,
    device: torch.device,
    processes: Processes,
    callbacks: Sequence[Callback],
) -> None:
    config = plan.config
    data = plan.data
    hardware = describe(device)
    if processes.count > 1:
        hardware = f"{processes.count} processes, each on {hardware}"
    mirrored = classes_spoiled_by_flips(config, data)
    if processes.leads:
        warn_of_gaps(data, config.balance)
        warn_of_mirrors(mirrored)
        announce(config, data, hardware)

    context = _context(plan, folder, device)
    if config.frozen:  # Extract every image at once, so that one progress bar shows the whole wait.
        Extractor(context.architecture, device).table(data.store, stacked(data.parts)[0])
    in_effect = config.replace(flip=0.0) if mirrored else config
    learner = Learner(in_effect, data.task, data.sources, device, processes, context, plan.start)
    if caution := learner.augmentation.caution():
        warn(caution)
    network = learner.method.network
    description = Description(
        config=config,
        task=data.task,
        preprocessing=data.store.preprocessing,
        architecture=network.architecture,
        fingerprints=data.fingerprints,
        format_version=plan.stored.format_version if plan.stored else formats.FORMAT_VERSION,
    )
    if processes.leads:
        provenance = {
            "weights_fingerprint": backbone_fingerprint(network) if context.pretrained else None,
            "encoder_choice": plan.encoder_choice,
            "training_precision": learner.arithmetic,
            "mirrored_classes": mirrored,
            "versions": _versions(),
            "hardware": hardware,
        }
        folder.begin(description, data, provenance)

    if processes.leads and not config.frozen and config.eval_every < config.steps:
        at_every_evaluation = data.sources.val + ([] if config.trial is None else data.test)
        data.store.cache_views(stacked(at_every_evaluation)[0])
    selector = Selector(learner, data.sources, data.task, Criteria.of(config))
    curve = None if config.trial is None else TargetCurve(selector, data, folder)
    with open_logs(config, folder.path, processes.leads) as logs:
        loop = Loop(
            learner,
            selector,
            folder,
            description,
            steps=config.steps,
            eval_every=config.eval_every,
            save_interval=config.save_interval,
            callbacks=[curve, logs, *callbacks] if curve else [logs, *callbacks],
        )
        loop.run()
        if not processes.leads:
            return
        result = _result(plan, learner, selector, folder, loop.step_ms, hardware)
        if curve:
            result = replace(result, target_curve=curve.points())
        else:
            remember_sources(load_checkpoint(folder.path, str(device)), data.sources)
        write_json(folder.result, result)
        folder.drop_states()
        logs.finish(result)


def _context(plan: RunPlan, folder: RunFolder, device: torch.device) -> Context:
    task = plan.data.task
    if plan.stored is None:
        return method_context(plan.config, task, device, plan.start)
    began_in = formats.training_precision(folder.read_config())
    return method_context(plan.config, task, device, plan.start, plan.stored.architecture, began_in)


def _result(
    plan: RunPlan,
    learner: Learner,
    selector: Selector,
    folder: RunFolder,
    step_ms: float,
    hardware: str,
) -> RunResult:
    """Score the selected weights. Only a trial has looked at its targets' labels before."""
    config = plan.config
    data = plan.data
    selection = selector.best.selection
    assert selection is not None
    warn_of_weaknesses(selection, data, config.balance)
    scores = _target_scores(selector, selection, data)

    crops_from = "originals" if data.store.packed_copies is None else "cache"
    rule = "the converged head" if selector.keeps_last else SELECTION_RULES[config.average]
    precision = learner.arithmetic
    if config.frozen and precision == "float32":
        precision = Extractor.of(selector.network).precision
    provenance = folder.read_config()  # A resumed run reports what was found when it began.
    choice = provenance.get("encoder_choice")
    start = plan.start and replace(plan.start, device=learner.device)
    return RunResult(
        val_accuracy=selection.val_accuracy,
        target_accuracy=mean_over_domains(scores.values(), "accuracy"),
        h_score=mean_over_domains(scores.values(), "h_score"),
        h_score_oracle=mean_over_domains(scores.values(), "h_score_oracle"),
        auroc=mean_over_domains(scores.values(), "auroc"),
        unknown_accuracy=mean_over_domains(scores.values(), "unknown_accuracy"),
        threshold=selection.threshold,
        margin_threshold=selection.margin_threshold,
        target_scores=scores,
        classes=data.task.classes,
        sources=data.task.sources,
        targets=data.task.targets,
        selected_step=selection.step,
        selection=rule.replace("accuracy", "balanced accuracy") if config.balance else rule,
        split=data.task.split,
        crops_from=crops_from if config.basic_augment else None,
        precision=precision,
        skipped_images=len(data.store.unreadable),
        data_fingerprint=data.copy_fingerprint(),
        weights_fingerprint=provenance["weights_fingerprint"],
        step_ms=step_ms,
        hardware=hardware,
        config=config.model_dump(mode="json"),
        compiled=learner.compiled,
        target_labels=len(data.task.target_labels),
        teaching=review_round(config, data, selector.network, start),
        encoder_choice=choice and TypeAdapter(EncoderChoice).validate_python(choice),
    )


def _target_scores(selector: Selector, selection: Selection, data: RunData) -> dict[str, Score]:
    copies = {target.test.domain: len(target.copies) for target in data.targets}
    scores = {name: Score(0, 0, copies=count) for name, count in copies.items()}
    for part in filter(len, data.test):
        scores[part.domain] = replace(scores[part.domain], images=len(part), unknown_images=0)
    # A target without labels has nothing to be scored against, so the network never runs on it.
    parts = [part for part in data.test if (part.labels != UNLABELLED).any() or part.unknown.any()]
    logits_by_part = selector.logits(selector.network, parts, "Scoring the target", selection)
    for part, logits in zip(parts, logits_by_part, strict=True):
        found = score(logits, part, data.task.classes, selection.rejection)
        sets = independent_sets(data.target_store, part.rows, data.task.near_copies)
        found = allowing_for_sets(found, part, sets)
        scores[part.domain] = replace(found, copies=copies[part.domain])
    return scores


@contextmanager
def _failures_explained(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except Diverged as error:
        kept = f"{folder.best} holds the last good weights" if folder.best.exists() else None
        raise RunError(
            f"{error} Training stopped; {kept or 'no evaluation had been reached'}. "
            "Try a lower `lr`, in a new `out` folder."
        ) from error
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        place = "GPU" if isinstance(error, torch.OutOfMemoryError) else "machine"
        elsewhere = ", in a new `out` folder" if folder.has_started() else ""
        raise RunError(
            f"The {place} ran out of memory. Free some, or lower `batch_size` or `image_size`"
            f"{elsewhere}."
        ) from error


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "edm-dg": VERSION}
    for package in ("torch", "openvino", "timm", "transformers", "numpy", "pillow"):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
