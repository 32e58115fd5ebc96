"""Too many domains for a line to each pair: one line to each domain, the most remote first."""

from dataclasses import dataclass

import numpy as np

from edm_theory.distances.estimate import Distances

MOST_PAIRED = 8
"""Up to this many domains, every pair is shown."""
MOST_LISTED = 12


@dataclass(frozen=True)
class Remoteness:
    domain: str
    index: int
    mean: float
    """The mean distance to the sources other than itself."""
    nearest: str


def remoteness(result: Distances) -> list[Remoteness]:
    """Against the other sources or, where there is none, against every other domain."""
    is_source = ~np.isin(result.domains, result.targets)
    found = []
    for index, (name, row) in enumerate(zip(result.domains, result.distance, strict=True)):
        others = np.arange(len(row)) != index
        others = np.flatnonzero(others & is_source if (others & is_source).any() else others)
        to_others = np.array(row)[others]
        nearest = result.domains[others[to_others.argmin()]]
        found.append(Remoteness(name, index, float(to_others.mean()), nearest))
    return sorted(found, key=lambda each: -each.mean)
