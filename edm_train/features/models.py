"""Anyone's model and images as a subject."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edm_train.base.errors import InputError
from edm_train.config import Config
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.features.live import with_pictures
from edm_train.features.origin import Origin
from edm_train.features.pictures import Pictures, blocks
from edm_train.features.subject import Subject
from edm_train.networks.head import Head

Domain = Any
"""A tensor of normalised images, or a torch `Dataset` of such images or of (image, label) pairs."""


def from_model(
    featurize: Callable[[Tensor], Tensor],
    sources: Mapping[str, Domain],
    targets: Mapping[str, Domain],
    *,
    training: Mapping[str, Domain] | None = None,
    head: nn.Linear | None = None,
    classes: Sequence[str] | None = None,
    compared: int = 1,
    name: str = "the model",
) -> Subject:
    """A subject from any function of images. Its features are kept in memory only.

    Args:
        featurize: From a batch of images to one row each. A module must be in evaluation mode.
        sources: Each source's images that the model was not trained on, without augmentation.
        targets: Each target's images, labelled or not.
        training: Each source's training images, which `bound` needs.
        head: The layer from features to logits, which `forecast`, `bound` and `lipschitz` need.
        classes: The names of the labels 0, 1, …
        compared: How many checkpoints were compared on `sources` to choose this one.
        name: What reports and messages call it.
    """
    training = training or {}
    if not sources or sources.keys() & targets.keys() or training.keys() - sources.keys():
        raise InputError(
            "Give at least one source, no domain twice, and `training` of sources only."
        )
    module = featurize if isinstance(featurize, nn.Module) else None
    layers = layers_of(featurize)
    if any(layer.training for layer in layers):
        raise InputError("The featurizer is in training mode. Call eval() on it first.")
    device = next((weight.device for layer in layers for weight in layer.parameters()), None)

    by_use = {"val": sources, "train": training, "test": targets}
    datasets = []
    domain_and_use = []
    for use_name, domains in by_use.items():
        for domain_name, dataset in domains.items():
            if not len(dataset):
                raise InputError(
                    f"Domain '{domain_name}' has no images. Add some, or leave it out."
                )
            datasets.append(dataset)
            domain_and_use.append((domain_name, use_name))
    items: Any = torch.utils.data.ConcatDataset(datasets)
    label = np.array([image_and_label(items[row])[1] for row in range(len(items))])
    domain, use = np.repeat(domain_and_use, [len(dataset) for dataset in datasets], axis=0).T

    def images(rows: np.ndarray) -> Tensor:
        batch = [image_and_label(items[row])[0] for row in rows.tolist()]
        shapes = {image.shape for image in batch}
        if len(shapes) > 1 or not all(image.is_floating_point() for image in batch):
            raise InputError("Images must be normalised floating-point tensors of one shape.")
        return torch.stack(batch).to(device)

    @cache
    def preprocessing() -> Preprocessing:
        return guess_preprocessing(images, np.flatnonzero(use != "test"))

    network = None if module is None or head is None else nn.Sequential(module, head).eval()
    pictures = Pictures(images, preprocessing, featurize)
    table = Subject(
        name=name,
        domain=domain,
        use=use,
        label=label,
        classes=class_names(datasets, classes, label, head),
        features=pictures.features(np.arange(len(items))),
        head=None if head is None else head_arrays(head),
        compared=compared,
        origin=Origin(network=network),
    )
    return with_pictures(table, pictures, Config(data="none"))


def layers_of(featurize: Callable[[Tensor], Tensor]) -> list[nn.Module]:
    """Those of a module, or of the module whose bound method this is. A function has none."""
    owner = getattr(featurize, "__self__", featurize)
    return [*owner.modules()] if isinstance(owner, nn.Module) else []


def guess_preprocessing(
    images: Callable[[np.ndarray], Tensor], source_rows: np.ndarray
) -> Preprocessing:
    """How the images were normalised, which an augmentation has to undo.

    Unless they lie in [0, 1], each channel's extremes in the sources are taken as black and white.
    """
    batches = map(images, blocks(source_rows))
    extremes = [batch.transpose(0, 1).flatten(1).float().aminmax(dim=1) for batch in batches]
    black = torch.stack([each.min for each in extremes]).amin(0)
    white = torch.stack([each.max for each in extremes]).amax(0)
    if black.min() >= 0 and white.max() <= 1:
        black = torch.zeros_like(black)
        white = torch.ones_like(white)
    span = (white - black).clamp_min(1e-6)  # A channel may be constant.
    mean = tuple((-black / span).tolist())
    std = tuple((1 / span).tolist())
    return Preprocessing(images(np.arange(1)).shape[-1], mean=mean, std=std)


def image_and_label(item: Any) -> tuple[Tensor, int]:
    """From an item of a data set. An image that comes alone gets the label −1."""
    parts = item if isinstance(item, tuple | list) else [item]
    label = int(parts[1]) if len(parts) > 1 else -1
    return torch.as_tensor(parts[0]), label


def class_names(
    datasets: list[Domain], given: Sequence[str] | None, labels: np.ndarray, head: nn.Linear | None
) -> tuple[str, ...]:
    """The names that were given, or else those that the data sets list, or else numbers."""
    listed = {tuple(dataset.classes) for dataset in datasets if hasattr(dataset, "classes")}
    if len(listed) > 1:
        raise InputError(
            "The data sets list different classes, so one label would mean different things. "
            "Give every domain the same class folders."
        )
    count = labels.max() + 1 if head is None else head.out_features
    names = tuple(map(str, given or next(iter(listed), range(count))))
    if labels.max() >= len(names) or (head is not None and count != len(names)):
        raise InputError(
            f"There are {len(names)} classes, {count} outputs and labels up to {labels.max()}. "
            "Number the classes from 0, and use −1 for an image without a known class."
        )
    return names


def head_arrays(layer: nn.Linear) -> Head:
    bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias
    return Head(layer.weight.float().numpy(force=True), bias.float().numpy(force=True))
