"""The usual augmentation for a whole batch at once, with each image's own parameters.

The parameters follow torchvision's RandomResizedCrop, RandomHorizontalFlip, ColorJitter and
RandomGrayscale. They are drawn on the host, so every device sees the same batches.
"""

import numpy as np
import torch
from torch import Tensor

from edm_train.config import Config

# As in torchvision's RandomResizedCrop.
ASPECT_LIMIT = 4 / 3
CROP_TRIES = 10

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
BLENDS = 3
"""The colour changes other than the hue."""


def draw_boxes(
    shapes: np.ndarray, least_area: float, rng: np.random.Generator, squeezed: bool = False
) -> np.ndarray:
    """A crop (top, left, height, width) for each picture of `shapes` (height, width).

    A crop is at most 4:3, so it seldom reaches the ends of a long picture. With `squeezed`, it is
    drawn as if the picture had first been squeezed to a square, as evaluation squeezes it.
    """
    tries = len(shapes), CROP_TRIES, 1
    area = shapes.prod(axis=1)[:, None, None] * rng.uniform(least_area, 1, tries)
    aspect = ASPECT_LIMIT ** rng.uniform(-1, 1, tries)
    stretch = (shapes / shapes[:, ::-1])[:, None] if squeezed else 1
    sizes = np.sqrt(area * aspect ** np.array([-1, 1]) * stretch).round().astype(np.int64)
    fits = ((sizes > 0) & (sizes <= shapes[:, None])).all(axis=2)
    found = fits.any(axis=1, keepdims=True)
    central = np.minimum(shapes, (shapes[:, ::-1] * ASPECT_LIMIT).round().astype(np.int64))
    fallback = shapes if squeezed else central
    size = np.where(found, sizes[np.arange(len(shapes)), fits.argmax(axis=1)], fallback)
    slack = shapes - size
    corner = np.where(found, np.floor(rng.random(slack.shape) * (slack + 1)), slack // 2)
    return np.concatenate([corner.astype(np.int64), size], axis=1)


def draw_changes(count: int, config: Config, rng: np.random.Generator) -> np.ndarray:
    """Each image's flip and colour changes, as a row for `apply_changes`."""
    factors = 1 + config.color_jitter * rng.uniform(-1, 1, (count, BLENDS))
    hue = config.color_jitter * rng.uniform(-1, 1, count)
    places = rng.random((count, 4)).argsort(axis=1)
    flip, gray = rng.random((2, count)) < [[config.flip], [config.grayscale]]
    return pack_changes(factors, hue, places, flip, gray)


def pack_changes(
    factors: np.ndarray, hue: np.ndarray, places: np.ndarray, flip: np.ndarray, gray: np.ndarray
) -> np.ndarray:
    """`places[i, change]` says when, from 0 to 3, image i undergoes that colour change.

    Brightness, contrast and saturation each blend an image with black, its mean grey or its own
    greys. So any order is three blends, the hue, and three more, where unused blends do nothing.
    """
    images = np.arange(len(hue))
    blends = np.zeros((len(hue), 2 * BLENDS, 3))
    blends[..., 0] = 1
    for change in (BRIGHTNESS, CONTRAST, SATURATION):
        after_hue = places[:, change] > places[:, HUE]
        slot = places[:, change] + (BLENDS - 1) * after_hue
        blends[images, slot, 0] = factors[:, change]
        if change != BRIGHTNESS:
            blends[images, slot, change] = 1 - factors[:, change]
    return np.column_stack([hue, flip, gray, blends.reshape(len(hue), -1)]).astype(np.float32)


def apply_changes(images: Tensor, changes: Tensor) -> Tensor:
    """Change B×3×H×W images with values from 0 to 1."""
    hue, flip, gray, *weights = changes[..., None, None, None].unbind(1)
    for slot in range(2 * BLENDS):
        if slot == BLENDS:
            images = _turn_hue(images, hue)
        of_image, of_mean, of_greys = weights[3 * slot : 3 * slot + 3]
        greys = _greys(images)
        backdrop = torch.addcmul(of_mean * greys.mean((2, 3), keepdim=True), greys, of_greys)
        images = torch.addcmul(backdrop, images, of_image).clamp_(0, 1)
    images = images.lerp_(_greys(images), gray)
    return images.lerp_(images.flip(3), flip)


def draw_trivial(count: int, config: Config, rng: np.random.Generator) -> np.ndarray:
    """Each image's seed for `apply_trivial`, or 0 to leave it alone."""
    return rng.integers(1, 2**63, count) * (rng.random(count) < config.trivial_augment)


def apply_trivial(images: Tensor, seeds: np.ndarray) -> Tensor:
    """TrivialAugment (Müller and Hutter 2021), in place: one random change to each image."""
    for place in np.flatnonzero(seeds):
        from torchvision.transforms import v2  # It takes a second or more to import.

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(seeds[place]))
            images[place] = v2.TrivialAugmentWide()(images[place])
    return images


def _greys(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (0.2989 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _turn_hue(images: Tensor, turns: Tensor) -> Tensor:
    """Rotate about the grey axis as HSV does, keeping each pixel's largest and smallest value."""
    red, green, blue = images.split(1, dim=1)
    top = torch.maximum(torch.maximum(red, green), blue)
    chroma = top - torch.minimum(torch.minimum(red, green), blue)
    scaled = torch.where(top == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(top == red, green - blue, scaled) / chroma.clamp_min(1e-12) + 6 * turns
    # A channel is full within a sixth of a turn of its own hue, and empty beyond two.
    away = torch.cat([sixths, sixths - 2, sixths - 4], dim=1)
    away = away.sub_((away / 6).round_(), alpha=6).abs_()
    return torch.addcmul(top, chroma, away.sub_(1).clamp_(0, 1), value=-1)
