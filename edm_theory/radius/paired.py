"""The paired samples behind the radius in feature space, and both distances on them.

The sources are known from all their images. A synthetic domain is known by what it changes in a few
of them, so every distance to it is one to real images, plus a difference on the same images.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from edm_theory.maths.cross_fitting import EnergyEstimate
from edm_theory.maths.definition import Definition
from edm_theory.maths.energy_folds import Change, EnergyFold, PairedFold
from edm_theory.maths.radius import doublings
from edm_theory.maths.transport import euclidean_cost, solve, w1
from edm_theory.radius.draws import Draws
from edm_theory.radius.results import Blend
from edm_train.base.console import track
from edm_train.base.errors import UnavailableError
from edm_train.base.randomness import stream
from edm_train.features.views import Folds

# All of these were set by hand.
W1_TARGET_IMAGES = 128
"""Per fold. With the next two, it bounds the cost of a transport."""
W1_SOURCE_IMAGES = 192
"""The same for all sources together."""
FEWEST_W1_IMAGES = 2
"""What each of many sources gets at least."""
MOST_REVISITED = 4
"""So many of the domains in a repeat's two blends get more images."""
SPARE_SHARE = 0.5
"""Those further images are this share of all curves' first ones."""
FEWEST_SPARE_VIEWS = 32
"""For one repeat of one curve."""


@dataclass(frozen=True)
class RealRepeat:
    """What all curves share in one repeat."""

    folds: Folds
    real: list[EnergyFold]

    def paired(self, changes: Sequence[Sequence[Change]]) -> list[PairedFold]:
        return [PairedFold(*each) for each in zip(self.real, changes, strict=True)]


@dataclass(frozen=True)
class PairedCurve:
    """One curve's synthetic domains. The control has none."""

    repeats: Sequence[RealRepeat]
    changes: list[list[list[Change]]]
    """By repeat, fold and domain."""
    counts: list[int]
    """The values of N. The control is measured at the sources' number for each."""
    definition: Definition

    @cached_property
    def folds(self) -> list[list[PairedFold]]:
        return [each.paired(made) for each, made in zip(self.repeats, self.changes, strict=True)]

    @cached_property
    def energy(self) -> EnergyEstimate:
        return EnergyEstimate.of(self.folds, self.counts, self.definition)

    @cached_property
    def weights(self) -> np.ndarray:
        """Repeats × 2 × N: what each fold chooses among all the domains."""
        count = self.counts[-1]
        return np.array([[f.choose(count, self.definition) for f in both] for both in self.folds])

    def blend(self, sources: Sequence[str]) -> Blend:
        real, synthetic = np.split(self.weights.mean(axis=(0, 1)), [len(sources)])
        return Blend(dict(zip(sources, real.tolist(), strict=True)), float(synthetic.sum()))

    def w1(self) -> np.ndarray:
        """2·repeats × N: W1 to the blends that the energy distance chooses, on the other fold."""
        r = []
        for repeat, changes, folds in zip(self.repeats, self.changes, self.folds, strict=True):
            transports = [PairedTransport(*each) for each in zip(repeat.real, changes, strict=True)]
            if self.definition == "mean":
                r += [[each.mean(count) for count in self.counts] for each in transports]
                continue
            for fold, chooser, measurer in zip(folds, transports, transports[::-1], strict=True):
                blends = [fold.choose(count, self.definition) for count in self.counts]
                blends = [chooser.without_remnant(weights) for weights in blends]
                # A blend of fewer domains is still on offer, and stays if its W1 is shorter.
                on_chooser = np.array([chooser.to_blend(weights) for weights in blends])
                kept = [int(on_chooser[: end + 1].argmin()) for end in range(len(blends))]
                measured = {index: measurer.to_blend(blends[index]) for index in set(kept)}
                r.append([measured[index] for index in kept])
        return np.array(r)


