"""An error rate from the labels of a simple random sample, helped by a guess for every image.

The guess may be as bad as it likes, so long as it was made without those labels.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.stats import beta, hypergeom

DELTA = 0.05
GRID = 600
"""The most counts of mistakes that are tried for a stratum. A coarser grid only widens a bound."""


class Stratum(NamedTuple):
    images: int
    labelled: int
    wrong: int
    """Among the labelled."""


def estimate_error(risk: np.ndarray, sample: np.ndarray, wrong: np.ndarray) -> float:
    """Prediction-powered inference with a tuned weight (Angelopoulos et al. 2023, PPI++).

    `risk` is each image's guessed chance of a mistake, `sample` indexes it, and `wrong` holds the
    sample's outcomes. The estimate is mean(wrong) + λ·(mean(risk) − mean(risk[sample])), with λ the
    slope of `wrong` on `risk`, kept within [0, 1]: a useless guess leaves the labels alone.
    """
    centred = risk[sample] - risk[sample].mean()
    # The ridge keeps a slope that rests on one or two images from being believed in full.
    slope = np.clip(centred @ wrong / (centred @ centred + 0.25), 0, 1)
    return float(np.clip(wrong.mean() + slope * (risk.mean() - risk[sample].mean()), 0, 1))


def error_interval(
    suspect: np.ndarray, sample: np.ndarray, wrong: np.ndarray, delta: float = DELTA
) -> tuple[float, float]:
    """Bounds that hold the error on all the images with probability 1 − δ, at any sample size.

    `suspect` splits the images in two strata. Given how many labels fell in each, the mistakes
    found there are independent and hypergeometric. A pair of totals of mistakes is ruled out if
    an outcome as far out as the one seen has a chance of at most δ/2 under it, and the bounds span
    the pairs that are left (Buehler 1957). With one stratum, it is the hypergeometric interval.
    """
    strata = [
        Stratum(int(part.sum()), int(part[sample].sum()), int(wrong[part[sample]].sum()))
        for part in (suspect, ~suspect)
    ]
    mirrored = [own._replace(wrong=own.labelled - own.wrong) for own in strata]
    fewest_wrong, fewest_right = (_fewest(a, b, delta / 2) for a, b in (strata, mirrored))
    return fewest_wrong / len(suspect), 1 - fewest_right / len(suspect)


def _fewest(first: Stratum, second: Stratum, level: float) -> int:
    """The fewest mistakes in all under which so high an outcome has a chance above `level`."""
    a, b = (_outcomes(own.images, own.labelled, level) for own in (first, second))
    # Any ranking that rises with both counts is valid. An approximate lower bound makes it tight.
    rank = a.total[:, None] + b.total - np.hypot(a.margin[:, None], b.margin)
    as_high = rank >= rank[first.wrong, second.wrong] - 1e-9
    plausible = a.chance @ as_high @ b.chance.T > level
    return max(int((a.least[:, None] + b.least)[plausible].min()), first.wrong + second.wrong)


class _Outcomes(NamedTuple):
    least: np.ndarray
    """Per step of the grid: the least total of mistakes that it stands for."""
    chance: np.ndarray
    """Steps × counts: the chance of finding each count, under the step's greatest total."""
    total: np.ndarray
    """Per count: the total that it suggests."""
    margin: np.ndarray
    """Per count: the distance from there to its Clopper–Pearson lower bound."""


@lru_cache(maxsize=64)
def _outcomes(images: int, labelled: int, level: float) -> _Outcomes:
    totals = np.unique(np.linspace(0, images, GRID + 1).round().astype(int))
    least, counts = np.append(0, totals[:-1] + 1), np.arange(labelled + 1)
    if not labelled:
        return _Outcomes(least, np.ones((len(totals), 1)), np.zeros(1), np.zeros(1))
    chance = np.exp(hypergeom.logpmf(counts, images, totals[:, None], labelled))
    lower = np.append(0, beta.ppf(level, counts[1:], labelled - counts[1:] + 1))
    total = images * counts / labelled
    return _Outcomes(least, chance, total, total - images * lower)
