"""The radius against the number of real domains, and the rate at which it falls."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from edm_theory.maths.checks import check_repeats
from edm_theory.maths.curves import Curve, Definition, Radius, RadiusEstimator, doublings
from edm_theory.maths.energy import cross_fitted, energy_distance
from edm_theory.maths.energy_radius import fold_forms
from edm_theory.maths.intervals import Interval
from edm_theory.maths.sample_radius import Reach, Repeat
from edm_theory.maths.threads import threaded
from edm_theory.maths.transport import w1
from edm_theory.maths.verdict import decimals

REAL = "real"
RESAMPLES = 1000


def real_radius(
    repeats: Iterable[Repeat],
    definition: Definition = "hull",
    estimator: RadiusEstimator = "energy",
) -> Radius:
    """r from the first N of each repeat's sources, which should come in random order."""
    measure = partial(_measure, definition=definition, estimator=estimator)
    counts, values, floors = zip(*threaded(measure, repeats), strict=True)
    check_repeats(len(values))
    n, r = counts[0], np.array(values)
    curve, exponent = Curve.over(r), fit_exponent(n, r)
    form = f".{max(decimals(abs(curve.r[0])) - 1, 0)}f"
    verdict = (
        f"r is {curve.r[0]:{form}} with one real domain, and {curve.r[-1]:{form}} with {n[-1]}."
    )
    if estimator == "exact":
        verdict += f" W1 between samples cannot fall far below its floor, {np.mean(floors):{form}}."
    elif exponent:
        verdict += f" It follows N^(−b) with b = {exponent:.2f}, where the paper's 1/N has b = 1."
    else:
        verdict += " It is too near zero to show a rate."
    return Radius(
        space="features",
        radius=definition,
        estimator=estimator,
        n=n,
        curves={REAL: curve},
        verdict=verdict,
        repeats=len(r),
        floor=float(np.mean(floors)),
        exponents={REAL: exponent} if exponent else {},
    )


def fit_exponent(n: list[int], r: np.ndarray) -> Interval | None:
    """b in r ∝ N^(−b), from repeats × N, with a bootstrap interval over the repeats.

    One repeat's energy distance can be negative, so the line is fitted to the logarithm of the
    mean, at those N where the mean is clearly above zero.
    """
    rng = np.random.default_rng(0)
    means = r[rng.integers(len(r), size=(RESAMPLES, len(r)))].mean(axis=1)
    if (clear := means.min(axis=0) > 0).sum() < 2:
        return None
    curves = np.vstack([r.mean(axis=0), means])[:, clear]
    own, *resampled = -np.polyfit(np.log(n)[clear], np.log(curves).T, 1)[0]
    return Interval(float(own), *map(float, np.quantile(resampled, (0.025, 0.975))))


def _measure(
    repeat: Repeat, definition: Definition, estimator: RadiusEstimator
) -> tuple[list[int], list[float], float]:
    counts = doublings(len(repeat.sources))[1:]
    if estimator == "exact":
        r, _ = Reach(repeat.target, repeat.sources).along(counts, definition)
        return counts, r, w1(*repeat.target)
    forms, r = fold_forms(repeat, repeat.sources), []
    for first, second in (forms[:, :n, :n] for n in counts):
        both = cross_fitted(first, second, definition), cross_fitted(second, first, definition)
        r.append(sum(both) / 2)
    return counts, r, energy_distance(*repeat.target)
