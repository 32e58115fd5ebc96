"""A trainer for domain generalization, with EDM and the methods that it is compared against."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edm_train.checkpoint import load_checkpoint as load_checkpoint
    from edm_train.config import Config as Config
    from edm_train.edm import EDM as EDM
    from edm_train.errors import InputError as InputError
    from edm_train.evaluation import evaluate as evaluate
    from edm_train.features.file import write_features as write_features
    from edm_train.features.runs import from_checkpoint as from_checkpoint
    from edm_train.prediction import predict as predict
    from edm_train.training import fit as fit

# Imported on first use, so that commands which need no torch start at once.
_MODULES = {
    "Config": "config",
    "EDM": "edm",
    "InputError": "errors",
    "evaluate": "evaluation",
    "fit": "training",
    "from_checkpoint": "features.runs",
    "load_checkpoint": "checkpoint",
    "predict": "prediction",
    "write_features": "features.file",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'edm_train' has no attribute '{name}'")
    return getattr(importlib.import_module(f"edm_train.{_MODULES[name]}"), name)
