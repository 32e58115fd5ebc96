"""Published estimators of a target's error, which the forecast reports for comparison.

They are COT and COTT (confidence optimal transport, Lu et al. 2023), ATC (average thresholded
confidence, Garg et al. 2022) and mean confidence. All are calibrated on the validation images.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from edm_theory.forecast.left_out import LeftOutHeads
from edm_theory.maths.transport import solve
from edm_train.networks.head import fit_temperature

MOST_TRANSPORTED = 5_000
"""A larger target is sampled, to bound the time of exact transport."""


class _Calibration(NamedTuple):
    """The temperature, and the thresholds at which COTT and ATC give the validation error."""

    temperature: float
    cott_threshold: float
    atc_threshold: float


def published_errors(heads: LeftOutHeads, rows: np.ndarray, shares: np.ndarray) -> dict[str, float]:
    """Each estimator's error on these rows, whose classes are expected in these shares."""
    calibration = _calibrate(heads)
    logits = heads.subject.require("logits")[rows]
    probabilities = softmax(logits / calibration.temperature, axis=1)
    costs, masses = transport_to_shares(probabilities, shares)
    doubt = 1 - probabilities.max(axis=1)
    return {
        "cot": float(costs @ masses),
        "cott": float(masses[costs > calibration.cott_threshold].sum()),
        "atc": float(np.mean(doubt > calibration.atc_threshold)),
        "mean_confidence": float(doubt.mean()),
    }


def transport_to_shares(
    probabilities: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The cheapest way to assign the images to classes in these shares, by optimal transport.

    Returns the cost, 1 − p(class), and the mass of each pair of an image and a class that it uses.
    """
    sampled = np.random.default_rng(0).permutation(probabilities)[:MOST_TRANSPORTED]
    cost = 1 - sampled
    plan = solve(cost, None, shares).plan
    return cost[plan > 0], plan[plan > 0]


@lru_cache(maxsize=2)
def _calibrate(heads: LeftOutHeads) -> _Calibration:
    rows = heads.subject.held_out()
    logits = heads.subject.require("logits")[rows]
    labels = heads.subject.label[rows]
    temperature = fit_temperature(logits, labels)
    probabilities = softmax(logits / temperature, axis=1)
    costs, masses = transport_to_shares(probabilities, heads.source_shares)
    doubt = 1 - probabilities.max(axis=1)

    accuracy = np.mean(logits.argmax(axis=1) == labels)
    # The accuracy lies exactly on a step of the CDF, where rounding could select the next value.
    level = max(accuracy - 1e-9, 0)
    return _Calibration(
        temperature,
        cott_threshold=np.quantile(costs, level, method="inverted_cdf", weights=masses),
        atc_threshold=np.quantile(doubt, level, method="inverted_cdf"),
    )
