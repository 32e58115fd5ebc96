"""Bounds on the error over a distribution of styles, which hold with probability 1 − δ.

They assume that held-out images are independent draws from the sources, and that the styles are
drawn without seeing them. They say nothing about a target outside that distribution.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import rel_entr

from edm_theory.maths.checks import check_fraction
from edm_train.errors import InputError
from edm_train.features.errors import UnavailableError


@dataclass(frozen=True, kw_only=True)
class Certificate:
    measured: float
    bound: float
    images: int
    compared: int
    """C: how many checkpoints were compared on those images."""
    delta: float
    kind: str = "certified"


@dataclass(frozen=True, kw_only=True)
class TailCertificate(Certificate):
    styles: int
    epsilon: float
    """The share of styles that the bound may miss."""


def invert_kl(measured: float, budget: float) -> float:
    """The largest p with KL(Bernoulli(measured) ‖ Bernoulli(p)) ≤ budget (Langford 2005)."""

    def overspend(p: float) -> float:
        return rel_entr(measured, p) + rel_entr(1 - measured, 1 - p) - budget

    almost_one = 1 - 1e-12
    if measured >= almost_one or overspend(almost_one) <= 0:
        return 1.0
    return brentq(overspend, measured, almost_one)


def environment_certificate(
    wrong: np.ndarray, delta: float = 0.05, compared: int = 1
) -> Certificate:
    """Bound the mean error, from whether each of n images was misread in its own fresh style.

    The bound inverts the binary KL at ln(C/δ)/n.
    """
    check_trial(wrong, delta, compared)
    measured = float(wrong.mean())
    bound = invert_kl(measured, math.log(compared / delta) / len(wrong))
    return Certificate(
        measured=measured, bound=bound, images=len(wrong), compared=compared, delta=delta
    )


def styles_needed(delta: float, epsilon: float) -> int:
    """K = ⌈ln(δ/2)/ln(1−ε)⌉ styles miss the worst share ε with probability at most δ/2."""
    check_fraction(delta, "delta")
    check_fraction(epsilon, "epsilon")
    return math.ceil(math.log(delta / 2) / math.log1p(-epsilon))


def tail_certificate(
    wrong: np.ndarray, delta: float = 0.05, epsilon: float = 0.1, compared: int = 1
) -> TailCertificate:
    """Bound the error of a share 1 − ε of all styles, from K styles × n images of mistakes.

    The bound inverts the binary KL for the worst style at ln(2KC/δ)/n.
    """
    check_trial(wrong, delta, compared)
    styles, images = wrong.shape
    if styles < (needed := styles_needed(delta, epsilon)):
        raise UnavailableError(
            f"delta {delta} and epsilon {epsilon} need {needed} styles, but {styles} were scored. "
            "Raise either, or start from the checkpoint."
        )
    worst = float(wrong.mean(axis=1).max())
    return TailCertificate(
        measured=worst,
        bound=invert_kl(worst, math.log(2 * styles * compared / delta) / images),
        images=images,
        compared=compared,
        delta=delta,
        styles=styles,
        epsilon=epsilon,
    )


def check_trial(wrong: np.ndarray, delta: float, compared: int) -> None:
    check_fraction(delta, "delta")
    if compared < 1:
        raise InputError(f"--compared counts checkpoints, so it is at least 1; got {compared}.")
    if not wrong.size or not np.isin(wrong, (0, 1)).all():
        raise InputError("A certificate needs at least one image, each marked right or wrong.")