@dataclass(frozen=True)
class PairedDraws:
    draws: Draws
    repeats: list[RealRepeat]
    definition: Definition

    @classmethod
    def of(cls, draws: Draws, definition: Definition) -> Self:
        subject = draws.subject
        rows = subject.foldable
        if subject.frozen:  # Its encoder has not seen the training images either.
            rows = {source: subject.rows(source) for source in rows}
        repeats = []
        for repeat in range(draws.design.repeats):
            folds = subject.origin.views.folds(rows, draws.design, repeat)
            repeats.append(RealRepeat(folds, draws.energy_folds(folds, repeat)))
        return cls(draws, repeats, definition)

    @property
    def sources(self) -> list[str]:
        return list(self.draws.subject.foldable)

    @property
    def counts(self) -> list[int]:
        return [len(self.sources) + added for added in doublings(self.draws.design.synthetic)]

    def control(self) -> PairedCurve:
        """Unchanged images add nothing, so this is the sources' r at every N."""
        no_changes: list[list[list[Change]]] = [[[], []] for _ in self.repeats]
        counts = [len(self.sources)] * len(self.counts)
        return PairedCurve(self.repeats, no_changes, counts, self.definition)

    def curve(self, name: str) -> PairedCurve:
        draws = self.draws
        changes = []
        for index, repeat in track(enumerate(self.repeats), f"Radius: {name}", len(self.repeats)):
            rows = repeat.folds.synthetic
            views = draws.subject.origin.views
            altered = views.of_folds(draws.curves[name], repeat.folds, draws.design, index)
            changes.append([[*map(Change, rows[:, fold], altered[:, fold])] for fold in (0, 1)])
        return PairedCurve(self.repeats, changes, self.counts, self.definition)

    def refined(self, name: str, curve: PairedCurve, among: int) -> PairedCurve:
        """The curve, with more images in the domains that its blends use, if more can be had.

        A blend that is chosen on few images is not the best one, so it understates a large fall.
        The further images are shared `among` so many curves.
        """
        first_views = self.repeats[0].folds.synthetic.size * len(self.draws.curves)
        spare_views = max(SPARE_SHARE * first_views / among, FEWEST_SPARE_VIEWS)
        with suppress(UnavailableError):
            changes = [
                self._revisit(name, curve, index, spare_views) for index in range(len(self.repeats))
            ]
            return PairedCurve(self.repeats, changes, self.counts, self.definition)
        return curve

    def _revisit(
        self, name: str, curve: PairedCurve, index: int, spare_views: float
    ) -> list[list[Change]]:
        """One repeat's changes, by fold and domain."""
        changes = [list(of_fold) for of_fold in curve.changes[index]]
        weights = curve.weights[index, :, len(self.sources) :].sum(axis=0)
        heaviest = weights.argsort()[-MOST_REVISITED:]
        used = heaviest[weights[heaviest] > 0].tolist()
        if not used:
            return changes

        design = self.draws.design
        views = self.draws.subject.origin.views
        rng = stream(design.seed, "further images", index)
        for of_fold, real in zip(changes, self.repeats[index].real, strict=True):
            for number in sorted(used):
                first = of_fold[number]
                rows = _further_rows(real, first.images, int(spare_views / len(used) / 2), rng)
                if len(rows):
                    more = views.in_domain(self.draws.curves[name], rows, number, design, index)
                    of_fold[number] = Change(
                        np.append(first.images, rows), np.vstack([first.altered, more])
                    )
        return changes

    def w1_floor(self) -> float:
        features = self.draws.subject.require("features")
        halves = (self.draws.target_folds(index) for index in range(len(self.repeats)))
        return float(np.mean([w1(*features[rows[:, :W1_TARGET_IMAGES]]) for rows in halves]))


def _further_rows(
    real: EnergyFold, taken: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Up to `count` of a fold's source images that are not taken, in about equal shares."""
    _, *by_source = np.split(real.images, real.sizes.cumsum()[:-1])
    free = [np.setdiff1d(rows, taken) for rows in by_source]
    share = min(count, *map(len, free))
    equal_shares = np.concatenate([rng.choice(rows, share, replace=False) for rows in free])
    return rng.permutation(equal_shares)[:count]


class PairedTransport:
    """W1 from the target to a blend, within one fold.

    W1 falls as a sample grows, whatever the sample shows. So the synthetic domains' weight is first
    given to the pooled sources, at a fixed sample size. To that W1 is added the difference between
    the blend with their few images altered, and the blend with the same images as they were.
    """

    def __init__(self, real: EnergyFold, changes: Sequence[Change]) -> None:
        target, *sources = np.split(real.points, real.sizes.cumsum()[:-1])
        target = target[:W1_TARGET_IMAGES]
        size = max(W1_SOURCE_IMAGES // len(sources), FEWEST_W1_IMAGES)
        place = {image: index for index, image in enumerate(real.images.tolist())}

        def costs(samples: Sequence[np.ndarray]) -> list[np.ndarray]:
            if not samples:
                return []
            ends = np.cumsum([*map(len, samples)])
            return np.split(euclidean_cost(target, np.vstack(samples)), ends[:-1], axis=1)

        # Evenly spaced, since a source's images begin with those that synthetic domains alter.
        self.sources = costs([points[:: -(-len(points) // size)] for points in sources])
        self.altered = costs([change.altered - real.centre for change in changes])
        self.unchanged = costs(
            [real.points[[place[image] for image in change.images]] for change in changes]
        )

    def to_blend(self, weights: np.ndarray) -> float:
        real, synthetic = np.split(weights, [len(self.sources)])
        r = _to_mixture(self.sources, real + synthetic.sum() / len(real))
        if synthetic.any():
            r += _to_mixture(self.sources + self.altered, weights)
            r -= _to_mixture(self.sources + self.unchanged, weights)
        return r

    def without_remnant(self, weights: np.ndarray) -> np.ndarray:
        """A mostly synthetic blend without its sources, if that shortens W1.

        The ridge leaves some weight on them. That costs the energy distance its square, but costs
        W1 in full.
        """
        synthetic = np.where(np.arange(len(weights)) < len(self.sources), 0, weights)
        if synthetic.sum() < 0.5:
            return weights
        return min(weights, synthetic / synthetic.sum(), key=self.to_blend)

    def mean(self, count: int) -> float:
        """To the first `count` domains on average. Each change is added to every source."""
        return self._to_sources + sum(self._differences[: count - len(self.sources)]) / count

    @cached_property
    def _to_sources(self) -> float:
        return float(np.mean([solve(cost).cost for cost in self.sources]))

    @cached_property
    def _differences(self) -> list[float]:
        pairs = zip(self.altered, self.unchanged, strict=True)
        return [solve(altered).cost - solve(unchanged).cost for altered, unchanged in pairs]


def _to_mixture(costs: Sequence[np.ndarray], weights: np.ndarray) -> float:
    """W1 to the first samples in these shares, from each sample's costs of target × its points."""
    used = np.flatnonzero(weights).tolist()
    sizes = np.array([costs[n].shape[1] for n in used])
    masses = np.repeat(weights[used] / sizes, sizes)
    return solve(np.hstack([costs[n] for n in used]), None, masses).cost
