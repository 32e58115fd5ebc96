"""Augmentations that change more than colour statistics, and the two baselines to beat.

Each draw has its own strength. Lengths are shares of the image's side, so a domain looks the same
at every image size.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, interpolate, pad

from edm_train.augment.base import Augmentation, register
from edm_train.augment.basic import apply_changes, draw_boxes, draw_changes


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


def _v2() -> Any:
    """torchvision takes a second or more to import, so only a run that needs it pays."""
    from torchvision.transforms import v2

    return v2


def _blurred(images: Tensor, share: float) -> Tensor:
    sigma = share * min(images.shape[2:])
    return _v2().functional.gaussian_blur(images, 2 * math.ceil(2.5 * sigma) + 1, sigma)


def _greys(images: Tensor) -> Tensor:
    return _v2().functional.rgb_to_grayscale(images)


def _convolved(images: Tensor, kernels: Tensor) -> Tensor:
    return conv2d(pad(images, [kernels.shape[-1] // 2] * 4, mode="replicate"), kernels.to(images))


@register
class Posterize(Augmentation):
    """Flat areas of colour: 1 to 4 bits a channel."""

    name = "posterize"
    reads_sources = False

    def draw(self, rng: np.random.Generator) -> int:
        return int(rng.integers(1, 5))

    def transform(self, images: Tensor, bits: int) -> Tensor:
        # torchvision rounds down, which would leave no white.
        return _v2().functional.posterize(images, bits) / (1 - 2.0**-bits)


@register
class Edges(Augmentation):
    """Dark outlines on white, from Sobel's gradient."""

    name = "edges"
    reads_sources = False

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """The smoothing, the weakest edge that is drawn, and the darkness of the lines."""
        return rng.uniform((0.002, 0, 1), (0.012, 0.3, 4))

    def transform(self, images: Tensor, parameters: np.ndarray) -> Tensor:
        smoothing, weakest, gain = parameters.tolist()
        sobel = torch.outer(torch.tensor([1.0, 2, 1]), torch.tensor([-1.0, 0, 1]))
        greys = _blurred(_greys(images), smoothing)
        slopes = _convolved(greys, torch.stack([sobel, sobel.T])[:, None])
        edges = slopes.square().sum(1, keepdim=True).sqrt()
        edges = edges / edges.amax((2, 3), keepdim=True).clamp_min(0.01)
        return (1 - gain * (edges - weakest)).clamp(0, 1).expand_as(images)


@register
class Blur(Augmentation):
    """Gaussian blur, with a deviation from 0.5% of the side to `blur_limit`."""

    name = "blur"
    settings = ("blur_limit",)
    reads_sources = False

    def draw(self, rng: np.random.Generator) -> float:
        return rng.uniform(0.005, self.config.blur_limit)

    def transform(self, images: Tensor, share: float) -> Tensor:
        return _blurred(images, share)


@register
class Noise(Augmentation):
    """Gaussian noise, with a deviation of 0.03 to 0.25."""

    name = "noise"
    reads_sources = False

    def draw(self, rng: np.random.Generator) -> float:
        return rng.uniform(0.03, 0.25)

    def transform(self, images: Tensor, sigma: float) -> Tensor:
        return _v2().functional.gaussian_noise(images, sigma=sigma)


@register
class Affine(Augmentation):
    """One rotation, shear, scale and shift for the whole domain."""

    name = "affine"
    reads_sources = False

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Rotation and shear in degrees, the logarithm of the scale, and the two shifts."""
        return rng.uniform(-1, 1, 5) * (25, 20, 0.2, 0.1, 0.1)

    def transform(self, images: Tensor, parameters: np.ndarray) -> Tensor:
        angle, shear, log_scale, right, down = parameters.tolist()
        v2, (height, width) = _v2(), images.shape[2:]
        # Extending the border keeps a white background from getting black corners.
        padded = pad(images, [max(height, width) // 2] * 4, mode="replicate")
        moves = angle, [right * width, down * height], math.exp(log_scale), [shear, 0.0]
        moved = v2.functional.affine(padded, *moves, v2.InterpolationMode.BILINEAR)
        return v2.functional.center_crop(moved, [height, width])


@register
class Greyscale(Augmentation):
    """Half of the colour removed, or all of it, or anything between."""

    name = "greyscale"
    reads_sources = False

    def draw(self, rng: np.random.Generator) -> float:
        return min(rng.uniform(0.5, 1.25), 1.0)

    def transform(self, images: Tensor, share: float) -> Tensor:
        return images.lerp(_greys(images), share)


@register
class RandomConvolution(Augmentation):
    """A random filter, which changes colour and texture and keeps shape (RandConv)."""

    name = "randconv"
    reads_sources = False

    def draw(self, rng: np.random.Generator) -> tuple[Tensor, float]:
        size, channels = rng.choice((1, 3, 5, 7)), len(self.sources.preprocessing.mean)
        kernels = rng.standard_normal((channels, channels, size, size))
        return torch.from_numpy(kernels), rng.uniform(0.3, 1)

    def transform(self, images: Tensor, parameters: tuple[Tensor, float]) -> Tensor:
        kernels, share = parameters
        filtered = _convolved(images - 0.5, kernels)
        low, high = filtered.amin((1, 2, 3), keepdim=True), filtered.amax((1, 2, 3), keepdim=True)
        return images.lerp((filtered - low) / (high - low).clamp_min(0.01), share)


@register
class Fourier(Augmentation):
    """Each image's phases, with amplitudes moved toward one source image's (as in FACT)."""

    name = "fourier"

    def draw(self, rng: np.random.Generator) -> tuple[Tensor, float]:
        return self.sources.sample(1, rng), rng.uniform(0.2, 1)

    def transform(self, images: Tensor, parameters: tuple[Tensor, float]) -> Tensor:
        other, share = parameters
        spectrum = torch.fft.rfft2(images.float())
        amplitude = spectrum.abs().lerp(torch.fft.rfft2(other.float()).abs(), share)
        return torch.fft.irfft2(torch.polar(amplitude, spectrum.angle()), images.shape[2:])


@register
class RandAugment(Augmentation):
    """Two of RandAugment's operations for the whole domain, at magnitude 3 to 20 of 30."""

    name = "randaugment"
    reads_sources = False

    def draw(self, rng: np.random.Generator) -> int:
        return int(rng.integers(3, 21))

    def transform(self, images: Tensor, magnitude: int) -> Tensor:
        v2 = _v2()
        return v2.RandAugment(2, magnitude, interpolation=v2.InterpolationMode.BILINEAR)(images)
