"""Which images BatchNorm normalises together, and when it learns from them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

from pydantic import Field
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from edm_train.methods.batch import Batch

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
