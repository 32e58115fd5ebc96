"""A curve is an augmentation: named, or given in Python as a class or a plain function."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn

from edm_train.augment import AUGMENTATIONS, Augmentation, Restyling, Style
from edm_train.augment.registry import ALL, CONTROL
from edm_train.errors import InputError, unknown

Curve = str | type[Augmentation] | Callable[..., Any]
"""A value of --augment, an `Augmentation` class, a function `(images[, rng]) -> images` of
B×3×H×W values in [0, 1], or a style generator `(sources: Style, rng) -> Style`."""


def curve_names() -> list[str]:
    return [name for name, augmentation in AUGMENTATIONS.items() if augmentation.adds_domain]


def families(sources: int) -> list[str]:
    """What `all` stands for: every augmentation that these many sources allow, but `double`."""
    kinds = (AUGMENTATIONS[name] for name in curve_names())
    return [kind.name for kind in kinds if not kind.recrops and kind.min_sources <= sources]


def augmentation_class(curve: Curve) -> type[Augmentation]:
    if isinstance(curve, str):
        if curve not in curve_names():
            error = unknown("curve", curve, [*curve_names(), CONTROL, ALL])
            raise InputError(f"{error} One of your own needs its file as --plugin.")
        return AUGMENTATIONS[curve]
    if isinstance(curve, type) and issubclass(curve, Augmentation):
        return curve
    function: Callable[..., Any] = curve
    called = curve.forward if isinstance(curve, nn.Module) else function
    parameters = list(inspect.signature(called).parameters.values())
    # A style generator takes two arguments too, so the first has to say that it is images.
    takes_images = any(
        first.name.startswith(("image", "img")) or "Tensor" in str(first.annotation)
        for first in parameters[:1]
    )
    takes_two = len(parameters) > 1 or any(p.kind is p.VAR_POSITIONAL for p in parameters)
    takes_rng = len(parameters) > 1 and parameters[1].default is inspect.Parameter.empty
    if takes_images or not takes_two or (isinstance(curve, nn.Module) and not takes_rng):
        return _of_image_function(function, takes_rng)
    return _of_style_generator(function)


def _of_image_function(function: Callable[..., Tensor], takes_rng: bool) -> type[Augmentation]:
    class Transform(Augmentation):
        name = getattr(function, "__name__", type(function).__name__)

        def draw(self, rng: np.random.Generator) -> int:
            return int(rng.integers(2**63))

        def transform(self, images: Tensor, seed: int) -> Tensor:
            return function(images, np.random.default_rng(seed)) if takes_rng else function(images)

    return Transform


def _of_style_generator(generator: Callable[..., Style]) -> type[Augmentation]:
    class Generator(Restyling):
        name = getattr(generator, "__name__", "yours")

        def draw_style(self, sources: Style, rng: np.random.Generator) -> Style:
            try:
                return generator(sources, rng)
            except (TypeError, AttributeError) as error:
                raise InputError(
                    f"{self.name} failed as a style generator (sources, rng): {error}. "
                    "If it transforms images, name its first argument `images`."
                ) from error

    return Generator
