"""The two baselines that an augmentation has to beat."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from edm_train.augment.base import Augmentation
from edm_train.augment.basic import apply_changes, draw_boxes, draw_changes
from edm_train.augment.registry import register


@register
class NoAugmentation(Augmentation):
    """No synthetic domain."""

    name = "none"
    adds_domain = False


@register
class Double(Augmentation):
    """A second copy with only the usual crop, flip and colour changes, drawn afresh."""

    name = "double"
    recrops = True
    reads_sources = False

    def draw(self, rng: np.random.Generator) -> int:
        return int(rng.integers(2**63))

    def transform(self, images: Tensor, seed: int) -> Tensor:
        rng, shape = np.random.default_rng(seed), images.shape[2:]
        boxes = draw_boxes(np.tile(shape, (len(images), 1)), self.config.crop_area, rng)
        crops = [
            interpolate(image[..., top : top + height, left : left + width], shape, mode="bilinear")
            for image, (top, left, height, width) in zip(images.split(1), boxes, strict=True)
        ]
        changes = torch.from_numpy(draw_changes(len(images), self.config, rng))
        return apply_changes(torch.cat(crops), changes.to(images.device))

    def in_training(self, images: Tensor, domains: Tensor, rng: np.random.Generator) -> Tensor:
        return images
