"""Bounds on the error in a fresh domain, from the errors in held-out ones.

They assume that the held-out domains and the fresh one are independent draws from one population,
and that nothing was selected on them. Each holds with probability 1 − δ.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import logsumexp
from scipy.stats import binom

from edm_theory.maths.checks import check_fraction
from edm_train.errors import InputError

STAKES = 1 - np.geomspace(0.001, 0.95, 24)
"""Most are near 1, which suits the low errors that are worth certifying."""


@dataclass(frozen=True, kw_only=True)
class NewDomain:
    domains: int
    measured: float
    """The mean of the held-out domains' errors."""
    bound: float
    """On the expected error of a fresh domain."""
    tail_bound: float | None
    """On the error that all but a share `epsilon` of fresh domains show, on as many images."""
    domains_needed: int
    """For `tail_bound`."""
    delta: float
    epsilon: float
    worst: dict[str, float] = field(default_factory=dict)
    kind: str = "certified"
    assumption: str = (
        "The held-out domains and the new one are independent draws from one population, and "
        "nothing was selected on them."
    )


def new_domain_certificate(
    errors: ArrayLike, delta: float = 0.05, epsilon: float = 0.1
) -> NewDomain:
    check_fraction(delta, "delta")
    check_fraction(epsilon, "epsilon")
    values = np.asarray(errors, dtype=float)
    if values.ndim != 1 or not len(values) or not ((values >= 0) & (values <= 1)).all():
        raise InputError("Give one error between 0 and 1 for each held-out domain.")
    return NewDomain(
        domains=len(values),
        measured=float(values.mean()),
        bound=betting_bound(values, delta),
        tail_bound=tolerance_bound(values, delta, epsilon),
        domains_needed=math.ceil(math.log(delta) / math.log1p(-epsilon)),
        delta=delta,
        epsilon=epsilon,
    )


def betting_bound(errors: np.ndarray, delta: float) -> float:
    """The largest mean m that betting does not reject (Waudby-Smith and Ramdas 2024).

    If the mean is m, then Π_i [1 − λ + λ(1 − x_i)/(1 − m)] has expectation 1 for every stake λ, and
    so has its average over stakes. By Markov's inequality it reaches 1/δ with probability ≤ δ.
    """

    def surplus(mean: float) -> float:
        factors = 1 - STAKES[:, None] * (1 - (1 - errors) / (1 - mean))
        return float(logsumexp(np.log(factors).sum(axis=1), b=1 / len(STAKES)) + math.log(delta))

    almost_one = 1 - 1e-9
    return brentq(surplus, 0, almost_one) if surplus(almost_one) > 0 else 1.0


def tolerance_bound(errors: np.ndarray, delta: float, epsilon: float) -> float | None:
    """The k-th largest error, for the largest k with P[Binomial(n, ε) < k] ≤ δ (Wilks 1941)."""
    rank = int((binom.cdf(np.arange(len(errors)), len(errors), epsilon) <= delta).sum())
    return float(np.sort(errors)[-rank]) if rank else None
