"""What the training loop asks of a method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from edm_train import settings
from edm_train.backbones import has_pretrained_weights
from edm_train.batch import Batch
from edm_train.config import Config
from edm_train.models import Architecture, Classifier, Network


@dataclass(frozen=True)
class Context:
    """What a method is built for."""

    config: Config
    num_classes: int
    num_sources: int
    bfloat16: bool = False

    @property
    def num_domains(self) -> int:
        """The sources, and the synthetic domain if batches have one."""
        return self.num_sources + (self.config.augment != "none")

    @property
    def pretrained(self) -> bool:
        return has_pretrained_weights(self.config.backbone, self.config.weights)

    def classifier(self, outputs: int | None = None, neck: int | None = None) -> Classifier:
        """A new network with the run's backbone and initial weights, by default over its classes."""
        backbone, size = self.config.backbone, self.config.image_size
        architecture = Architecture(backbone, size, outputs or self.num_classes, neck)
        return Classifier(architecture, self.config.weights, self.bfloat16)


@dataclass(frozen=True)
class Step:
    """The step being taken."""

    index: int
    """From 0, or negative during a method's preparation."""
    learning_rate: float
    rng: np.random.Generator
    """For the method's own draws. It, and torch's generator, depend only on seed and step."""
    draw_batch: Callable[[], Batch]
    """Draws another batch, independent of those before it."""


class Method(nn.Module):
    """A way to turn a batch into gradients. Override `loss`, or `backward` if no one loss will do.

    Keep all state in parameters and buffers: those are what a run resumes from.
    """

    class Settings(settings.Settings):
        """Each field becomes the flag --METHOD.FIELD."""

    name: ClassVar[str]
    min_sources: ClassVar[int] = 1
    distributable: ClassVar[bool] = False
    """Whether the mean gradient over equal slices of a batch is this method's gradient."""
    compilable: ClassVar[bool] = False
    """Whether `loss` is tensor arithmetic alone, with no use of `step` and no hooks."""
    preparation_steps: int = 0
    """Steps before step 0, with a schedule of their own and no evaluation."""

    network: Network
    """What predicts, and what a checkpoint keeps."""
    step: Step

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__()
        self.settings = settings
        self.context = context
        self.network = self.build_network()

    def build_network(self) -> Network:
        return self.context.classifier()

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define loss or backward.")

    def backward(self, batch: Batch) -> Tensor:
        """Leave gradients on the parameters, and return the loss to log."""
        loss = self.loss(batch)
        loss.backward()
        return loss

    def parameter_groups(self) -> list[dict[str, Any]]:
        """For the optimiser. A group's own `lr` follows the schedule; a None gradient is skipped."""
        return [{"params": [p for p in self.parameters() if p.requires_grad]}]

    def resets_optimizer(self) -> bool:
        """Whether to clear the optimiser's momentum before this step."""
        return False
