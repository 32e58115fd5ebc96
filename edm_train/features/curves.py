"""What a user gives as a curve, as an `Augmentation` class: a name, a class or a plain function."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn

from edm_train.augment import AUGMENTATIONS, Augmentation, Restyling
from edm_train.base.errors import InputError, unknown
from edm_train.features.views import Curve
from edm_train.methods import METHODS
from edm_train.styles import Style

Function = Callable[..., Any]


def augmentation_class(curve: Curve) -> type[Augmentation]:
    if isinstance(curve, str):
        return _registered(curve)
    if isinstance(curve, type) and issubclass(curve, Augmentation):
        return curve
    return _as_transform(curve) if _transforms_images(curve) else _as_restyling(curve)


def _registered(name: str) -> type[Augmentation]:
    names = [name for name, kind in AUGMENTATIONS.items() if kind.adds_domain]
    if name not in names and name in METHODS:
        raise InputError(
            f"'{name}' is a training method, and a curve measures an augmentation of images. "
            "Train a run with it, and compare that run with another by giving both as `ckpt`."
        )
    if name not in names:
        error = unknown("curve", name, [*names, "control", "all"])
        raise InputError(f"{error} One of your own needs its file as `plugin`.")
    return AUGMENTATIONS[name]


def _transforms_images(function: Function) -> bool:
    """Whether it is `(images[, rng]) -> images`, rather than a style generator `(sources, rng)`.

    Both may take two arguments. Then the name or the type of the first must say that it is images.
    """
    parameters = _parameters(function)
    takes_any_number = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    if len(parameters) < 2 and not takes_any_number:
        return True
    if isinstance(function, nn.Module) and not _takes_rng(function):
        return True
    first = parameters[0]
    return first.name.startswith(("image", "img")) or "Tensor" in str(first.annotation)


def _takes_rng(function: Function) -> bool:
    """A second parameter is taken to be for the generator, unless it has a default."""
    parameters = _parameters(function)
    return len(parameters) > 1 and parameters[1].default is inspect.Parameter.empty


def _parameters(function: Function) -> list[inspect.Parameter]:
    """A torch module's are those of its `forward`."""
    return list(inspect.signature(getattr(function, "forward", function)).parameters.values())


def _name_of(function: Function) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _as_transform(function: Function) -> type[Augmentation]:
    takes_rng = _takes_rng(function)

    class Transform(Augmentation):
        name = _name_of(function)

        def draw(self, rng: np.random.Generator) -> int:
            return int(rng.integers(2**63))

        def transform(self, images: Tensor, seed: int) -> Tensor:
            return function(images, np.random.default_rng(seed)) if takes_rng else function(images)

    return Transform


def _as_restyling(function: Function) -> type[Augmentation]:
    class Generator(Restyling):
        name = _name_of(function)

        def draw_style(self, sources: Style, rng: np.random.Generator) -> Style:
            try:
                return function(sources, rng)
            except (TypeError, AttributeError) as error:
                raise InputError(
                    f"{self.name} failed as a style generator (sources, rng): {error}. "
                    "If it transforms images, name its first argument 'images'."
                ) from error

    return Generator
