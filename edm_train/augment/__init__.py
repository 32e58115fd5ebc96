"""The augmentations, and what an augmentation of your own is built from."""

from edm_train.augment import controls, families, restyling  # noqa: F401  Importing registers them.
from edm_train.augment.base import Augmentation
from edm_train.augment.registry import AUGMENTATIONS, find_augmentation, register
from edm_train.augment.restyling import Restyling
from edm_train.augment.sources import SourceImages
from edm_train.augment.styles import Style

__all__ = [
    "AUGMENTATIONS",
    "Augmentation",
    "Restyling",
    "SourceImages",
    "Style",
    "find_augmentation",
    "register",
]
