"""A trainer for domain generalization, with EDM and the methods that it is compared against."""

import importlib
from typing import TYPE_CHECKING, Any

from edm_train.base import telemetry

if TYPE_CHECKING:
    from edm_train.augment.edm import EDM
    from edm_train.base.errors import InputError, InputWarning
    from edm_train.config import Config
    from edm_train.features.runs import from_checkpoint
    from edm_train.features.writing import write_features
    from edm_train.run.evaluate import evaluate
    from edm_train.run.export import export
    from edm_train.run.model import Model, load_checkpoint
    from edm_train.run.predict import predict
    from edm_train.training.trainer import fit

telemetry.switch_off()

# Imported on first use, so that commands which need no torch start at once.
_MODULES = {
    "Config": "config",
    "EDM": "augment.edm",
    "InputError": "base.errors",
    "InputWarning": "base.errors",
    "Model": "run.model",
    "evaluate": "run.evaluate",
    "export": "run.export",
    "fit": "training.trainer",
    "from_checkpoint": "features.runs",
    "load_checkpoint": "run.model",
    "predict": "run.predict",
    "write_features": "features.writing",
}
__all__ = [
    "EDM", "Config", "InputError", "InputWarning", "Model", "evaluate", "export", "fit",
    "from_checkpoint", "load_checkpoint", "predict", "write_features",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'edm_train' has no attribute '{name}'")
    return getattr(importlib.import_module(f"edm_train.{_MODULES[name]}"), name)
