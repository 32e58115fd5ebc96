"""Distributions over hypotheses: ensembles of linear softmax heads on fixed features."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from threadpoolctl import ThreadpoolController

from edm_train.base.errors import RunError

THREADS = ThreadpoolController()
HEADS = 16
"""How many heads stand for one domain. Set by hand."""
RELATIVE_PENALTY = 1e-3
"""The L2 penalty, as a share of the inputs' mean squared norm. Set by hand."""


def with_bias(features: np.ndarray) -> np.ndarray:
    """(z, 1) for each row z."""
    return np.column_stack([features, np.ones(len(features))])


@dataclass(frozen=True)
class HeadFitter:
    """Minimises mean cross-entropy + ½·penalty·‖W‖² over W of (d + 1) × classes."""

    classes: int
    penalty: float

    @classmethod
    def scaled_to(cls, features: np.ndarray, classes: int) -> "HeadFitter":
        """A penalty in proportion to mean ‖(z, 1)‖², so that it suits features of any scale."""
        squares = np.einsum("ij,ij->", features, features, dtype=np.float64)  # Makes no copy.
        return cls(classes, RELATIVE_PENALTY * (float(squares) / len(features) + 1))

    def fit(self, features: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One flattened head for each of `HEADS` bootstrap samples of the rows."""
        count = len(labels)
        shares = rng.multinomial(count, np.full(count, 1 / count), size=HEADS) / count
        with THREADS.limit(limits=1):  # On small matrices, one thread is far the quickest.
            return self.fit_weighted(features, labels, shares)

    def fit_weighted(
        self, features: np.ndarray, labels: np.ndarray, shares: np.ndarray
    ) -> np.ndarray:
        """One flattened head for each row of `shares`, which weighs the rows of `features`."""
        # The optimum lies in the span of the rows. Whitening that span, as far as the penalty
        # allows, makes the problem small and well conditioned.
        left, singular, right = np.linalg.svd(with_bias(features), full_matrices=False)
        stretch = (singular**2 / (len(labels) * self.classes) + self.penalty) ** -0.5
        inputs = left * singular * stretch
        decay = self.penalty * stretch**2
        one_hot = np.eye(self.classes)[labels].T[:, None]
        shape = (self.classes, len(shares), len(singular))

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = flat.reshape(shape)
            log_p = log_softmax(weights @ inputs.T, axis=0)
            loss = (decay * weights**2).sum() / 2 - (shares * one_hot * log_p).sum()
            gradient = (shares * (np.exp(log_p) - one_hot)) @ inputs + decay * weights
            return loss, gradient.ravel()

        options = {"gtol": 1e-4, "ftol": 0, "maxcor": 5}
        start = np.zeros(np.prod(shape))
        solution = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
        if not solution.success:
            raise RunError(f"Fitting linear heads did not converge: {solution.message}")
        heads = (solution.x.reshape(shape) * stretch) @ right
        return heads.transpose(1, 2, 0).reshape(len(shares), -1)


def mean_loss(heads: np.ndarray, features: np.ndarray, labels: np.ndarray) -> float:
    """1 − p(true class), averaged over flattened `heads` and over rows."""
    inputs = with_bias(features)
    stacked = heads.reshape(len(heads), inputs.shape[1], -1)
    return float(np.mean([losses(inputs @ head, labels).mean() for head in stacked]))


def losses(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """1 − p(true class) for each row."""
    return 1 - softmax(np.asarray(logits, np.float64), axis=1)[np.arange(len(labels)), labels]
