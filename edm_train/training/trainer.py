"""`fit`: from a configuration to a finished run folder."""

import logging
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter

from edm_train.base.devices import describe, resolve_device, settings_restored, without_autocast
from edm_train.base.errors import InputError, RunError, is_out_of_memory, warn
from edm_train.base.files import write_json
from edm_train.base.words import counted, some
from edm_train.config import Config, formats
from edm_train.data.catalog import UNLABELLED, Catalog
from edm_train.data.domains import class_counts, imbalance_warning
from edm_train.data.layouts.discover import open_catalog
from edm_train.data.partition import Part, stacked
from edm_train.data.run_data import RunData
from edm_train.networks.classifier import backbone_fingerprint
from edm_train.networks.extraction import Extractor
from edm_train.run import migrations
from edm_train.run.baseline import remember_sources
from edm_train.run.checkpoint import BEST, Description, Selection
from edm_train.run.folder import RunFolder
from edm_train.run.model import Model, load_checkpoint
from edm_train.run.result import EncoderChoice, Result
from edm_train.run.scores import Score, chance_level, is_near_chance, mean_over_domains, score
from edm_train.training.encoder_choice import with_encoder
from edm_train.training.logs import TargetCurve, open_logs
from edm_train.training.loop import Callback, Loop
from edm_train.training.planning import prepare_data, resolve, rules_for
from edm_train.training.processes import Processes, joined
from edm_train.training.selection import Diverged, Selector
from edm_train.training.step import Learner, method_context
from edm_train.training.warm_start import review_round, with_start

log = logging.getLogger(__name__)

MOST_LISTED = 8
MOST_IN_A_BATCH = 16
"""With more sources than this in every batch, the user hears of `domains_per_batch`."""
SELECTION_RULES = {
    "none": "best source validation accuracy",
    "ema": "best source validation accuracy of the moving average",
    "swad": "SWAD's average over a valley of source validation loss",
}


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
    if isinstance(start := settings.get("from_run"), Model):
        settings["from_run"] = start.folder if start.path.name == BEST else start.path
    if not isinstance(config, Config):
        config = Config(**({} if config is None else {"data": config}) | settings)
    folder = RunFolder(Path(out).expanduser())
    folder.require_writable()
    stored = folder.description()
    config = with_start(migrations.resumed(config.replace(**settings), stored))
    options = replace(config.read_options, rules=rules_for(stored))
    with joined(resolve_device(config.device)) as (processes, device), without_autocast():
        catalog = catalog or open_catalog(config.data, options)
        config, task = resolve(config, catalog, processes, stored)
        folder.require_same_settings(config)
        recorded = folder.image_table(stored) if stored else None
        data = prepare_data(config, task, catalog, stored, recorded)
        with folder.locked() if processes.leads else nullcontext(), settings_restored(device):
            folder.require_same_settings(config)
            folder.require_same_data(data.task, data.fingerprints)
            if folder.result.exists():
                log.info(f"The run in {folder.path} is already finished.")
            else:
                with _failures_explained(folder):
                    config, data, choice = with_encoder(config, data, device)
                    _train(config, data, choice, folder, device, processes, callbacks)
        processes.wait_for_all()
    return load_checkpoint(folder.path, str(device))


def _train(
    config: Config,
    data: RunData,
    choice: EncoderChoice | None,
    folder: RunFolder,
    device: torch.device,
    processes: Processes,
    callbacks: Sequence[Callback],
) -> None:
    task, hardware, stored = data.task, describe(device), folder.description()
    if processes.count > 1:
        hardware = f"{processes.count} processes, each on {hardware}"
    if processes.leads:
        _warn_of_gaps(data, config.balance)
        log.info("\n  ".join(_announcement(config, data)))
        log.info(
            f"Training {config.method} with augment {config.augment}: "
            f"{'a head on frozen ' if config.frozen else ''}{config.backbone} at "
            f"{config.image_size} px, on {hardware}"
        )
    if stored:
        began_in = formats.training_precision(folder.read_config())
        context = method_context(config, task, device, stored.architecture, began_in)
    else:
        context = method_context(config, task, device)
    if config.frozen:  # All at once, so that its progress bar shows the whole wait.
        Extractor(context.architecture, device).table(data.store, stacked(data.parts)[0])
    learner = Learner(config, task, data.sources, device, processes, context)
    if caution := learner.augmentation.caution():
        warn(caution)
    network = learner.method.network
    began = stored.format_version if stored else formats.FORMAT_VERSION
    description = Description(
        config, task, data.store.preprocessing, network.architecture, data.fingerprints, began
    )
    if processes.leads:
        initial = backbone_fingerprint(network) if learner.method.context.pretrained else None
        provenance = {
            "weights_fingerprint": initial,
            "encoder_choice": choice,
            "training_precision": "bfloat16" if context.bfloat16 else "float32",
            "versions": _versions(),
            "hardware": hardware,
        }
        folder.begin(description, data, provenance)
    selector = Selector(learner, data.sources, task.classes)
    curve = TargetCurve(selector, data, folder)
    curves = [] if config.trial is None else [curve]
    with open_logs(config, folder.path, processes.leads) as logs:
        loop = Loop(learner, selector, folder, description, [*curves, logs, *callbacks])
        loop.run()
        if processes.leads:
            result = _result(loop, data, hardware)
            result = replace(result, target_curve=curve.points()) if curves else result
            if config.trial is None:
                remember_sources(load_checkpoint(folder.path, str(device)), data.sources)
            write_json(folder.result, result)
            folder.drop_states()
            logs.finish(result)


