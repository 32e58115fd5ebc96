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
            in_floors = result.in_floors[i][j]
            ratio = f"{in_floors:.2f}" if math.isfinite(in_floors) else "–"
            extra = [f"{shift[i][j]:.1%}"] if shift else []
            pairs.append([first, second, format(value, places), ratio, *extra])
    floors = [
        [
            name,
            format(Interval(floor, result.floor_low[name], result.floor_high[name]), places),
            f"{result.floor_samples[name]:,}",
        ]
        for name, floor in result.floor.items()
    ]
    notes = [result.sampling, *(f"Set aside. {reason}" for reason in result.set_aside.values())]
    for target, row in result.small_targets_in_floors.items():
        ratios = ", ".join(f"{ratio:.2f} from {name}" for name, ratio in row.items())
        notes.append(f"In floors, on samples of its own smaller size, {target} is {ratios}.")
    form = "Class-conditional distances" if shift else "Distances"
    return [
        Table(
            f"{form} in {SPACES[result.space]}, by {result.metric}: {result.kind}",
            ["From", "To", "Distance", "In floors", *(["Label shift"] if shift else [])],
            pairs,
            notes,
        ),
        Table(
            "Floors, between two samples of one domain: estimate, with 95% intervals",
            ["Domain", "Floor", "Rows in each sample"],
            floors,
        ),
    ]
