"""A linear head on features: logistic regression, its penalty and its temperature. No torch."""

import math
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import scipy
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, logsumexp, softmax
from threadpoolctl import ThreadpoolController

USUAL_PENALTY = 1.0
"""The same as scikit-learn's default, C = 1."""
WEAKER_PENALTIES = 0.1, 0.01, 1e-3, 1e-4
SEARCH_ROWS = 1_500
"""Choosing the penalty takes many fits, so it uses a sample of about this size. Set by hand."""
SEARCH_ROWS_PER_CLASS = 10
"""With many classes, the sample grows to this many for each. Set by hand."""
BIAS_STEP = 0.3
"""Centred rows of unit length vary about this much along their first axis. Scaling the bias alike
halves the solver's iterations, and leaves the solution as it is."""


@dataclass(frozen=True)
class Head:
    weight: np.ndarray
    """Classes × features. An ensemble's weight and bias have a first axis of members."""
    bias: np.ndarray
    penalty: float = USUAL_PENALTY
    """What it was fitted with, so that it can be fitted again in the same way."""
    temperature: float = 1.0
    """An ensemble's, which divides the log of its mean softmax. One head's is in its weights."""

    def logits(self, features: np.ndarray) -> np.ndarray:
        if self.weight.ndim == 2:
            return features @ self.weight.T + self.bias
        by_member = features.reshape(len(features), len(self.weight), -1).swapaxes(0, 1)
        log_p = log_softmax(by_member @ self.weight.swapaxes(1, 2) + self.bias[:, None], axis=2)
        return logsumexp(log_p, axis=0, b=1 / len(log_p)) / self.temperature

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        return softmax(self.logits(features), axis=1)

    def calibrated(self, temperature: float) -> "Head":
        """The head whose logits are these divided by `temperature`."""
        return replace(self, weight=self.weight / temperature, bias=self.bias / temperature)


def fit_head(
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    weights: np.ndarray | None = None,
    penalty: float = USUAL_PENALTY,
    start: Head | None = None,
) -> Head:
    """Minimise Σᵢ weightᵢ · cross-entropyᵢ + penalty/2 · (‖W‖² + ‖b‖²), by L-BFGS.

    The penalty applies to features that are centred and scaled to a mean squared length of 1, so
    it is scikit-learn's 1/C on those, whatever the encoder. The head takes the features as given.
    Penalising the bias too gives a class with no image a finite, low logit. `start` saves time.
    """
    weights = np.ones(len(labels), np.float32) if weights is None else weights.astype(np.float32)
    total = float(weights.sum())
    rows = np.arange(len(labels))
    features = np.asarray(features, np.float32)
    centre = weights @ features / total
    centred = features - centre
    scale = float(np.sqrt(weights @ np.einsum("ij,ij->i", centred, centred) / total)) or 1.0
    steps = np.append(np.ones(features.shape[1]), BIAS_STEP)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and its gradient. Each class has a row of weights, and then its bias."""
        parameters = flat.reshape(classes, -1) * steps
        logits = (parameters[:, :-1] / scale).astype(np.float32) @ centred.T
        logits += parameters[:, -1:].astype(np.float32)
        logits -= logits.max(axis=0)
        residual = np.exp(logits.clip(min=-50))  # Denormal numbers are slow.
        sums = residual.sum(axis=0)
        loss = (weights * (np.log(sums) - logits[labels, rows])).sum(dtype=float)
        # In place, this becomes weight × (probability − one-hot label): the logits' gradient.
        residual *= weights / sums
        residual[labels, rows] -= weights
        of_loss = np.column_stack([residual @ centred / scale, residual.sum(1)])
        gradient = of_loss + penalty * parameters
        return loss + penalty / 2 * (parameters**2).sum(), (gradient * steps).ravel()

    first = np.zeros((classes, len(steps)))
    if start:
        first = np.column_stack([start.weight * scale, start.logits(centre)]) / steps
    with _scipys_own_blas().limit(limits=1):
        options = {"ftol": 1e-5}
        found = minimize(objective, first.ravel(), jac=True, method="L-BFGS-B", options=options)
    solution = found.x.reshape(classes, -1) * steps
    weight = solution[:, :-1] / scale
    bias = solution[:, -1] - weight @ centre
    return Head(weight.astype(np.float32), bias.astype(np.float32), penalty)


@cache
def _scipys_own_blas() -> ThreadpoolController:
    """SciPy's wheel has its own threads. Idle, they spin on the cores that NumPy needs."""
    pools = ThreadpoolController()
    scipys_folder = str(Path(scipy.__file__).parent.resolve())
    files = [library.filepath for library in pools.lib_controllers]
    return pools.select(filepath=[file for file in files if file.startswith(scipys_folder)])


