"""The radius r against N, as every space reports it."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from edm_theory.maths.intervals import Interval, t_bounds

Space = Literal["style", "features", "heads"]
Definition = Literal["hull", "nearest", "mean", "sampling"]
RadiusEstimator = Literal["exact", "energy"]
Outcome = Literal["reaches", "bunched", "no fall"]

CONTROL = "control"
SPACES = {"style": "style space", "features": "feature space", "heads": "heads space"}
TITLES = {"edm": "EDM", "inter": "Inter"}


@dataclass(frozen=True)
class Curve:
    """Lists along N: the mean over repeats, its 95% interval, and one repeat's deviation."""

    r: list[float]
    low: list[float]
    high: list[float]
    spread: list[float]

    @classmethod
    def over(cls, repeats: np.ndarray) -> "Curve":
        """From an array of repeats × N."""
        mean, low, high = t_bounds(repeats)
        return cls(mean.tolist(), low.tolist(), high.tolist(), repeats.std(axis=0, ddof=1).tolist())

    def at(self, index: int) -> Interval:
        return Interval(self.r[index], self.low[index], self.high[index])


@dataclass(frozen=True)
class Comparison:
    """One curve minus the control, paired by repeat."""

    difference: Curve
    excess: Interval
    """At the largest N."""
    outcome: Outcome


@dataclass(frozen=True)
class Ranked:
    """One curve at the largest N."""

    name: str
    r: Interval
    fall: Interval
    """The control's r minus this one's, paired by repeat."""
    share: float | None
    """The fall as a share of the control's r, unless that is about zero."""


@dataclass(frozen=True, kw_only=True)
class Radius:
    space: Space
    radius: Definition
    n: list[int]
    """The sources plus the synthetic domains; for `sampling`, the styles drawn."""
    curves: dict[str, Curve]
    verdict: str
    repeats: int
    kind: str = "estimate"
    target: str | None = None
    floor: float | None = None
    """The distance between two disjoint samples of the target."""
    against_control: dict[str, Comparison] = field(default_factory=dict)
    gap: float | None = None
    """For `hull` on samples: the largest relative gap that the search for weights left."""
    images: int | None = None
    """Per domain and fold."""
    target_images: int | None = None
    exponents: dict[str, Interval] = field(default_factory=dict)
    """For `sampling`: b in r ∝ N^(−b)."""
    cited_exponent: float | None = None
    style: "Radius | None" = None
    """The same in style space, when both were asked for."""
    estimator: RadiusEstimator = "exact"
    """Between samples: exact W1, or the energy distance."""
    energy: "Radius | None" = None
    """The same by the energy distance, when both were asked for."""
    ranking: list[Ranked] = field(default_factory=list)
    """The curves by their energy radius, shortest first."""
    recommended: str | None = None
    """The best curve whose fall in that radius is large and clear."""
    set_aside: list[str] = field(default_factory=list)
    """The sources with too few held-out images to take part."""

    @property
    def start(self) -> float:
        """r from the sources alone, where every curve begins."""
        return next(iter(self.curves.values())).r[0]


def doublings(largest: int) -> list[int]:
    """0, 1, 2, 4, … and `largest` itself."""
    return sorted({0, largest, *(2**power for power in range(largest.bit_length()))})


def title(curve: str) -> str:
    return TITLES.get(curve, curve)
