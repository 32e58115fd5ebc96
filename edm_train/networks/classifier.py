"""The networks that predict. Every method's checkpoint holds one, free of the method's code."""

import hashlib
import math
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from edm_train.base.precision import Precision
from edm_train.networks.backbones import create_backbone, feature_width
from edm_train.networks.encoder import Encoder, FrozenEncoder
from edm_train.networks.head import Head
from edm_train.networks.kernels import in_bfloat16

INITIAL_HEAD_SCALE = 0.01
"""A head on a frozen encoder starts near zero, since training never removes initial noise from
directions in which no source varies. The value was set by hand."""


@dataclass(frozen=True)
class Architecture:
    backbone: str
    image_size: int
    num_classes: int
    neck: int | None = None
    """The width of a linear layer, with non-affine BatchNorm, between backbone and head."""
    members: int = 1
    backbone_config: str | None = None
    """What defines a backbone from the hub or a folder, so that it can be built without them."""
    encoder: Encoder | None = None
    """The backbone's weights, if they are frozen and so not stored with the rest."""
    normalised: bool = False
    """Whether the backbone's features are scaled to a root mean square of 1."""
    adapter: bool = False
    """Whether a square linear layer follows that scaling."""
    mean_patch: bool = False
    """Whether a backbone with a class token also gives the mean of its patch tokens."""
    precision: Precision = "float32"
    """What the backbone answers in, where the device has it. Training has its own setting."""


class Classifier(nn.Module):
    """logits = head(neck(backbone(images))). The features are what the linear head reads."""

    def __init__(
        self, architecture: Architecture, weights: str = "none", bfloat16: bool = False
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.trains_in_bfloat16 = bfloat16
        self.backbone, width = _backbone(architecture, weights)
        self.neck = None
        if architecture.neck:
            linear = nn.Linear(width, architecture.neck)
            width = architecture.neck
            self.neck = nn.Sequential(linear, nn.BatchNorm1d(width, affine=False))
        self.head = nn.Linear(width, architecture.num_classes)
        if architecture.encoder:
            for parameter in self.head.parameters():
                parameter.data.mul_(INITIAL_HEAD_SCALE)

    def features(self, images: Tensor) -> Tensor:
        # Only the backbone is rounded, and only in training: losses and scores stay in float32.
        rounded = self.trains_in_bfloat16 and self.training
        features = in_bfloat16(self.backbone, images, rounded).to(images.dtype)
        return features if self.neck is None else self.neck(features)

    def logits(self, features: Tensor) -> Tensor:
        return self.head(features)

    def forward(self, images: Tensor) -> Tensor:
        return self.logits(self.features(images))

    @torch.no_grad()
    def calibrate(self, temperature: float) -> None:
        """Divide the logits by `temperature` from now on."""
        for parameter in self.head.parameters():
            parameter.div_(temperature)

    @torch.no_grad()
    def set_head(self, head: Head) -> None:
        self.head.weight.copy_(torch.from_numpy(head.weight))
        self.head.bias.copy_(torch.from_numpy(head.bias))

    def as_head(self, penalty: float) -> Head:
        weight, bias = (tensor.numpy(force=True).copy() for tensor in self.head.parameters())
        return Head(weight, bias, penalty)


def _backbone(architecture: Architecture, weights: str) -> tuple[nn.Module, int]:
    """The layers from images to pooled features, and the number of those."""
    if architecture.encoder:
        backbone: nn.Module = FrozenEncoder(architecture.encoder)
    else:
        backbone = create_backbone(
            architecture.backbone,
            architecture.image_size,
            weights,
            config=architecture.backbone_config,
            mean_patch=architecture.mean_patch,
        )
    width = feature_width(backbone)
    if architecture.normalised:
        norm = nn.RMSNorm(width, eps=1e-12, elementwise_affine=False)
        backbone = nn.Sequential(OrderedDict(encoder=backbone, norm=norm))
    if architecture.adapter:
        adapter = nn.Linear(width, width, bias=False)
        nn.init.eye_(adapter.weight)
        backbone.add_module("adapter", adapter)
    return backbone, width


class Ensemble(nn.Module):
    """Features are the members' side by side; logits are the log of their mean softmax."""

    members: Iterable[Classifier]

    def __init__(self, members: list[Classifier]) -> None:
        super().__init__()
        self.architecture = replace(members[0].architecture, members=len(members))
        self.members = nn.ModuleList(members)  # type: ignore[assignment]
        self.temperature = 1.0

    def features(self, images: Tensor) -> Tensor:
        return torch.cat([member.features(images) for member in self.members], dim=1)

    def logits(self, features: Tensor) -> Tensor:
        pairs = zip(self.members, features.chunk(self.architecture.members, dim=1), strict=True)
        log_p = torch.stack([member.logits(chunk).log_softmax(1) for member, chunk in pairs])
        return (log_p.logsumexp(0) - math.log(len(log_p))) / self.temperature

    def forward(self, images: Tensor) -> Tensor:
        return self.logits(self.features(images))

    def calibrate(self, temperature: float) -> None:
        self.temperature *= temperature

    def as_head(self, penalty: float) -> Head:
        heads = [member.as_head(penalty) for member in self.members]
        weight = np.stack([head.weight for head in heads])
        bias = np.stack([head.bias for head in heads])
        return Head(weight, bias, penalty, self.temperature)


Network = Classifier | Ensemble


def empty_network(architecture: Architecture) -> Network:
    """A network to load stored weights into."""
    with torch.random.fork_rng(devices=[]):
        single = replace(architecture, members=1)
        members = [Classifier(single) for _ in range(architecture.members)]
    return members[0] if len(members) == 1 else Ensemble(members)


def classifiers(module: nn.Module) -> list[Classifier]:
    return [layer for layer in module.modules() if isinstance(layer, Classifier)]


def backbone_fingerprint(network: Network) -> str:
    if network.architecture.encoder:
        return network.architecture.encoder.digest[:16]
    digest = hashlib.sha256()
    for tensor in classifiers(network)[0].backbone.parameters():
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def place(module: nn.Module, device: torch.device) -> None:
    """Move to `device` in channels-last order, in which convolutions are fastest."""
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
