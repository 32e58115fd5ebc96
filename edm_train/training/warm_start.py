"""`from_run`: starting from another run's settings and weights."""

import logging
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import torch

from edm_train.config import Config
from edm_train.errors import InputError
from edm_train.methods import Method
from edm_train.model import Model, load_checkpoint
from edm_train.models.backbones import tagged_name
from edm_train.models.networks import Classifier, classifiers

log = logging.getLogger(__name__)

NETWORK_SETTINGS = {"backbone", "weights", "image_size", "center_crop", "keep_aspect"}
DATA_SETTINGS = {
    *("data", "target", "sources", "source_order", "max_images", "skip_unreadable"),
    *("holdout_domains", "max_sources", "target_informed"),
    *("setting", "class_split", "benchmark", "split", "split_seed", "val_fraction"),
    *("encoding", "path_column", "label_column", "domain_column", "group_column", "pixel_range"),
}


def inherited(given: Mapping[str, Any]) -> dict[str, Any]:  # FORWARD
    return {}


def with_start(config: Config) -> Config:
    """The settings, completed from the starting run's and checked against its network."""
    if not config.from_run:
        return config
    start, given = load_checkpoint(config.from_run), config.model_fields_set
    stored = start.config
    names = NETWORK_SETTINGS | (set() if "preset" in given else {"preset", "frozen"})
    if Path(config.data or stored.data).expanduser().resolve() == Path(stored.data).resolve():
        names |= DATA_SETTINGS
    config = config.replace(**stored.model_dump(include=names - given))
    same_size = config.image_size == stored.image_size or not stored.frozen
    if tagged_name(config.backbone) != tagged_name(stored.backbone) or not same_size:
        raise InputError(
            f"{config.from_run} holds {stored.backbone} at {stored.image_size} px. "
            "Leave out `backbone` and `image_size` to start from it."
        )
    weights = str(start.path.resolve()) if config.frozen and not stored.frozen else stored.weights
    if config.weights not in (weights, stored.weights):
        raise InputError("`from_run` and `weights` both give the initial weights. Leave one out.")
    if start.task.target_labels and "eval_every" not in given:
        config = config.replace(eval_every=config.steps)  # As with `labels`.
    return config.replace(
        from_run=Path(str(config.from_run)).expanduser().resolve(), weights=weights
    )


@torch.no_grad()
def copy_weights(start: Model, method: Method, classes: Sequence[str]) -> None:
    """Every backbone of the method gets the run's; the networks that predict get its head too."""
    predicting = classifiers(method.network)
    for network, stored in zip(classifiers(method), cycle(classifiers(start.network))):
        _copy_backbone(stored, network)
        own, other = network.architecture, stored.architecture
        if network not in predicting:
            continue
        if (own.neck, own.normalised) != (other.neck, other.normalised):
            log.info(f"The head of {start.folder} reads other features, so a new one is trained.")
            continue
        if network.neck and stored.neck:
            network.neck.load_state_dict(stored.neck.state_dict())
        for row, name in enumerate(classes):
            if name in start.classes:
                network.head.weight[row] = stored.head.weight[start.classes.index(name)]
                network.head.bias[row] = stored.head.bias[start.classes.index(name)]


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
            f"{stored.architecture.image_size} px. Leave out `image_size`."
        ) from error
