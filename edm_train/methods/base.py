"""What the training loop asks of a method, and finding methods by name."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from edm_train.base.errors import InputError, unknown
from edm_train.base.plugins import add_to_registry, load_plugin
from edm_train.base.precision import Precision
from edm_train.config import Config, schema
from edm_train.methods.batch import Batch
from edm_train.methods.layers import freeze_statistics, passes
from edm_train.networks.backbones import backbone_config, has_pretrained_weights
from edm_train.networks.classifier import Architecture, Classifier, Network
from edm_train.networks.encoder import find_encoder


@dataclass(frozen=True)
class Context:
    """What a method is built for."""

    config: Config
    num_classes: int
    num_sources: int
    bfloat16: bool = False
    start: Architecture | None = None
    """That of the run whose weights this one starts from."""
    inference_precision: Precision = "float32"

    @property
    def num_domains(self) -> int:
        """The sources, and the synthetic domain if batches have one."""
        return self.num_sources + (self.config.augment != "none")

    @property
    def pretrained(self) -> bool:
        config = self.config
        return self.start is not None or has_pretrained_weights(config.backbone, config.weights)

    @cached_property
    def architecture(self) -> Architecture:
        config, start = self.config, self.start
        name, size = config.backbone, config.image_size
        plain = start or Architecture(
            name, size, 0, backbone_config=backbone_config(name), mean_patch=config.frozen
        )
        plain = replace(plain, image_size=size, num_classes=self.num_classes, neck=None, members=1)
        plain = replace(plain, precision=self.inference_precision)
        if not config.frozen:
            return replace(plain, encoder=None)
        encoder = plain.encoder or find_encoder(name, config.weights, size, plain.mean_patch)
        adapter = plain.adapter or config.adapter
        return replace(plain, encoder=encoder, normalised=True, adapter=adapter)

    def steps_or_share(self, steps: int | None, share: float) -> int:
        """A number of steps that the user gave, or else that share of the run, at least one."""
        return max(round(share * self.config.steps), 1) if steps is None else steps

    def classifier(self, outputs: int | None = None, neck: int | None = None) -> Classifier:
        """A new network with the run's backbone and weights, by default over its classes."""
        architecture = replace(
            self.architecture, num_classes=outputs or self.num_classes, neck=neck
        )
        return Classifier(
            architecture, "none" if self.start else self.config.weights, self.bfloat16
        )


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

    class Settings(schema.Settings):
        """Each field becomes the flag --METHOD.FIELD. One named batch_norm governs `features`."""

    name: ClassVar[str]
    min_sources: ClassVar[int] = 1
    min_batch_size: ClassVar[int] = 1
    distributable: ClassVar[bool] = False
    """Whether the mean gradient over equal slices of a batch is this method's gradient."""
    compilable: ClassVar[bool] = False
    """Whether `loss` is tensor arithmetic alone, with no use of `step` and no hooks."""
    needs_images: ClassVar[str | None] = None
    """What it does that a frozen encoder's features do not allow, as in "blends images"."""
    shapes_features: ClassVar[bool] = False
    """Whether it acts through the features, so that on a frozen encoder it needs an adapter."""
    network_per_source: ClassVar[bool] = False
    """Whether it keeps a network for each source, and so needs them all in every batch."""
    preparation_steps: int = 0
    """Steps before step 0, with a schedule of their own and no evaluation."""

    network: Network
    """What predicts, and what a checkpoint keeps."""
    step: Step

    def __init_subclass__(cls) -> None:
        # A subclass may change the loss, so it inherits neither of these and must set them itself.
        cls.distributable = vars(cls).get("distributable", False)
        cls.compilable = vars(cls).get("compilable", False)

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__()
        self.settings = settings
        self.context = context
        self.batch_norm: str = getattr(settings, "batch_norm", "pooled")
        if self.batch_norm == "frozen" and not context.pretrained:
            self.batch_norm = "pooled"
        self._check_batch_size()
        self.network = self.build_network()

    def build_network(self) -> Network:
        return self.context.classifier()

    def loss(self, batch: Batch) -> Tensor:
        raise InputError(f"The class {type(self).__name__} must define `loss` or `backward`.")

    def backward(self, batch: Batch) -> Tensor:
        """Leave gradients on the parameters, and return the loss to log."""
        loss = self.loss(batch)
        loss.backward()
        return loss

    def parameter_groups(self) -> list[dict[str, Any]]:
        """For the optimiser, which schedules a group's own `lr` and skips None gradients."""
        return [{"params": [p for p in self.parameters() if p.requires_grad]}]

    def resets_optimizer(self) -> bool:
        """Whether to clear the optimiser's momentum before this step."""
        return False

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.batch_norm == "frozen":
            for module in self.modules():
                if isinstance(module, Classifier):
                    freeze_statistics(module.backbone)
        return self

    def features(self, batch: Batch, network: Network | None = None) -> Tensor:
        """Every image's features under `network`, by default the one that predicts."""
        network = network or self.network
        return torch.cat([network.features(part.images) for part in passes(batch, self.batch_norm)])

    def logits(self, batch: Batch, network: Network | None = None) -> Tensor:
        return (network or self.network).logits(self.features(batch, network))

    def domain_features(self, batch: Batch, network: Network | None = None) -> list[Tensor]:
        """The same features, one tensor for each domain. Separate passes keep separate graphs."""
        network = network or self.network
        return [
            features
            for part in passes(batch, self.batch_norm)
            for features in network.features(part.images).split(part.sizes)
        ]

    def domain_losses(self, batch: Batch, features: list[Tensor] | None = None) -> list[Tensor]:
        """Each domain's cross-entropy, from its `domain_features` if they are at hand."""
        pairs = zip(features or self.domain_features(batch), batch.groups(), strict=True)
        return [cross_entropy(self.network.logits(rows), group.labels) for rows, group in pairs]

    def _check_batch_size(self) -> None:
        size = self.context.config.batch_size
        if size < self.min_batch_size:
            raise InputError(
                f"{self.name} needs at least {self.min_batch_size} images from each domain. "
                "Raise `batch_size`."
            )
        if size == 1 and self.batch_norm not in ("pooled", "frozen"):
            raise InputError(
                f"With {self.batch_norm} BatchNorm, {self.name} needs a `batch_size` of 2 or more. "
                "Raise it, or choose pooled BatchNorm."
            )


M = TypeVar("M", bound=type[Method])

METHODS: dict[str, type[Method]] = {}


def register(method: M) -> M:
    """A class decorator that makes a method available under its `name`."""
    add_to_registry(METHODS, method, "method")
    return method


def find_method(name: str, plugin: str | None = None) -> type[Method]:
    if plugin:
        load_plugin(plugin)
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]


def method_defaults(name: str) -> dict[str, Any]:
    """A plugin is never run just to read a result, so its defaults may be unknown."""
    method = METHODS.get(name)
    return method.Settings.model_construct().model_dump(mode="json") if method else {}
