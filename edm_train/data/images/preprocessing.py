"""From a decoded picture to a network's input, without augmentation."""

from dataclasses import dataclass
from typing import Literal, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from edm_train.data.images.decode import Depths, Scale

MAX_ASPECT = 32
"""A longer strip loses its ends before it is resized, so that it cannot fill the memory."""


@dataclass(frozen=True)
class Preprocessing:
    image_size: int
    center_crop: float = 1.0
    """The central share of each side that is kept."""
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    keep_aspect: bool = False
    """Resize the shorter side and crop the centre, instead of squeezing to a square."""
    pixel_range: tuple[float, float] | None = None
    """The values that decoding makes black and white in 16-bit, signed and float images."""
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    depths: Depths | None = None
    """The bit depths of the run's images: () until measured, and None in formats 1 and 2."""
    refuses_partial_reads: bool = False
    """The rule of this name, which a stored run lacks before format 4."""

    @property
    def scale(self) -> Scale:
        return Scale(self.pixel_range, self.depths, self.refuses_partial_reads)

    @property
    def key(self) -> tuple[object, ...]:
        """All that decides an image's values, for a cache."""
        view = self.image_size, self.center_crop, self.keep_aspect, self.interpolation
        is_usual = self.scale.key == Scale().key
        return *view, self.mean, self.std, None if is_usual else self.scale.key

    def geometry(self, height: int, width: int) -> tuple[int, int, int, int]:
        """The resized height and width, and the crop's top and left. Sizes may be symbolic."""
        size = self.image_size
        resized_side = round(size / self.center_crop)
        if not self.keep_aspect:
            margin = (resized_side - size) // 2
            return resized_side, resized_side, margin, margin
        shorter = cast(int, torch.sym_min(height, width))
        height = resized_side * height // shorter
        width = resized_side * width // shorter
        return height, width, _half(height - size), _half(width - size)

    def view(self, image: Image.Image) -> np.ndarray:
        """The picture as evaluation sees it: S×S×3 bytes."""
        longest_allowed = MAX_ASPECT * min(image.size)
        if self.keep_aspect and max(image.size) > longest_allowed:
            left, top = (max(side - longest_allowed, 0) // 2 for side in image.size)
            image = image.crop((left, top, image.width - left, image.height - top))
        height, width, top, left = self.geometry(image.height, image.width)
        resampling = Image.Resampling[self.interpolation.upper()]
        resized = np.asarray(image.resize((width, height), resampling))
        return resized[top : top + self.image_size, left : left + self.image_size]

    def normalise_pixels(self, pixels: Tensor) -> Tensor:
        """`normalise(unit_range(pixels))`, in one block of memory instead of nine."""
        images = unit_range(pixels)
        for channel, mean, std in zip(images.unbind(1), self.mean, self.std, strict=True):
            channel.sub_(mean).div_(std)
        return images

    def normalise(self, images: Tensor) -> Tensor:
        """B×3×H×W values from 0 to 1, standardised per channel."""
        # With plain numbers, so that nothing has to be copied to the device.
        channels = zip(images.unbind(1), self.mean, self.std, strict=True)
        return torch.stack([(channel - mean) / std for channel, mean, std in channels], dim=1)


def _half(length: int) -> int:
    """`round(length / 2)`, with halves going to the even number as in torchvision's centre crop.

    It uses only integer arithmetic, so that it also works on a symbolic size.
    """
    return (length + length // 2 - 2 * (length // 4)) // 2


def unit_range(pixels: Tensor) -> Tensor:
    """B×H×W×3 bytes as B×3×H×W values from 0 to 1."""
    channels_first = pixels.permute(0, 3, 1, 2).contiguous()
    return channels_first / 255
