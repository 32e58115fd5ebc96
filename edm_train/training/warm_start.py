"""`from_run`: starting from another run's settings and weights, and what a round gained."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import torch

from edm_train.base.errors import InputError
from edm_train.config import Config
from edm_train.config.settings import (
    CHOICE_OF_SOURCES,
    DATA_SETTINGS,
    NETWORK_SETTINGS,
    READING_SETTINGS,
)
from edm_train.data.images.store import hex_digests
from edm_train.data.layouts.discover import open_catalog
from edm_train.data.partition import stacked
from edm_train.data.run_data import RunData
from edm_train.methods import Method
from edm_train.networks.backbones import tagged_name
from edm_train.networks.classifier import Classifier, Network, classifiers
from edm_train.networks.extraction import Extractor, Images
from edm_train.networks.head_problem import weighting_of
from edm_train.run.logits import outputs
from edm_train.run.model import Model, load_checkpoint
from edm_train.run.teaching import Round, review
from edm_train.training.solving import problem_of

log = logging.getLogger(__name__)

SAMPLE = 1_000
"""About the most images that a round's review passes through a network."""


def with_start(config: Config) -> Config:
    """The settings, completed from the starting run's and checked against its network."""
    if not config.from_run:
        return config
    start, given = load_checkpoint(config.from_run), config.model_fields_set
    stored = start.config
    names = NETWORK_SETTINGS | (set() if "preset" in given else {"preset", "frozen", "precision"})
    is_same_data = absolute(config.data or stored.data) == absolute(stored.data)
    if not is_same_data and _has_sources_of(start, config):
        names |= READING_SETTINGS
        is_same_data = not absolute(stored.data).exists()  # It has moved.
    if is_same_data:
        names |= DATA_SETTINGS
        if seen := [name for name in config.target if name in start.sources]:
            raise InputError(
                f"{config.from_run} was trained on {seen[0]}, so that is no unseen target. "
                "Choose another `target`, or start from a run that held it out."
            )
        if config.target and not given & CHOICE_OF_SOURCES:  # Its old target stays held out.
            config = config.replace(**dict.fromkeys(CHOICE_OF_SOURCES) | {"sources": start.sources})
    config = config.replace(**stored.model_dump(include=names - config.model_fields_set))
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
    return config.replace(from_run=absolute(str(config.from_run)), weights=weights)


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


def review_round(config: Config, data: RunData, network: Network) -> Round | None:
    """What the run's new target labels gained, where that can be told without flattery."""
    start = load_checkpoint(config.from_run, config.device) if config.from_run else None
    classes, taught, store = data.task.classes, data.sources.taught, data.store
    known = start.task.target_labels if start else {}
    is_new = ~np.isin(hex_digests(store)[taught.rows], list(known))
    # Features that were trained on the labels would give them away, so then the start's serve.
    is_fixed = config.frozen and not network.architecture.adapter
    judge = start.network if start and not is_fixed else network
    if not is_new.any() or not (is_fixed or start):
        return None

    def run(own: Network, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return outputs(Extractor.of(own.eval()), Images.of(store, rows))

    before, changed = np.full(len(taught), -1), None
    if start and start.classes == classes:
        answers = run(start.network, taught.rows)[1].argmax(axis=1)
        before = np.where(is_new, answers, -1)
        if len(others := stacked(data.test)[0]):
            others = others[:: len(others) // SAMPLE + 1]
            old, new = (run(own, others)[1] for own in (start.network, network))
            changed = float(np.mean(old.argmax(axis=1) != new.argmax(axis=1)))

    sources = data.sources.train
    step = 1 if config.frozen else sum(map(len, sources)) // SAMPLE + 1
    parts = [*(part.take(np.arange(0, len(part), step)) for part in sources), taught]
    features, _ = run(judge, stacked(parts)[0])
    problem = problem_of(parts, features, len(classes), weighting_of(config))
    counts = np.where(problem.is_taught, 1, step)
    problem = replace(problem, penalty=config.penalty, counts=counts)
    return review(problem, classes, before, changed, data.sources.clusters[taught.rows])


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
