"""Reaching inside a backbone: what BatchNorm normalises together, and a layer's output."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from edm_train.base.errors import InputError
from edm_train.methods.batch import Batch
from edm_train.networks.classifier import Classifier

FROZEN_HELP = "frozen keeps the pretrained statistics, and means pooled without pretrained weights."

BatchNorm = Annotated[
    Literal["pooled", "per-domain", "frozen"],
    Field(description=f"One pass over the whole batch, or one for each domain. {FROZEN_HELP}"),
]
"""The type of a method's `batch_norm` setting, which `Method.features` obeys."""


def passes(batch: Batch, batch_norm: str) -> list[Batch]:
    """The parts of a batch that go through a network one at a time."""
    if batch_norm == "per-domain":
        return batch.groups()
    if batch_norm == "synthetic-apart" and batch.synthetic is not None:
        return [batch.real, batch.synthetic]
    return [batch]


def freeze_statistics(module: nn.Module) -> None:
    """Normalise by the running statistics until the next `train()`. Scale and shift still learn."""
    for layer in _layers(module):
        layer.eval()


@contextmanager
def statistics_unchanged(module: nn.Module) -> Iterator[None]:
    """For trial passes: normalise as in training, but leave the running statistics alone."""
    tracking = [layer for layer in _layers(module) if layer.track_running_stats]
    for layer in tracking:
        layer.track_running_stats = False
    try:
        yield
    finally:
        for layer in tracking:
            layer.track_running_stats = True


def _layers(module: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]


@contextmanager
def intercepted(
    network: Classifier, layers: Sequence[str], visit: Callable[[Tensor], Tensor | None]
) -> Iterator[None]:
    """Show `visit` the output of each named layer. What it returns, unless None, replaces that."""
    with ExitStack() as hooks:
        for name in layers:
            layer = network.backbone.get_submodule(name)
            hooks.enter_context(layer.register_forward_hook(lambda _, __, output: visit(output)))
        yield


def map_shapes(network: Classifier, layers: Sequence[str], method: str) -> list[torch.Size]:
    """Channels, height and width after each named layer; an error if the backbone lacks one."""
    present = dict(network.backbone.named_children())
    if missing := [name for name in layers if name not in present]:
        raise InputError(
            f"{method} needs the layers of a ResNet, and {network.architecture.backbone} has no "
            f"{', '.join(missing)}. Use a `backbone` such as resnet18.a1_in1k or tiny."
        )
    shapes: list[torch.Size] = []
    size, training = network.architecture.image_size, network.training
    with torch.no_grad(), intercepted(network, layers, lambda maps: shapes.append(maps.shape[1:])):
        network.eval().features(torch.zeros(1, 3, size, size))
    network.train(training)
    return shapes
