"""`fit`: from a configuration to a finished run folder."""

import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edm_train.config import Config
from edm_train.console import note, warn
from edm_train.data.catalog import Catalog
from edm_train.data.discover import open_catalog
from edm_train.data.run_data import RunData, warn_of_gaps
from edm_train.devices import describe, resolve_device, settings_restored
from edm_train.errors import RunError, is_out_of_memory
from edm_train.files import write_json
from edm_train.frozen.extraction import feature_table
from edm_train.models.networks import backbone_fingerprint
from edm_train.runs.checkpoint import Description
from edm_train.runs.folder import RunFolder
from edm_train.runs.result import Result, read_result
from edm_train.training.domain_lines import domain_lines
from edm_train.training.logs import open_logs
from edm_train.training.loop import Callback, Loop
from edm_train.training.outcome import result_of
from edm_train.training.planning import prepare_data, resolve
from edm_train.training.processes import Processes, joined
from edm_train.training.selection import Diverged, Selector
from edm_train.training.step import Learner, method_context
from edm_train.training.target_curve import TargetCurve
from edm_train.training.warm_start import check_held_out, with_start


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
    folder, config = RunFolder(Path(out)), with_start(config)
    folder.require_writable()
    config = folder.with_stored_view(config)
    with joined(resolve_device(config.device)) as (processes, device):
        catalog = catalog or open_catalog(config.data, config.read_options)
        config, task = resolve(config, catalog, processes)
        folder.require_same_settings(config)
        data = prepare_data(config, task, catalog, folder.preprocessing())
        check_held_out(config, task, data.fingerprints())
        with folder.locked() if processes.leads else nullcontext(), settings_restored(device):
            folder.require_same_settings(config)
            folder.require_same_data(task, data.fingerprints())
            if folder.result.exists():
                note(f"The run in {folder.path} is already finished.")
            else:
                with _failures_explained(folder):
                    _train(config, data, folder, device, processes, callbacks)
        processes.wait_for_all()
    return read_result(folder.path)


def _train(
    config: Config,
    data: RunData,
    folder: RunFolder,
    device: torch.device,
    processes: Processes,
    callbacks: Sequence[Callback],
) -> None:
    task, hardware = data.task, describe(device)
    if processes.count > 1:
        hardware = f"{processes.count} processes, each on {hardware}"
    _announce(config, data, hardware)
    if config.frozen and (encoder := method_context(config, task).architecture.encoder):
        folder.require_same_encoder(encoder)
        # All at once, so that the time it announces is the whole wait.
        feature_table(encoder, data.store, np.concatenate([p.rows for p in data.parts]), device)
    learner = Learner(config, task, data.sources, device, processes)
    if caution := learner.augmentation.caution():
        warn(caution)
    network = learner.method.network
    description = Description(
        config, task, data.store.preprocessing, network.architecture, data.fingerprints()
    )
    if processes.leads:
        initial = backbone_fingerprint(network) if learner.method.context.pretrained else None
        provenance = {"weights_fingerprint": initial, "versions": _versions(), "hardware": hardware}
        folder.write_config(vars(description) | provenance)
    selector = Selector(learner, data.sources, task.classes)
    curve = TargetCurve(selector, data, folder)
    curves = [curve] * (config.trial is not None)
    scored = sum(map(len, data.test)) * (1 + len(curves) * (config.steps // config.eval_every))
    with open_logs(config, folder.path, processes.leads) as logs:
        loop = Loop(learner, selector, folder, description, [*curves, logs, *callbacks], scored)
        loop.run()
        if processes.leads:
            result = result_of(loop, data, hardware)
            result = replace(result, target_curve=curve.points()) if curves else result
            write_json(folder.result, result)
            folder.drop_states()
            logs.finish(result)


@contextmanager
def _failures_explained(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except Diverged as error:
        kept = f"{folder.best} holds the last good weights" if folder.best.exists() else None
        raise RunError(
            f"{error} Training stopped; {kept or 'no evaluation had been reached'}. "
            "Try a lower --lr, in a new --out folder."
        ) from error
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        place = "GPU" if isinstance(error, torch.OutOfMemoryError) else "machine"
        elsewhere = ", in a new --out folder" if folder.has_started() else ""
        raise RunError(
            f"The {place} ran out of memory. Free some, or lower --batch-size or --image-size"
            f"{elsewhere}."
        ) from error


def _announce(config: Config, data: RunData, hardware: str) -> None:
    warn_of_gaps(data, config.balance)
    simulated = " (simulated domains)" if config.data == "digits" else ""
    note(f"{config.data}{simulated}: {len(data.task.classes)} classes, {data.task.split} split")
    for line in domain_lines(config, data):
        note(f"  {line}")
    if labelled := len(data.task.target_labels):
        note(f"  {labelled:,} more target images are labelled, trained on and not scored")
    note(
        f"Training {config.method} with augment {config.augment}: "
        f"{'a head on frozen ' if config.frozen else ''}{config.backbone} at {config.image_size} "
        f"px, {config.steps:,} steps, on {hardware}"
    )


def _versions() -> dict[str, Any]:
    versions: dict[str, Any] = {"python": platform.python_version()}
    for package in ("edm-dg", "torch", "timm", "transformers", "numpy", "pillow"):
        try:
            versions[package] = version(package)
        except PackageNotFoundError:  # Run from a checkout that was never installed.
            versions[package] = None
    return versions
