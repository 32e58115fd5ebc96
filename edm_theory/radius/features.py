"""The radius in a model's feature space, or in heads space, as synthetic domains are added.

The verdict comes from one test, on the energy distance between features. That distance has no
floor, and unlike W1 it does not reward features that merely bunch together. A curve reaches toward
the target if r is clearly above zero, and the curve's fall from the sources' r is clearly above
zero and at least a quarter of r. W1 is shown beside it, and decides nothing.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from edm_theory.maths.definition import Definition
from edm_theory.maths.energy import energy_distance, spread
from edm_theory.maths.intervals import Interval
from edm_theory.maths.radius import EnergyEstimate, Reach, Repeat, doublings
from edm_theory.maths.transport import w1
from edm_theory.radius.draws import Draws
from edm_theory.radius.options import Space
from edm_theory.radius.results import (
    CONTROL,
    AgainstControl,
    Curve,
    Finding,
    Lead,
    Outcome,
    RadiusNumbers,
    Ranked,
)

LARGE_FALL = 0.25
"""The share of r by which a curve must shorten it, to count. Set by hand."""
NEAR = 0.02
"""An r that is surely below this share of the target's spread puts the target among the sources.
Set by hand."""


def energy_radius(draws: Draws, repeats: Sequence[Repeat], definition: Definition) -> RadiusNumbers:
    """Every curve by the energy distance, and the test of whether it reaches toward the target."""
    sources = len(repeats[0].sources)
    counts = [sources + synthetic for synthetic in doublings(draws.design.synthetic)]

    def estimate(name: str) -> EnergyEstimate:
        folds = (
            draws.energy_folds(index, repeat.synthetic[name])
            for index, repeat in enumerate(repeats)
        )
        return EnergyEstimate.of(folds, counts, definition)

    control = estimate(CONTROL)
    tested = {name: estimate(name) for name in draws.curves} if draws.design.synthetic else {}
    start = control.interval(0)
    target_folds = draws.subject.require("features")[draws.target_folds(0)]
    is_near = start.low <= 0 and start.high <= NEAR * spread(target_folds[0])

    ranking = []
    against_control = {}
    for name, curve in tested.items():
        fall = curve.fall().interval(among=len(tested))
        share = fall.mean / start.mean if start.low > 0 else None
        ranking.append(Ranked(name, curve.interval(), fall, share))
        outcome = _outcome(start, fall, is_near)
        against_control[name] = AgainstControl(Curve.of(curve - control), outcome)
    ranking.sort(key=lambda ranked: ranked.r.mean)
    outcomes = {ranked.name: against_control[ranked.name].outcome for ranked in ranking}

    numbers = RadiusNumbers(
        space="features",
        radius=definition,
        estimator="energy",
        n=counts,
        # Without synthetic domains, every curve is the control's one point.
        curves={name: Curve.of(tested.get(name, control)) for name in [*draws.curves, CONTROL]},
        repeats=len(repeats),
        floor=energy_distance(*target_folds),
        finding=_finding(start, is_near, outcomes.values()),
        against_control=against_control,
        ranking=ranking,
        recommended=next((name for name in outcomes if outcomes[name] == "reaches"), None),
        edm_against_inter=_edm_against_inter(tested) if start.low > 0 else None,
    )
    return draws.with_sample_sizes(numbers)


def _outcome(start: Interval, fall: Interval, is_near: bool) -> Outcome:
    large_fall = LARGE_FALL * start.mean
    is_shifted = start.low > 0
    if is_shifted and fall.low > 0 and fall.mean >= large_fall:
        return "reaches"
    if not is_near and (not is_shifted or fall.high >= large_fall):
        return "too few images"
    return "no fall"


def _finding(start: Interval, is_near: bool, outcomes: Collection[Outcome]) -> Finding:
    if is_near:
        return "among_sources"
    if start.low <= 0:
        return "shift_unclear"
    if not outcomes:
        return "no_synthetic_domains"
    if "reaches" in outcomes:
        return "reaches"
    return "fall_unclear" if "too few images" in outcomes else "no_fall"


def _edm_against_inter(curves: Mapping[str, EnergyEstimate]) -> Lead | None:
    if "edm" not in curves or "inter" not in curves:
        return None
    lead = (curves["inter"] - curves["edm"]).interval()
    if lead.low > 0:
        return "ahead"
    return "behind" if lead.high < 0 else "unclear"


def w1_radius(
    draws: Draws, repeats: Sequence[Repeat], space: Space, test: RadiusNumbers
) -> RadiusNumbers:
    """The curves of `test`, the `energy_radius` of the same repeats, measured again by W1.

    The ranking and the outcomes stay those of the test.
    """
    if space == "heads":
        repeats = [draws.heads(index, repeat) for index, repeat in enumerate(repeats)]

    def along_n(name: str, repeat: Repeat) -> list[float]:
        domains = np.concatenate([repeat.sources, repeat.synthetic[name]])
        r, _ = Reach(repeat.target, domains).along(test.n, test.radius)
        return r

    r = {name: np.array([along_n(name, repeat) for repeat in repeats]) for name in test.curves}
    numbers = replace(
        test,
        space=space,
        estimator="exact",
        kind="estimate, oracle" if space == "heads" else "estimate",
        curves={name: Curve.over(values) for name, values in r.items()},
        floor=float(np.mean([w1(*repeat.target) for repeat in repeats])),
        against_control={
            name: AgainstControl(Curve.over(r[name] - r[CONTROL]), by_energy.outcome)
            for name, by_energy in test.against_control.items()
        },
    )
    return draws.with_sample_sizes(numbers)
