"""The augmentations, and what an augmentation of your own is built from."""

from edm_train.augment import families, restyling  # noqa: F401  Importing registers them.
from edm_train.augment.base import (
    AUGMENTATIONS,
    Augmentation,
    SourceImages,
    find_augmentation,
    register,
)
from edm_train.augment.restyling import Restyling
from edm_train.styles import Style

__all__ = [
    "AUGMENTATIONS",
    "Augmentation",
    "Restyling",
    "SourceImages",
    "Style",
    "find_augmentation",
    "register",
]
