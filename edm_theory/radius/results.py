"""The numbers and codes that every analysis of the radius returns.

Studies store these as JSON and read them back, so a field keeps its name and a new one needs a
default.
"""

from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np

from edm_theory.maths.cross_fitting import EnergyEstimate
from edm_theory.maths.definition import Definition
from edm_theory.maths.intervals import Interval
from edm_theory.radius.options import RadiusEstimator, Space
from edm_train.base.intervals import t_bounds

Outcome = Literal["reaches", "small fall", "no fall", "too few images", "bunched"]
"""What the test says of one curve. Only stored results hold `bunched`."""
Finding = Literal[
    "among_sources",  # r is surely near zero.
    "shift_unclear",  # r is neither clearly above zero nor surely near it.
    "no_synthetic_domains",  # r is above zero, and no curve was drawn.
    "reaches",  # Some curve reaches toward the target.
    "fall_unclear",  # None does clearly, but more images might show that the best does.
    "small_fall",  # None does clearly, but the best surely shortens r a little.
    "no_fall",  # None shortens r.
]
"""What the test says of all curves together."""
Lead = Literal["ahead", "behind", "unclear"]

CONTROL = "control"
"""The curve whose added domains are source images, unchanged."""
REAL = "real"
"""The one curve of a result that counts real sources."""
RESOLUTION = 1e-9
"""A distance below this is taken for rounding error."""


@dataclass(frozen=True)
class Curve:
    """Lists along N: the mean over repeats, its 95% interval, and one repeat's deviation."""

    r: list[float]
    low: list[float]
    high: list[float]
    spread: list[float]

    @classmethod
    def over(cls, repeats: np.ndarray) -> Self:
        """From an array of repeats × N, with Student's t intervals."""
        mean, low, high = t_bounds(repeats)
        return cls(mean.tolist(), low.tolist(), high.tolist(), repeats.std(axis=0, ddof=1).tolist())

    @classmethod
    def of(cls, estimate: EnergyEstimate) -> Self:
        """With the estimate's intervals, which allow for repeats that share their images."""
        intervals = [estimate.interval(index) for index in range(estimate.r.shape[1])]
        return cls(
            r=[interval.mean for interval in intervals],
            low=[interval.low for interval in intervals],
            high=[interval.high for interval in intervals],
            spread=estimate.r.std(axis=0, ddof=1).tolist(),
        )

    def at(self, index: int) -> Interval:
        return Interval(self.r[index], self.low[index], self.high[index])


@dataclass(frozen=True)
class AgainstControl:
    difference: Curve
    """One curve minus the control, paired by repeat."""
    outcome: Outcome
    """That of the test by the energy distance, even where `difference` is in W1."""


@dataclass(frozen=True)
class Ranked:
    """One curve at the largest N."""

    name: str
    r: Interval
    fall: Interval
    """The sources' r minus this one's, paired. The intervals of all curves hold together."""
    share: float | None
    """The fall as a share of the sources' r, unless that is about zero."""


@dataclass(frozen=True)
class Blend:
    """The weights at the largest N, averaged over the folds that chose them."""

    sources: dict[str, float]
    synthetic: float
    """Of all synthetic domains together."""


@dataclass(frozen=True)
class Variation:
    """EDM's r in style space at the largest N, with one thing changed."""

    setting: str
    """`eta`, `alpha_inter` or `alpha_extra`; or `without`, for a source that is left out."""
    value: float | str
    r: float
    change: Interval
    """From the r with nothing changed."""

    @property
    def unchanged(self) -> float:
        """That r. It rests on fewer repeats than the curve's."""
        return self.r - self.change.mean


Point = list[float]
"""Brightness and contrast: the average over channels of the mean, and of the deviation."""


@dataclass(frozen=True)
class PlanePoints:
    """Style space, projected on brightness and contrast.

    The projection is linear, so a target outside a hull here is outside it in style space too.
    One that looks inside may still be outside, by its colour.
    """

    sources: dict[str, Point]
    targets: dict[str, Point]
    synthetic: dict[str, list[Point]]
    hulls: dict[str, list[Point]]
    """Corners in order: of `sources` alone, and of the sources with each curve's styles."""


@dataclass(frozen=True, kw_only=True)
class RadiusNumbers:
    """r against N, in one space and by one distance."""

    space: Space
    radius: Definition
    estimator: RadiusEstimator = "exact"
    """Between samples: exact W1, or the energy distance."""
    n: list[int]
    """The sources plus the synthetic domains; for `sampling`, the styles drawn."""
    curves: dict[str, Curve]
    repeats: int
    kind: str = "estimate"
    target: str | None = None

    # Where a domain is a sample of images: in feature space and in heads space.
    floor: float | None = None
    """The distance between two disjoint samples of the target."""
    images: int | None = None
    """Per synthetic domain and fold. The domains that a blend uses may have got more."""
    target_images: int | None = None
    set_aside: list[str] = field(default_factory=list)
    """The sources with too few held-out images to take part."""

    # The test of whether synthetic domains reach toward the target.
    finding: Finding | None = None
    against_control: dict[str, AgainstControl] = field(default_factory=dict)
    ranking: list[Ranked] = field(default_factory=list)
    """The curves by their energy radius, shortest first."""
    recommended: str | None = None
    """The best curve whose fall in that radius is large and clear."""
    edm_against_inter: Lead | None = None
    """Whether EDM's radius is clearly shorter than Inter's, where both were drawn."""

    # Why r stops where it does.
    blends: dict[str, Blend] = field(default_factory=dict)
    """In feature space, by curve."""
    limits: dict[str, float] = field(default_factory=dict)
    """In style space: each curve's r with the styles of all repeats together. That stands in for
    N without bound, where r to a blend or to the nearest domain may be a little shorter still."""
    limit_styles: int | None = None
    """How many styles those are."""
    outside_span: float | None = None
    """From the target's channel means to the affine span of the sources'. EDM's means stay in that
    span whatever its settings, so its r in style space is never shorter."""
    source_scatter: float | None = None
    """The sources' mean distance from their centre in style space, which gives r there a scale."""
    variations: list[Variation] = field(default_factory=list)
    plane: PlanePoints | None = None

    # The rate at which r falls, for `sampling` and for real sources.
    exponents: dict[str, Interval] = field(default_factory=dict)
    """b in r ∝ N^(−b)."""
    style_dimensions: int | None = None
    cited_exponent: float | None = None
    """The b that the theorem which the paper cites gives in `style_dimensions` dimensions."""
    targets_in_turn: int | None = None
    """For real sources: how many targets the repeats took turns with."""

    @property
    def start(self) -> float:
        """r from the sources alone, where every curve begins."""
        return next(iter(self.curves.values())).r[0]

    @property
    def best(self) -> Ranked:
        """The curve that the finding is about."""
        tested = self.against_control
        may_fall = [ranked for ranked in self.ranking if tested[ranked.name].outcome != "no fall"]
        return (self.ranked_with("reaches") or may_fall or self.ranking)[0]

    def ranked_with(self, outcome: Outcome) -> list[Ranked]:
        """The curves that have this outcome, shortest radius first."""
        tested = self.against_control
        return [ranked for ranked in self.ranking if tested[ranked.name].outcome == outcome]
