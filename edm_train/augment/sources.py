from edm_train.augment.base import SourceImages  # noqa: F401  # FORWARD
