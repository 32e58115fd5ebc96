"""`--from RUN`: starting from another run's settings and weights."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import torch

from edm_train.config import Config
from edm_train.console import note, warn
from edm_train.data.partition import Task
from edm_train.errors import InputError
from edm_train.methods import Method
from edm_train.models.backbones import tagged_name
from edm_train.models.networks import Classifier, classifiers
from edm_train.runs.checkpoint import Checkpoint, checkpoint_file, read_description

NETWORK_SETTINGS = {"backbone", "weights", "image_size", "center_crop", "keep_aspect"}
DATA_SETTINGS = {
    *("data", "target", "sources", "source_order", "max_images", "labels", "skip_unreadable"),
    *("holdout_domains", "max_sources", "target_informed"),
    *("setting", "class_split", "benchmark", "split", "split_seed", "val_fraction"),
    *("encoding", "path_column", "label_column", "domain_column", "pixel_range"),
}


def inherited(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that `given` takes from the run that it starts from, if it names one."""
    if not given.get("from_run"):
        return {}
    start = read_description(given["from_run"]).config
    names = NETWORK_SETTINGS | (set() if "preset" in given else {"preset", "frozen"})
    if Path(given.get("data", start.data)).resolve() == Path(start.data).resolve():
        names |= DATA_SETTINGS
    return start.model_dump(include=names - given.keys())


def with_start(config: Config) -> Config:
    """The settings, completed from the starting run's and checked against its network."""
    if not config.from_run:
        return config
    config = config.replace(**inherited(config.model_dump(exclude_unset=True)))
    file, start = checkpoint_file(config.from_run or ""), read_description(config.from_run or "")
    same_size = config.image_size == start.config.image_size or not start.config.frozen
    if tagged_name(config.backbone) != tagged_name(start.config.backbone) or not same_size:
        raise InputError(
            f"{config.from_run} holds {start.config.backbone} at {start.config.image_size} px. "
            "Leave out --backbone and --image-size to start from it."
        )
    freezes = config.frozen and not start.config.frozen
    weights = str(file.resolve()) if freezes else start.config.weights
    if config.weights not in (weights, start.config.weights):
        raise InputError("--from and --weights both give the initial weights. Leave one out.")
    return config.replace(from_run=Path(config.from_run or "").resolve(), weights=weights)


def check_held_out(config: Config, task: Task, fingerprints: Mapping[str, str]) -> None:
    """What the starting run trained on must not pass for unseen here."""
    if not config.from_run:
        return
    start = read_description(config.from_run)
    seen = [name for name in task.targets if name in start.task.sources]
    if seen and config.data == start.config.data:
        raise InputError(
            f"{config.from_run} was trained on {seen[0]}, so that is no unseen target. "
            "Choose another --target, or start from a run that held it out."
        )
    if seen:
        warn(f"{config.from_run} was trained on a domain named {seen[0]}, which may not be unseen.")
    if missed := start.task.target_labels.keys() - task.target_labels.keys():
        warn(
            f"{config.from_run} was trained on {len(missed):,} target images that --labels does "
            "not name here. If they are in this target, its score is too high."
        )
    shared = [name for name in task.sources if name in start.task.sources]
    if changed := [name for name in shared if fingerprints[name] != start.fingerprints[name]]:
        warn(
            f"{config.from_run} had other images or another split of {', '.join(changed)}. It may "
            "have trained on this run's validation images, whose accuracy would then be too high."
        )


@torch.no_grad()
def copy_weights(start: Checkpoint, method: Method, classes: Sequence[str]) -> None:
    """Every backbone of the method gets the run's; the networks that predict get its head too."""
    predicting = classifiers(method.network)
    for network, stored in zip(classifiers(method), cycle(classifiers(start.network))):
        _copy_backbone(stored, network)
        own, other = network.architecture, stored.architecture
        if network not in predicting:
            continue
        if (own.neck, own.normalised) != (other.neck, other.normalised):
            note(f"The head of {start.path.parent} reads other features, so a new one is trained.")
            continue
        if network.neck and stored.neck:
            network.neck.load_state_dict(stored.neck.state_dict())
        for row, name in enumerate(classes):
            if name in start.task.classes:
                network.head.weight[row] = stored.head.weight[start.task.classes.index(name)]
                network.head.bias[row] = stored.head.bias[start.task.classes.index(name)]


def _copy_backbone(stored: Classifier, network: Classifier) -> None:
    weights = stored.backbone.state_dict()
    if (encoder := stored.architecture.encoder) and not network.architecture.encoder:
        weights |= encoder.module(torch.device("cpu")).state_dict(prefix="encoder.")
    try:
        # Not strict: a frozen encoder has no weights to fill, and a new adapter starts as identity.
        network.backbone.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        raise InputError(
            f"The weights of {stored.architecture.backbone} fit only images of "
            f"{stored.architecture.image_size} px. Leave out --image-size."
        ) from error
