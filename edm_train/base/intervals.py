"""Student's t interval, for means over seeds and over repeats alike."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


def t_bounds(samples: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean of two or more samples along the first axis, and the ends of its 95% interval."""
    values = np.asarray(samples, dtype=np.float64)
    mean = values.mean(axis=0)
    standard_error = stats.sem(values)
    low, high = stats.t.interval(0.95, len(values) - 1)
    return mean, mean + low * standard_error, mean + high * standard_error


def stratified_error(strata: Sequence[Mapping[int, float]]) -> tuple[float, float]:
    """The standard error of the mean of the strata's means, and its degrees of freedom.

    Each of the K strata maps two or more seeds to values, and has its own variance. Values that
    share a seed may be correlated, so their residuals e are added before they are squared:

        variance = Σ_seeds (Σ_strata e / √(n (n − 1)))² / K²

    This is the bias-reduced cluster-robust variance (CR2), with Satterthwaite's degrees of
    freedom. Strata that share no seed get Welch's interval. Strata that share all their seeds get
    Student's interval of each seed's mean.
    """
    all_seeds = sorted({seed for stratum in strata for seed in stratum})
    totals = np.zeros(len(all_seeds))
    # That of the totals, were the strata independent.
    covariance = np.zeros((len(all_seeds), len(all_seeds)))
    for stratum in strata:
        n = len(stratum)
        places = np.searchsorted(all_seeds, list(stratum))
        values = np.array(list(stratum.values()), dtype=np.float64)
        scale = 1 / (len(strata) * np.sqrt(n * (n - 1)))
        centring = np.eye(n) - 1 / n
        totals[places] += scale * (values - values.mean())
        covariance[np.ix_(places, places)] += scale**2 * values.var(ddof=1) * centring
    if not covariance.any():
        return 0.0, len(all_seeds) - 1
    degrees_of_freedom = np.trace(covariance) ** 2 / np.sum(covariance**2)
    return float(np.linalg.norm(totals)), float(degrees_of_freedom)


def t_margin(standard_error: float, degrees_of_freedom: float) -> float:
    """Half the width of a 95% interval."""
    return standard_error * float(stats.t.ppf(0.975, degrees_of_freedom))
