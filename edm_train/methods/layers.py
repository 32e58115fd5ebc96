"""Reaching inside a backbone, for the length of a pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from edm_train.errors import InputError
from edm_train.models.networks import Classifier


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
            f"{', '.join(missing)}. Use a --backbone such as resnet18.a1_in1k or tiny."
        )
    shapes: list[torch.Size] = []
    size, training = network.architecture.image_size, network.training
    with torch.no_grad(), intercepted(network, layers, lambda maps: shapes.append(maps.shape[1:])):
        network.eval().features(torch.zeros(1, 3, size, size))
    network.train(training)
    return shapes
