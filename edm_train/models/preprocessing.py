"""From a decoded picture to a network's input, without augmentation."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor


@dataclass(frozen=True)
class Preprocessing:
    image_size: int
    center_crop: float = 1.0
    """The central share of each side that is kept."""
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    def view(self, image: Image.Image) -> np.ndarray:
        """The picture as evaluation sees it, squeezed to a square: S×S×3 bytes."""
        side = round(self.image_size / self.center_crop)
        margin = (side - self.image_size) // 2
        kept = slice(margin, margin + self.image_size)
        return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))[kept, kept]

    def normalise(self, images: Tensor) -> Tensor:
        """B×3×H×W values from 0 to 1, standardised per channel."""
        # With plain numbers, so that nothing has to be copied to the device.
        channels = zip(images.unbind(1), self.mean, self.std, strict=True)
        return torch.stack([(channel - mean) / std for channel, mean, std in channels], dim=1)


def unit_range(pixels: Tensor) -> Tensor:
    """B×H×W×3 bytes as B×3×H×W values from 0 to 1."""
    return pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format) / 255
