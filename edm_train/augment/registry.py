from edm_train.augment.base import ALL, AUGMENTATIONS, CONTROL  # noqa: F401  # FORWARD
