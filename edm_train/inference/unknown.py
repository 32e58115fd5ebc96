"""The open setting's rule for calling an image unknown."""

from typing import TYPE_CHECKING

import numpy as np

from edm_train.inference.scores import confidence

if TYPE_CHECKING:
    from edm_train.model import Model


def familiarity(model: "Model", features: np.ndarray, logits: np.ndarray) -> np.ndarray:
    return confidence(logits)


def is_unknown(model: "Model", features: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Never true outside the open setting."""
    if model.threshold is None:
        return np.zeros(len(logits), bool)
    return familiarity(model, features, logits) < model.threshold