def _result(loop: Loop, data: RunData, hardware: str) -> Result:
    """Score the selected weights. Only a trial has looked at its targets' labels before."""
    config, task, selector = loop.config, data.task, loop.selector
    selection = selector.best.selection
    assert selection is not None
    _warn_of_weaknesses(selection, data, config.balance)
    copies = {target.test.domain: len(target.copies) for target in data.targets}
    scores = {name: Score(0, 0, copies=count) for name, count in copies.items()}
    for part in filter(len, data.test):  # One without labels has no score, and so needs no pass.
        scores[part.domain] = replace(scores[part.domain], images=len(part), unknown_images=0)
    parts = [part for part in data.test if (part.labels != UNLABELLED).any() or part.unknown.any()]
    logits = selector.logits(selector.network, parts, "Scoring the target", selection)
    for part, values in zip(parts, logits, strict=True):
        found = score(values, part, task.classes, selection.rejection)
        scores[part.domain] = replace(found, copies=copies[part.domain])
    crops_from = "originals" if data.store.packed_copies is None else "cache"
    rule = "the converged head" if selector.keeps_last else SELECTION_RULES[config.average]
    provenance = loop.folder.read_config()
    choice = provenance.get("encoder_choice")
    precision = "bfloat16" if loop.learner.method.context.bfloat16 else "float32"
    if config.frozen and precision == "float32":
        precision = Extractor.of(selector.network).precision
    return Result(
        val_accuracy=selection.val_accuracy,
        target_accuracy=mean_over_domains(scores.values(), "accuracy"),
        h_score=mean_over_domains(scores.values(), "h_score"),
        h_score_oracle=mean_over_domains(scores.values(), "h_score_oracle"),
        auroc=mean_over_domains(scores.values(), "auroc"),
        unknown_accuracy=mean_over_domains(scores.values(), "unknown_accuracy"),
        threshold=selection.threshold,
        margin_threshold=selection.margin_threshold,
        target_scores=scores,
        classes=task.classes,
        sources=task.sources,
        targets=task.targets,
        selected_step=selection.step,
        selection=rule.replace("accuracy", "balanced accuracy") if config.balance else rule,
        split=task.split,
        crops_from=crops_from if config.basic_augment else None,
        precision=precision,
        skipped_images=len(data.store.unreadable),
        data_fingerprint=data.copy_fingerprint(),
        weights_fingerprint=provenance["weights_fingerprint"],
        step_ms=1e3 * loop.step_seconds / (config.steps - loop.first_step),
        hardware=hardware,
        config=config.model_dump(mode="json"),
        compiled=loop.learner.compiled,
        target_labels=len(task.target_labels),
        teaching=review_round(config, data, selector.network),
        encoder_choice=choice and TypeAdapter(EncoderChoice).validate_python(choice),
    )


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


def _announcement(config: Config, data: RunData) -> Iterator[str]:
    """The run's domains: one by one, or in sum where there are many."""
    task, train, val = data.task, data.sources.train, data.sources.val
    simulated = " (simulated domains)" if config.data == "digits" else ""
    yield f"{config.data}{simulated}: {len(task.classes)} classes, {task.split} split"
    yield from _sizes("source", train, val)
    yield from _sizes("target", data.test)
    if copies := int((data.table.use == "copy").sum()):
        yield f"{counted(copies, 'image')} left out of the scores, as copies or by their group"
    if labelled := len(task.target_labels):
        yield f"{counted(labelled, 'labelled target image')} trained on, and not scored"
    count = config.batch_domains(len(data.sources.training_parts))
    step = f"each step takes {count * config.batch_size:,} images, from {count:,} sources"
    if count < len(data.sources.training_parts):
        yield f"{step} drawn at random"
    elif count > MOST_IN_A_BATCH and not config.frozen:
        yield f"{step}; `domains_per_batch=4` would take less time and memory"


def _sizes(role: str, parts: Sequence[Part], val: Sequence[Part] = ()) -> Iterator[str]:
    lines = {f"{role} {part.domain}": slice(at, at + 1) for at, part in enumerate(parts)}
    if len(parts) > MOST_LISTED:
        names = some([part.domain for part in parts], 2)
        lines = {f"{len(parts):,} {role}s ({names})": slice(None)}
    for title, own in lines.items():
        held_out = f" training, {sum(map(len, val[own])):,} validation" if val else ""
        yield f"{title}: {sum(map(len, parts[own])):,}{held_out} images"


def _warn_of_gaps(data: RunData, balance: bool) -> None:
    """Name what would otherwise change a score silently."""
    catalog, task = data.store.catalog, data.task
    if (heavy := imbalance_warning(class_counts(catalog, task.sources))) and not balance:
        warn(heavy)
    for part in data.test:
        if task.class_split is None and part.unknown.any():
            warn(
                f"{part.unknown.sum()} images of {part.domain} are of classes that no source has. "
                'Accuracy leaves them out; `setting="open"` scores their rejection.'
            )


def _warn_of_weaknesses(selection: Selection, data: RunData, balance: bool) -> None:
    chance = chance_level([part.labels for part in data.sources.val], len(data.task.classes))
    if is_near_chance(selection.val_accuracy, chance):
        warn(
            f"Source validation accuracy, {selection.val_accuracy:.1%}, is near chance: always "
            f"naming one class scores {chance:.1%}. Check the labels, `lr`, `steps`, `weights` "
            "and the method's settings."
        )
    if named := [f"{name} (0 of {count:,})" for name, count in selection.never_right.items()]:
        remedy = "Add images of them" + ("." if balance else ", or try `balance`.")
        warn(f"On source validation, the model never gets these right: {some(named)}. {remedy}")


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("edm-dg", "torch", "openvino", "timm", "transformers", "numpy", "pillow"):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
