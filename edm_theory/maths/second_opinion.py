"""A model's error, read off its disagreement with a judge that was trained on the same sources."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import beta


@dataclass(frozen=True, kw_only=True)
class SecondOpinion:
    name: str = ""
    disagreement: float
    """The share of the target on which the two name different classes."""
    overruled: float
    """The share on which the two together, weighted as the sources advise, overrule the model."""
    trust: float
    """From 0 to 1, by source validation alone: how surely the judge is the stronger."""
    validation_error: float
    """The judge's."""
    predicted_error: float
    """The judge's own, from its confidence. These are the mistakes that may go unseen."""


def trust_in(model_right: np.ndarray, judge_right: np.ndarray) -> float:
    """2P − 1, where P is the posterior chance that the judge wins most of their disputes."""
    wins, losses = np.sum(judge_right & ~model_right), np.sum(model_right & ~judge_right)
    return float(max(2 * beta.sf(0.5, wins + 0.5, losses + 0.5) - 1, 0))


def pooling_weights(model: np.ndarray, judge: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The weights whose sum of the two's calibrated validation logits fits the labels best."""

    def loss(weights: np.ndarray) -> float:
        log_p = log_softmax(weights[0] * model + weights[1] * judge, axis=1)
        return np.square(weights - 0.5).sum() - log_p[np.arange(len(labels)), labels].sum()

    return minimize(loss, np.full(2, 0.5), bounds=[(0, 2)] * 2).x
