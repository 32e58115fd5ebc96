"""An augmentation of your own: pixelation, with larger blocks in some domains than in others.

    edm-train fit --data digits --target faded --preset demo --out runs/blocky \\
        --plugin examples/custom_augmentation.py --augment blocky
    edm-theory radius --ckpt runs/blocky --plugin examples/custom_augmentation.py --curves blocky
"""

import numpy as np
from torch import Tensor
from torch.nn.functional import interpolate

from edm_train.augment import Augmentation, register


@register
class Blocky(Augmentation):
    """Square blocks of one colour."""

    name = "blocky"

    def draw(self, rng: np.random.Generator) -> float:
        """One synthetic domain: the side of its blocks, in pixels."""
        return rng.uniform(2, 6)

    def transform(self, images: Tensor, block: float) -> Tensor:
        """`images` is B×3×H×W, with values from 0 to 1."""
        small = interpolate(images, scale_factor=1 / block, mode="area")
        return interpolate(small, size=images.shape[2:], mode="nearest")