def held_out_logits(
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    folds: np.ndarray,
    weights: np.ndarray | None = None,
    penalty: float = USUAL_PENALTY,
) -> np.ndarray:
    """Each row's logits under a head fitted without its fold.

    A row whose fold is negative is always trained on, and its logits are NaN.
    """
    weights = np.ones(len(labels)) if weights is None else weights
    logits = np.full((len(labels), classes), np.nan, np.float32)
    for fold in np.unique(folds[folds >= 0]):
        kept = folds != fold
        if kept.any():
            head = fit_head(features[kept], labels[kept], classes, weights[kept], penalty)
            logits[~kept] = head.logits(features[~kept])
    return logits


def choose_penalty(
    features: np.ndarray, labels: np.ndarray, classes: int, folds: np.ndarray, weights: np.ndarray
) -> float:
    """The usual penalty, or a weaker one that gets clearly more of the left-out folds right.

    "Clearly" means by two standard errors. The bar is high because a weaker penalty also fits what
    the sources share by chance, and a left-out source reveals only part of that harm. Penalties are
    tried in falling powers of ten, while the cross-entropy falls and the error does not rise.
    """
    stride = math.ceil(len(labels) / max(SEARCH_ROWS, SEARCH_ROWS_PER_CLASS * classes))
    rows = class_folds(labels, stride) == 0
    features, labels, folds = features[rows], labels[rows], folds[rows]
    weights = stride * weights[rows]

    def trial(penalty: float) -> tuple[np.ndarray, float]:
        """Each row's weight if it is right when left out, or else 0; and the cross-entropy."""
        logits = held_out_logits(features, labels, classes, folds, weights, penalty)
        return weights * (logits.argmax(axis=1) == labels), cross_entropy(logits, labels, weights)

    chosen = USUAL_PENALTY
    chosen_right, last_loss = trial(chosen)
    for penalty in WEAKER_PENALTIES:
        right, loss = trial(penalty)
        # As in McNemar's test, only the rows on which the two heads differ count.
        gain = (right - chosen_right).sum()
        standard_error = np.linalg.norm(right - chosen_right)
        if gain > 2 * standard_error:
            chosen = penalty
            chosen_right = right
        elif gain < -standard_error or not loss < last_loss:
            break
        last_loss = loss
    return chosen


def cross_entropy(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    log_p = log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
    return -float(np.average(log_p, weights=weights))


def class_folds(labels: np.ndarray, count: int = 5) -> np.ndarray:
    """A random fold for each row, such that each class is spread evenly over the folds."""
    order = np.lexsort([np.random.default_rng(0).random(len(labels)), labels])
    return np.argsort(order) % count


def group_folds(labels: np.ndarray, groups: np.ndarray, count: int = 5) -> np.ndarray:
    """As `class_folds`, with the rows of each group in one fold: a copy would give a label away."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    return class_folds(labels[first], count)[group]


def fit_temperature(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """What to divide held-out logits by, so that confidence is the chance of being right.

    It minimises cross-entropy. As in Platt (1999), each of n labels counts as only (n+1)/(n+2)
    certain, so a sample with no mistake supports that much confidence, and no more.
    """
    count, classes = logits.shape
    spread = float(logits.std(axis=1).mean())
    if not spread > 0:
        return 1.0
    weights = np.ones(count) if weights is None else weights
    effective_count = weights.sum() ** 2 / (weights**2).sum()  # Kish's effective sample size.
    doubt = 1 / (effective_count + 2)
    targets = np.full(logits.shape, doubt / (classes - 1))
    targets[np.arange(count), labels] = 1 - doubt

    def loss(log_temperature: float) -> float:
        log_p = log_softmax(logits / np.exp(log_temperature), axis=1)
        return -weights @ (targets * log_p).sum(axis=1)

    bounds = np.log(spread) + np.array([-7, 7])
    return float(np.exp(minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-3}).x))
