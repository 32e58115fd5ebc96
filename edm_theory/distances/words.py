"""The distances as tables."""

import math

from edm_theory.distances.estimate import Distances
from edm_theory.maths.curves import SPACES
from edm_theory.maths.intervals import Interval
from edm_theory.maths.verdict import decimals
from edm_train.tables import Table


def distances_tables(result: Distances) -> list[Table]:
    places = f".{decimals(max(map(max, result.distance)))}f"
    shift = result.label_shift_oracle
    pairs = []
    for i, first in enumerate(result.domains):
        for j, second in enumerate(result.domains[i + 1 :], i + 1):
            value = Interval(result.distance[i][j], result.low[i][j], result.high[i][j])
            text = format(value.mean if math.isclose(value.low, value.high) else value, places)
            extra = [f"{shift[i][j]:.1%}"] if shift else []
            pairs.append([first, second, text, f"{result.in_floors[i][j]:.2f}", *extra])
    floors = [
        [
            name,
            format(Interval(floor, result.floor_low[name], result.floor_high[name]), places),
            f"{result.floor_samples[name]:,}",
        ]
        for name, floor in result.floor.items()
    ]
    form = "Class-conditional distances" if shift else "Distances"
    return [
        Table(
            f"{form} in {SPACES[result.space]}, by {result.metric}: {result.kind}",
            ["From", "To", "Distance", "In floors", *(["Label shift"] if shift else [])],
            pairs,
            [f"{SPACES[result.space].capitalize()}. {result.sampling}"],
        ),
        Table(
            "Floors, between two samples of one domain: estimate, with 95% intervals",
            ["Domain", "Floor", "Rows in each sample"],
            floors,
        ),
    ]
