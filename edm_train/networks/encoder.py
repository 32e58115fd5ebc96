"""A frozen encoder: named by its revision and digest, and loaded only when an image needs it."""

import functools
import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from edm_train.base.cache import cached, digest, weights_digest
from edm_train.base.errors import InputError
from edm_train.networks.backbones import create_backbone, feature_width, weights_file


@dataclass(frozen=True)
class Encoder:
    """What a frozen run stores in place of its encoder's weights."""

    backbone: str
    weights: str
    """pretrained, none or a file, as in a run's settings."""
    image_size: int
    revision: str | None
    """The hub commit of pretrained weights."""
    digest: str
    """The SHA-256 of the weights' file; of the weights themselves if they are random."""
    width: int
    mean_patch: bool = False

    def module(self, device: torch.device) -> nn.Module:
        """In evaluation mode, and shared by all who ask."""
        return _load(self, device)


class FrozenEncoder(nn.Module):
    """An encoder as a layer with no parameters, so that nothing trains or stores its weights."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.num_features = encoder.width

    def forward(self, inputs: Tensor) -> Tensor:
        """`inputs` are images, or rows that the encoder has already made of images."""
        return inputs if inputs.ndim == 2 else self.encoder.module(inputs.device)(inputs)


def find_encoder(backbone: str, weights: str, image_size: int, mean_patch: bool = True) -> Encoder:
    """The current revision of an encoder. It is built only the first time, to learn its width."""
    revision, files = weights_file(backbone, weights)
    unbuilt = Encoder(
        backbone, weights, image_size, revision, digest="", width=0, mean_patch=mean_patch
    )
    found = _digest_of(files) if files else weights_digest(_build(unbuilt))
    key = digest("width", backbone, found, mean_patch)
    width = cached(key, lambda: np.array(feature_width(_build(unbuilt))))
    return replace(unbuilt, digest=found, width=int(width))


@functools.lru_cache(maxsize=2)
def _load(encoder: Encoder, device: torch.device) -> nn.Module:
    _, files = weights_file(encoder.backbone, encoder.weights, encoder.revision)
    module = _build(encoder)
    found = _digest_of(files) if files else weights_digest(module)
    if found != encoder.digest:
        raise InputError(
            f"The weights of {encoder.backbone} in {files[0] if files else 'this torch'} are not "
            f"those that the head was trained on: their digest is {found[:16]}, not "
            f"{encoder.digest[:16]}. Restore them, or train the head again."
        )
    return module.to(device)


def _build(encoder: Encoder) -> nn.Module:
    source = encoder.backbone, encoder.image_size, encoder.weights, encoder.revision
    # Loading may happen at any step of a run, so it must leave the run's random state alone.
    with torch.random.fork_rng([]), torch.inference_mode(False):
        torch.default_generator.manual_seed(0)
        return create_backbone(*source, mean_patch=encoder.mean_patch).eval().requires_grad_(False)


def _digest_of(files: list[Path]) -> str:
    """Remembered, since hashing a large encoder takes as long as training its head."""

    def compute() -> np.ndarray:
        total = hashlib.sha256()
        for path in files:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: total)
        return np.array(total.hexdigest())

    return str(cached(digest("sha256", [*map(_stamp, files)]), compute))


def _stamp(path: Path) -> tuple[object, ...]:
    """A copy can set mtime back, and on Windows ctime is the time of creation. So both count."""
    status = path.stat()
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
