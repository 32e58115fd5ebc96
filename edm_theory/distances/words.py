"""The distances as tables."""

import math
from itertools import combinations

import numpy as np

from edm_theory.distances.estimate import Distances, set_aside_sentences
from edm_theory.distances.summary import MOST_LISTED, MOST_PAIRED, remoteness
from edm_theory.maths.curves import SPACES
from edm_theory.maths.intervals import Interval
from edm_theory.maths.verdict import decimals
from edm_train.data.spelling import some
from edm_train.tables import Table


def distances_tables(result: Distances) -> list[Table]:
    form = "Class-conditional distances" if result.label_shift_oracle else "Distances"
    title = f"{form} in {SPACES[result.space]}, by {result.metric}: {result.kind}"
    notes = [result.sampling, *(f"Set aside. {why}" for why in set_aside_sentences(result))]
    for target, row in [*result.small_targets_in_floors.items()][:MOST_LISTED]:
        ratios = some([f"{ratio:.2f} from {name}" for name, ratio in row.items()], MOST_PAIRED)
        notes.append(f"In floors, on samples of its own smaller size, {target} is {ratios}.")
    if result.energy:
        notes.append("The energy distance is zero for like domains, and half of it is at most W1.")
    if len(result.domains) > MOST_PAIRED:
        return [by_domain(result, title, notes)]
    return [by_pair(result, title, notes), *[floors(result)] * bool(result.in_floors)]


def number_format(result: Distances) -> str:
    return f".{decimals(float(np.abs(result.distance).max()))}f"


def by_pair(result: Distances, title: str, notes: list[str]) -> Table:
    shift, rows = result.label_shift_oracle, []
    for i, j in combinations(range(len(result.domains)), 2):
        value = Interval(result.distance[i][j], result.low[i][j], result.high[i][j])
        rows.append(
            {
                "From": result.domains[i],
                "To": result.domains[j],
                "Distance": format(value, number_format(result)),
            }
        )
        if result.in_floors:
            ratio = result.in_floors[i][j]
            rows[-1]["In floors"] = f"{ratio:.2f}" if math.isfinite(ratio) else "–"
        if energy := result.energy:
            value = Interval(energy.distance[i][j], energy.low[i][j], energy.high[i][j])
            rows[-1]["Energy distance"] = format(value, number_format(result))
        if shift:
            rows[-1]["Label shift"] = f"{shift[i][j]:.1%}"
    return Table(title, [*rows[0]], [[*row.values()] for row in rows], notes)


def floors(result: Distances) -> Table:
    places = number_format(result)
    rows = [
        [
            name,
            format(Interval(floor, result.floor_low[name], result.floor_high[name]), places),
            f"{result.floor_samples[name]:,}",
        ]
        for name, floor in result.floor.items()
    ]
    title = "Floors, between two samples of one domain: estimate, with 95% intervals"
    return Table(title, ["Domain", "Floor", "Rows in each sample"], rows)


def by_domain(result: Distances, title: str, notes: list[str]) -> Table:
    places, ranked = number_format(result), remoteness(result)
    rows = [
        {
            "Domain": each.domain,
            "Role": "target" if each.domain in result.targets else "source",
            "Mean to the sources": format(each.mean, places),
            "Floor": format(result.floor[each.domain], places),
            "Nearest": each.nearest,
        }
        for each in ranked[:MOST_LISTED]
    ]
    if result.energy:
        energies = {each.domain: each.mean for each in remoteness(result.energy)}
        rows = [row | {"Energy distance": format(energies[row["Domain"]], places)} for row in rows]
    pairs = np.array(result.distance)[np.triu_indices(len(ranked), 1)]
    summary = (
        f"The {len(rows)} of {len(ranked):,} domains that lie farthest from the sources. The "
        f"{len(pairs):,} pairs run from {pairs.min():{places}} to {pairs.max():{places}}, with a "
        f"median of {np.median(pairs):{places}}; the median floor is "
        f"{np.median([*result.floor.values()]):{places}}. --json gives every pair."
    )
    return Table(title, [*rows[0]], [[*row.values()] for row in rows], [summary, *notes])
