from edm_train.methods.base import METHODS, find_method  # noqa: F401  # FORWARD
