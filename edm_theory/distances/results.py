"""The numbers and codes of a matrix of distances, and what they say of a target."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from edm_theory.distances.options import Estimator
from edm_theory.radius.options import Space

UNUSUAL = 1.25
"""A target is unusual from this many times the usual distance between sources. Set by hand."""
VERY_UNUSUAL = 2.5
"""And very unusual from this many. Set by hand."""


@dataclass(frozen=True)
class SamplingPlan:
    """How the rows were chosen."""

    code: Literal["bootstrap", "whole", "halves"]
    """All rows, with bootstrap intervals; all rows, as the domains have one size; or samples of at
    most half a domain."""
    repeats: int
    limited_by: str | None = None
    """The smallest domain, where all are sampled down to half of it."""
    shared_classes: int | None = None
    """With `class_conditional`: how many classes the distances are averaged over."""


@dataclass(frozen=True)
class SetAside:
    """Why a domain is not in the matrix."""

    code: Literal["no_labels", "too_few_rows", "far_smaller"]
    rows: int
    """How many it could have taken part with."""
    usual_rows: int | None = None
    """For `far_smaller`: how many the larger domains have at least."""


@dataclass(frozen=True)
class Standing:
    """How far a target lies from its nearest source."""

    code: Literal["not_unusual", "unusual", "very_unusual", "no_scale", "in_floors"]
    nearest: str
    value: float
    """The energy distance over the mean one between sources. For `no_scale`, where the sources do
    not measurably differ, that distance itself. For `in_floors`, a multiple of the floors."""
    noise: float | None = None
    """For `no_scale`: the margin of the energy distance between like domains."""


@dataclass(frozen=True, kw_only=True)
class DistanceNumbers:
    space: Space
    estimator: Estimator
    epsilon: float | None = None
    """For `sinkhorn`: the regularisation, in the units of the distance."""
    kind: str
    domains: list[str]
    targets: list[str]
    distance: list[list[float]]
    low: list[list[float]]
    high: list[list[float]]
    floor: dict[str, float]
    """The distance between two disjoint samples of one domain."""
    floor_low: dict[str, float]
    floor_high: dict[str, float]
    in_floors: list[list[float]]
    """The distance between samples of the floors' size, over the mean of the two floors. Empty for
    the energy distance, whose floors are zero."""
    samples: dict[str, int]
    floor_samples: dict[str, int]
    sampling_plan: SamplingPlan
    label_shift_oracle: list[list[float]] | None = None
    """With `class_conditional`: the total variation between class shares."""
    set_aside_reasons: dict[str, SetAside] = field(default_factory=dict)
    small_targets_in_floors: dict[str, dict[str, float]] = field(default_factory=dict)
    """From each target that was set aside to the matrix's domains, at that target's own size."""
    energy: DistanceNumbers | None = None
    """The same by the energy distance, when both were asked for."""

    @property
    def sources(self) -> list[str]:
        return [name for name in self.domains if name not in self.targets]

    def to_sources(self) -> pd.DataFrame:
        """From each domain to every other source or, where there is none, to every other domain.

        By the energy distance where there is one, since W1's floor favours bunched domains.
        """
        frame = pd.DataFrame((self.energy or self).distance, self.domains, self.domains)
        to_others = frame.mask(np.eye(len(frame), dtype=bool))
        to_sources = to_others.drop(columns=self.targets)
        has_no_other_source = to_sources.isna().all(axis=1)
        return to_sources.combine_first(to_others[has_no_other_source]).loc[self.domains]

    def standing(self, target: str) -> Standing | None:
        """None if the target's distance to a source was not measured."""
        if not self.sources:
            return None
        if target in self.small_targets_in_floors:
            in_floors = self.small_targets_in_floors[target]
            nearest = min(self.sources, key=lambda source: in_floors[source])
            return Standing("in_floors", nearest, in_floors[nearest])
        if target not in self.domains:
            return None
        to_sources = self.to_sources()
        nearest = to_sources.loc[target].idxmin()
        matrix = self.energy or self
        if matrix.estimator != "energy":
            row = self.in_floors[self.domains.index(target)]
            return Standing("in_floors", nearest, row[self.domains.index(nearest)])

        # The energy distance has no floor, so one such distance can be divided by another.
        distance = to_sources.loc[target].min()
        between_sources = to_sources.loc[self.sources, self.sources].mean(axis=None)
        noise = np.mean([matrix.floor_high[name] - matrix.floor[name] for name in self.sources])
        if not between_sources > noise:  # With a single source it is NaN.
            return Standing("no_scale", nearest, distance, float(noise))
        ratio = max(distance, 0) / between_sources
        if ratio >= VERY_UNUSUAL:
            return Standing("very_unusual", nearest, ratio)
        return Standing("unusual" if ratio >= UNUSUAL else "not_unusual", nearest, ratio)
