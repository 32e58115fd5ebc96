"""The radius by the energy distance, the curves ranked by it, and which one to recommend.

The rule is fixed in advance. A curve is recommended if, against the control at the largest N, its
fall in r is at least a quarter of r and 2% of the target's own spread, and its 95% interval
excludes zero.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from edm_theory.maths.checks import check_repeats
from edm_theory.maths.curves import (
    CONTROL,
    Comparison,
    Curve,
    Definition,
    Radius,
    Ranked,
    doublings,
    title,
)
from edm_theory.maths.energy import cross_fitted, energy_distance, energy_form, spread
from edm_theory.maths.intervals import t_interval
from edm_theory.maths.sample_radius import Repeat
from edm_theory.maths.threads import threaded
from edm_theory.maths.verdict import decimals, outcome

LARGE_FALL = 0.25
NEGLIGIBLE = 0.02
"""As a share of the mean distance between two of the target's images."""


@dataclass(frozen=True)
class Measured:
    """What one repeat gives."""

    counts: list[int]
    r: dict[str, list[float]]
    floor: float
    spread: float


def fold_forms(repeat: Repeat, domains: np.ndarray) -> np.ndarray:
    """Each fold's `energy_form` of the repeat's sources and any synthetic domains after them."""
    images = [None, None] if repeat.images is None else repeat.images.swapaxes(0, 1)
    forms = np.array([*map(energy_form, repeat.target, domains.swapaxes(0, 1), images)])
    return forms if repeat.bias is None else forms + repeat.bias


def measure(repeat: Repeat, definition: Definition) -> Measured:
    counts = [len(repeat.sources) + k for k in doublings(len(repeat.synthetic[CONTROL]))]
    r = {}
    for name, synthetic in repeat.synthetic.items():
        first, second = fold_forms(repeat, np.concatenate([repeat.sources, synthetic]))
        r[name] = [cross_fitted(first[:n, :n], second[:n, :n], definition) for n in counts]
    return Measured(counts, r, energy_distance(*repeat.target), spread(repeat.target[1]))


def energy_radius(repeats: Iterable[Repeat], definition: Definition = "hull") -> Radius:
    """r against N for every curve of `repeats`, one of which must be named `control`."""
    measured = list(threaded(partial(measure, definition=definition), repeats))
    check_repeats(len(measured))
    counts = measured[0].counts
    r = {name: np.array([each.r[name] for each in measured]) for name in measured[0].r}
    control = float(r[CONTROL][:, -1].mean())
    negligible = NEGLIGIBLE * float(np.mean([each.spread for each in measured]))
    others = {name: own for name, own in r.items() if name != CONTROL and len(counts) > 1}
    comparisons = {}
    for name, own in others.items():
        # Bunching adds to this distance, so the difference is its own excess.
        change = (difference := Curve.over(own - r[CONTROL])).at(-1)
        found = outcome(change, change, control) if control > negligible else "no fall"
        comparisons[name] = Comparison(difference, change, found)
    ranking = rank_curves(others, r[CONTROL], negligible)
    large = (each for each in ranking if is_large(each, negligible))
    recommended = next((each for each in large if each.fall.low > 0), None)
    return Radius(
        space="features",
        radius=definition,
        estimator="energy",
        n=counts,
        curves={name: Curve.over(values) for name, values in r.items()},
        verdict=advice(ranking, recommended, r[CONTROL][:, -1], negligible),
        repeats=len(measured),
        floor=float(np.mean([each.floor for each in measured])),
        against_control=comparisons,
        ranking=ranking,
        recommended=recommended.name if recommended else None,
    )


def rank_curves(
    r: Mapping[str, np.ndarray], control: np.ndarray, negligible: float
) -> list[Ranked]:
    """Shortest first. Each array is repeats × N."""
    ranking, start = [], control[:, -1].mean()
    for name, own in r.items():
        fall = t_interval(control[:, -1] - own[:, -1])
        share = float(fall.mean / start) if start > negligible else None
        ranking.append(Ranked(name, t_interval(own[:, -1]), fall, share))
    return sorted(ranking, key=lambda each: each.r.mean)


def is_large(curve: Ranked, negligible: float) -> bool:
    return (curve.share or 0) >= LARGE_FALL and curve.fall.mean >= negligible


def advice(
    ranking: list[Ranked], recommended: Ranked | None, control: np.ndarray, negligible: float
) -> str:
    start = t_interval(control)
    form = f".{max(decimals(max(start.mean, negligible)) - 1, 0)}f"
    if start.mean <= negligible:
        return f"The target is already among the sources: r = {start:{form}}, by energy distance."
    if not ranking:
        return f"r = {start:{form}}, by energy distance, with no synthetic domains."
    best = recommended or ranking[0]
    name, ends = title(best.name), f"from {start.mean:{form}} to {best.r.mean:{form}}"
    if recommended:
        return (
            f"Recommended: {name}. It shortens r, the energy distance to the target, by "
            f"{best.share:.0%}, {ends}. This choice has seen the target's images, so a run that "
            f"follows it is no blind test: train with --augment {best.name} --target-informed."
        )
    if is_large(best, negligible):
        return (
            f"No recommendation yet: {name} takes r {ends}, but the 95% interval of that fall "
            "includes zero. More --repeats would tell."
        )
    opening = "None of these reaches the target: the best," if ranking[1:] else "Not reached:"
    return (
        f"{opening} {name}{',' if ranking[1:] else ''} takes r, the energy distance to the target, "
        f"{ends}. A recommendation needs a clear fall of {LARGE_FALL:.0%}, and of at least "
        f"{negligible:{form}}."
    )
