"""The energy radius along N, and its interval. One fold chooses a blend, the other measures it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import stdtrit

from edm_theory.maths.definition import Definition
from edm_theory.maths.energy_folds import EnergyFold
from edm_theory.maths.intervals import Interval

TAIL = 0.025
"""The chance left on either side of an interval."""


class Half:
    """Half of a repeat: `fold` measures the blends that `chooser` picks, one for each N."""

    def __init__(
        self, chooser: EnergyFold, fold: EnergyFold, counts: Sequence[int], definition: Definition
    ) -> None:
        self.chooser = chooser
        self.fold = fold
        self.definition: Definition = definition
        self.blends = [chooser.choose(count, definition) for count in counts]
        self.r = [fold.distance(weights, definition) for weights in self.blends]
        self.point_sizes = fold.sizes.repeat(fold.sizes)
        """For each point, the size of its sample."""
        self.is_real = (np.arange(len(fold.sizes)) <= fold.sources).repeat(fold.sizes)

    def influences(self, blends: Sequence[np.ndarray]) -> np.ndarray:
        """Points × N"""
        return np.column_stack([self.fold.influence(each, self.definition) for each in blends])

    def without_each_domain(self) -> np.ndarray:
        """Synthetic domains × N: how r changes if the blend is chosen again without one."""
        sources = self.fold.sources
        changes = np.full((len(self.fold.sizes) - 1, len(self.blends)), np.nan)
        for index, weights in enumerate(self.blends):
            changes[: len(weights), index] = 0
            for used in (sources + np.flatnonzero(weights[sources:])).tolist():
                again = self.chooser.choose(len(weights), self.definition, without=used)
                changes[used, index] = self.fold.distance(again, self.definition) - self.r[index]
        return changes[sources:]


def both_halves(
    folds: Sequence[EnergyFold], counts: Sequence[int], definition: Definition
) -> tuple[Half, Half]:
    first, second = folds
    return Half(first, second, counts, definition), Half(second, first, counts, definition)


@dataclass(frozen=True)
class EnergyEstimate:
    """An energy radius along N, with what is needed to say how other draws would change it.

    Its error has two causes: which images there are, and which synthetic domains were drawn. The
    spread between repeats measures neither well, since they are few and share their images. So the
    variance is summed over images and over domains, less what both sums count (two-way clustering).
    """

    r: np.ndarray
    """Repeats × N"""
    of_images: np.ndarray
    """A column for each N, whose squares add up to the variance from the images."""
    of_domains: np.ndarray
    """Synthetic domains × N: how r changes without each one, or NaN until it is added."""
    of_both: np.ndarray
    """N: the standard error from which few images each synthetic domain happened to alter."""
    excess: np.ndarray
    """N: the root of what `of_images` overstates that variance by. A jackknife of m points does so
    by 1/m of itself, which matters where m is 2."""

    @classmethod
    def of(
        cls, repeats: Sequence[Sequence[EnergyFold]], counts: Sequence[int], definition: Definition
    ) -> Self:
        pairs = [both_halves(folds, counts, definition) for folds in repeats]
        halves = [half for pair in pairs for half in pair]
        of_points = np.vstack([half.influences(half.blends) for half in halves]) / len(halves)
        images = np.concatenate([half.fold.images for half in halves])
        distinct, image_of_point = np.unique(images, return_inverse=True)
        of_images = np.zeros((len(distinct), len(counts)))
        np.add.at(of_images, image_of_point, of_points)

        is_change = ~np.concatenate([half.is_real for half in halves])
        squares = of_points[is_change] ** 2
        overstated = 1 / np.concatenate([half.point_sizes for half in halves])[is_change]
        # Both halves of a repeat have the same domains.
        of_domains = [
            one.without_each_domain() + other.without_each_domain() for one, other in pairs
        ]
        return cls(
            r=np.array([np.add(one.r, other.r) / 2 for one, other in pairs]),
            of_images=np.vstack([of_images, _through_the_choice(pairs)]),
            of_domains=np.vstack(of_domains) / len(halves),
            of_both=np.sqrt((1 - overstated) @ squares),
            excess=np.sqrt(overstated @ squares),
        )

    def __sub__(self, other: "EnergyEstimate") -> "EnergyEstimate":
        """Paired, so both must rest on the same images, and have equally many domains."""
        return EnergyEstimate(
            self.r - other.r,
            self.of_images - other.of_images,
            self.of_domains - other.of_domains,
            # The least that a difference's error can be. Less taken off gives a wider interval.
            np.abs(self.of_both - other.of_both),
            np.abs(self.excess - other.excess),
        )

    def change(self) -> "EnergyEstimate":
        """From the first N, which must have no synthetic domain, to each."""
        of_images = self.of_images - self.of_images[:, :1]
        return replace(self, r=self.r - self.r[:, :1], of_images=of_images)

    def fall(self, among: int = 1) -> Interval:
        """From the first N to the last. It is clear if the domains that were drawn surely give one.

        Other domains might give less, but none can lengthen the true r. So by Markov's inequality,
        a fall that is sure for these is sure on average, however widely a few domains differ.
        """
        change = self.change()
        overall = change.interval(among=among)
        least = -overall.high
        as_drawn = replace(change, of_domains=change.of_domains[:0]).interval(among=among)
        if as_drawn.high < 0:
            least = max(least, -as_drawn.high * TAIL / among)
        return Interval(-overall.mean, least, -overall.low)

    def interval(self, index: int = -1, among: int = 1) -> Interval:
        """At one N. By Bonferroni's correction, `among` such intervals hold together at 95%."""
        mean = float(self.r[:, index].mean())
        of_both = self.of_both[index] ** 2
        variance, instability = _sum_of_squares(self.of_images[:, index])
        variance = max(variance - self.excess[index] ** 2, of_both)
        added = self.of_domains[~np.isnan(self.of_domains[:, index]), index]
        if len(added) > 1:
            centred = (added - added.mean()) * np.sqrt(len(added) / (len(added) - 1))
            of_domains, its_instability = _sum_of_squares(centred)
            if of_domains > of_both:
                variance += of_domains - of_both
                instability += max(its_instability, of_domains**2 / (len(added) - 1))
        # Satterthwaite's degrees of freedom, which are few where a few draws decide the result.
        freedom = max(variance**2 / (instability or 1), 1)
        margin = float(stdtrit(freedom, 1 - TAIL / among) * np.sqrt(variance))
        return Interval(mean, mean - margin, mean + margin)


def _through_the_choice(pairs: Sequence[tuple[Half, Half]]) -> np.ndarray:
    """Rows whose squares add up to the variance that real images cause by swaying the blend.

    A half's influences take its blend as given. Where noise alone picks the blend, the result is
    the product of two folds' errors, and they find only half of its variance. If each error has
    variance 2v, then v²(1 + 1/repeats) is missing. Giving a fold its own blend in place of the
    other's changes its influences by 8v² in squares, and by nothing where the folds agree.
    """
    rows = []
    for pair in pairs:
        for half, other in pair, pair[::-1]:
            change = half.influences(half.blends) - half.influences(other.blends)
            rows.append(change[half.is_real])
    return np.vstack(rows) * np.sqrt((1 + 1 / len(pairs)) / 8 / len(rows))


def _sum_of_squares(influences: np.ndarray) -> tuple[float, float]:
    """A variance, and half of that estimate's own variance if each influence is normal."""
    squares = influences**2
    return float(squares.sum()), float((squares**2).sum() / 3)
