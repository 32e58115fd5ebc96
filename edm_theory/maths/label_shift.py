"""A target's class shares, estimated from a model's probabilities on it."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

ROUNDS = 100


def fit_offsets(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One number a class that calibrates the logits to these labels' shares (Alexandari et al.
    2020). A unit ridge keeps it small for a class with few images."""
    truth = np.eye(logits.shape[1])[labels]

    def loss(offsets: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(logits + offsets, axis=1)
        slope = (np.exp(log_p) - truth).sum(axis=0) + offsets
        return offsets @ offsets / 2 - (log_p * truth).sum(), slope

    return minimize(loss, np.zeros(logits.shape[1]), jac=True, method="L-BFGS-B").x


def adapt_to_shares(logits: np.ndarray, source_shares: np.ndarray) -> np.ndarray:
    """Each row's probabilities under the shares that make the rows likeliest (Saerens et al. 2002).

    Their mean is those shares. It assumes that each class looks as it does in the sources, so a
    model that piles strange images into one class will seem to have found many of that class.
    """
    p = softmax(logits, axis=1)
    for _ in range(ROUNDS):
        p = softmax(logits + np.log((p.mean(axis=0) + 1e-6) / source_shares), axis=1)
    return p
