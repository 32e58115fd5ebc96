"""The training methods. Importing one registers it."""

from edm_train.batch import Batch
from edm_train.methods import erm
from edm_train.methods.base import Context, Method, Step
from edm_train.methods.registry import METHODS, find_method, register

__all__ = ["METHODS", "Batch", "Context", "Method", "Step", "erm", "find_method", "register"]
