"""`from_run`: starting from another run's settings and weights."""

import logging
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import torch

from edm_train.base.errors import InputError
from edm_train.config import Config
from edm_train.config.settings import (
    CHOICE_OF_SOURCES,
    DATA_SETTINGS,
    NETWORK_SETTINGS,
    READING_SETTINGS,
)
from edm_train.data.layouts.discover import open_catalog
from edm_train.methods import Method
from edm_train.networks.backbones import tagged_name
from edm_train.networks.classifier import Classifier, classifiers
from edm_train.run.model import Model, load_checkpoint

log = logging.getLogger(__name__)


def load_start(config: Config) -> Model | None:
    """The run that `from_run` names, if any."""
    return load_checkpoint(config.from_run, "cpu") if config.from_run else None


def with_start(config: Config, start: Model | None) -> Config:
    """The settings, completed from the starting run's and checked against its network."""
    if start is None:
        return config
    given = config.model_fields_set
    former = start.config

    inherited = set(NETWORK_SETTINGS)
    if "preset" not in given:
        inherited |= {"preset", "frozen", "precision"}
    is_same_data = absolute(config.data or former.data) == absolute(former.data)
    if not is_same_data and _has_sources_of(start, config):
        inherited |= READING_SETTINGS
        is_same_data = not absolute(former.data).exists()  # The data has moved.
    if is_same_data:
        inherited |= DATA_SETTINGS
        config = _with_sources_of(start, config)
    config = config.replace(**former.model_dump(include=inherited - config.model_fields_set))

    if former.new_classes:
        new_classes = dict.fromkeys([*former.new_classes, *(config.new_classes or ())])
        config = config.replace(new_classes=list(new_classes))

    _require_same_network(config, former)
    # A run that freezes a fine-tuned backbone takes that run's checkpoint as its encoder.
    weights = str(start.path.resolve()) if config.frozen and not former.frozen else former.weights
    if config.weights not in (weights, former.weights):
        raise InputError("`from_run` and `weights` both give the initial weights. Leave one out.")
    if start.task.target_labels and "eval_every" not in given:
        # As with `labels`: source validation cannot see what the target's labels add.
        config = config.replace(eval_every=config.steps)
    return config.replace(from_run=absolute(str(config.from_run)), weights=weights)


def _with_sources_of(start: Model, config: Config) -> Config:
    """Given a new target, keep the starting run's sources, so that its old one stays held out."""
    if seen := [name for name in config.target if name in start.sources]:
        raise InputError(
            f"{config.from_run} was trained on {seen[0]}, so that is no unseen target. "
            "Choose another `target`, or start from a run that held it out."
        )
    if not config.target or config.model_fields_set & CHOICE_OF_SOURCES:
        return config
    return config.replace(sources=start.sources, holdout_domains=None, max_sources=None)


def _require_same_network(config: Config, former: Config) -> None:
    is_resized = former.frozen and config.image_size != former.image_size
    if tagged_name(config.backbone) != tagged_name(former.backbone) or is_resized:
        raise InputError(
            f"{config.from_run} holds {former.backbone} at {former.image_size} px. "
            "Leave out `backbone` and `image_size` to start from it."
        )


def _has_sources_of(start: Model, config: Config) -> bool:
    """Whether the data, read as the starting run read its own, has all that run's sources."""
    unsaid = READING_SETTINGS - config.model_fields_set
    alike = config.replace(**start.config.model_dump(include=unsaid))
    try:
        catalog = open_catalog(alike.data, alike.read_options)
    except InputError:
        return False
    return all(map(catalog.has_domain, start.sources))


def absolute(path: str) -> Path:
    return Path(path).expanduser().resolve()


@torch.no_grad()
def copy_weights(start: Model, method: Method, classes: Sequence[str]) -> None:
    """Every backbone of the method gets the run's; the networks that predict get its head too."""
    predicting = classifiers(method.network)
    # Not `start.network`, which would stay in memory for as long as the new run trains.
    for network, stored in zip(classifiers(method), cycle(classifiers(start.new_network()))):
        _copy_backbone(stored, network)
        if network not in predicting:
            continue
        new = network.architecture
        old = stored.architecture
        if new.neck != old.neck or new.normalised != old.normalised:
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
    encoder = stored.architecture.encoder
    if encoder and not network.architecture.encoder:
        weights |= encoder.module(torch.device("cpu")).state_dict(prefix="encoder.")
    try:
        # Not strict: a frozen encoder has no weights to fill, and a new adapter starts as identity.
        network.backbone.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        raise InputError(
            f"The weights of {stored.architecture.backbone} fit only images of "
            f"{stored.architecture.image_size} px. Leave out `image_size`."
        ) from error
