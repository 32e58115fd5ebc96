"""The training methods, and what a method of your own is built from."""

from edm_train.methods import (  # noqa: F401  Importing a method registers it.
    alignment,
    andmask,
    crossgrad,
    cumix,
    daml,
    dann,
    difex,
    ensemble,
    epi_fcr,
    erm,
    feature_critic,
    groupdro,
    mixstyle,
    mixup,
    mldg,
    par,
    rsc,
    sagm,
    vrex,
)
from edm_train.methods.base import Context, Method, Step
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import BatchNorm
from edm_train.methods.registry import METHODS, find_method, register

__all__ = ["METHODS", "Batch", "BatchNorm", "Context", "Method", "Step", "find_method", "register"]
