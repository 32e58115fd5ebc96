"""The training methods, and what a method of your own is built from."""

from edm_train.methods import (  # noqa: F401  Importing a method registers it.
    adversarial,
    erm,
    gradients,
    meta,
    mixing,
    penalties,
)
from edm_train.methods.base import METHODS, Context, Method, Step, find_method, register
from edm_train.methods.batch import Batch
from edm_train.methods.layers import BatchNorm

__all__ = ["METHODS", "Batch", "BatchNorm", "Context", "Method", "Step", "find_method", "register"]
