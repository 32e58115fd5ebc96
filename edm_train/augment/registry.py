"""Finding augmentations by name, users' own included."""

from pathlib import Path
from typing import TypeVar

from edm_train.augment.base import Augmentation
from edm_train.errors import InputError, unknown
from edm_train.plugins import add_to_registry, load_plugin

A = TypeVar("A", bound=type[Augmentation])

AUGMENTATIONS: dict[str, type[Augmentation]] = {}
CONTROL, ALL = "control", "all"
"""Words of --curves that name no augmentation."""


def register(augmentation: A) -> A:
    """A class decorator that offers an augmentation to --augment and --curves under its `name`."""
    if (name := vars(augmentation).get("name")) in (CONTROL, ALL):
        raise InputError(f"The augmentation name '{name}' is taken. Give yours another `name`.")
    add_to_registry(AUGMENTATIONS, augmentation, "augmentation")
    return augmentation


def find_augmentation(name: str, plugin: str | Path | None = None) -> type[Augmentation]:
    if plugin:
        load_plugin(plugin)
    if name not in AUGMENTATIONS:
        raise unknown("augmentation", name, AUGMENTATIONS)
    return AUGMENTATIONS[name]
