"""The radius in a model's feature space, or in heads space, as synthetic domains are added.

The verdict comes from one test, on the energy distance between features. That distance has no
floor, and unlike W1 it does not reward features that merely bunch together. A curve reaches toward
the target if r is clearly above zero, and the curve's fall from the sources' r is clearly above
zero and at least a quarter of r. W1 is shown beside it, and decides nothing.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from edm_theory.maths.energy import energy_distance, spread
from edm_theory.maths.intervals import Interval
from edm_theory.maths.radius import Reach, Repeat
from edm_theory.maths.transport import w1
from edm_theory.radius.draws import Draws
from edm_theory.radius.paired import W1_TARGET_IMAGES, PairedCurve, PairedDraws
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

# All of these were set by hand.
LARGE_FALL = 0.25
"""The share of r by which a curve must shorten it, to reach toward the target."""
LEAST_FALL = 0.005
"""A smaller share of r is no fall, however surely it is known."""
NEAR = 0.02
"""An r that is surely below this share of the target's spread puts the target among the sources."""
PROMISING_FALL = 0.1
"""A curve whose first images show a fall of this share of r gets more of them."""
MOST_REFINED = 3
"""Of many such curves, only so many do."""


def paired_curves(paired: PairedDraws) -> dict[str, PairedCurve]:
    """Every curve, and last the control. Without synthetic domains, they are all the control."""
    design = paired.draws.design
    control = paired.control()
    if not design.synthetic:
        return dict.fromkeys([*paired.draws.curves, CONTROL], control)
    curves = {name: paired.curve(name) for name in paired.draws.curves}
    start = control.energy.interval(0)
    if "images" not in design.fixed and start.low > 0:
        ends = {name: curve.energy.interval().mean for name, curve in curves.items()}
        leading = sorted(ends, key=ends.__getitem__)[:MOST_REFINED]
        promising = [name for name in leading if ends[name] < (1 - PROMISING_FALL) * start.mean]
        for name in promising:
            curves[name] = paired.refined(name, curves[name], len(promising))
    return curves | {CONTROL: control}


def energy_radius(paired: PairedDraws, curves: Mapping[str, PairedCurve]) -> RadiusNumbers:
    """Every curve by the energy distance, and the test of whether it reaches toward the target."""
    draws = paired.draws
    control = curves[CONTROL].energy
    tested = {name: curves[name] for name in draws.curves} if draws.design.synthetic else {}
    start = control.interval(0)
    target_folds = draws.subject.require("features")[draws.target_folds(0)]
    is_near = start.low <= 0 and start.high <= NEAR * spread(target_folds[0])

    ranking = []
    against_control = {}
    for name, curve in tested.items():
        fall = curve.energy.fall(among=len(tested))
        share = fall.mean / start.mean if start.low > 0 else None
        ranking.append(Ranked(name, curve.energy.interval(), fall, share))
        outcome = _outcome(start, fall, is_near)
        against_control[name] = AgainstControl(Curve.of(curve.energy.change()), outcome)
    ranking.sort(key=lambda ranked: ranked.r.mean)
    outcomes = {ranked.name: against_control[ranked.name].outcome for ranked in ranking}

    numbers = RadiusNumbers(
        space="features",
        radius=paired.definition,
        estimator="energy",
        n=paired.counts,
        curves={name: Curve.of(curve.energy) for name, curve in curves.items()},
        repeats=len(paired.repeats),
        floor=energy_distance(*target_folds),
        finding=_finding(start, is_near, outcomes.values()),
        against_control=against_control,
        ranking=ranking,
        recommended=next((name for name in outcomes if outcomes[name] == "reaches"), None),
        edm_against_inter=_edm_against_inter(tested, start),
        blends={name: curve.blend(paired.sources) for name, curve in curves.items()},
    )
    return draws.with_sample_sizes(numbers)


def _outcome(start: Interval, fall: Interval, is_near: bool) -> Outcome:
    large_fall = LARGE_FALL * start.mean
    is_shifted = start.low > 0
    if is_shifted and fall.low > 0 and fall.mean >= LEAST_FALL * start.mean:
        return "reaches" if fall.mean >= large_fall else "small fall"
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
    # The outcomes are in the ranking's order, and the best curve that may fall decides.
    leading = next((outcome for outcome in outcomes if outcome != "no fall"), None)
    if leading is None:
        return "no_fall"
    return "small_fall" if leading == "small fall" else "fall_unclear"


def _edm_against_inter(curves: Mapping[str, PairedCurve], start: Interval) -> Lead | None:
    if "edm" not in curves or "inter" not in curves or start.low <= 0:
        return None
    lead = (curves["inter"].energy - curves["edm"].energy).interval()
    if lead.low > 0:
        return "ahead"
    return "behind" if lead.high < 0 else "unclear"


def w1_radius(
    paired: PairedDraws, curves: Mapping[str, PairedCurve], test: RadiusNumbers
) -> RadiusNumbers:
    """The curves of `test`, their `energy_radius`, measured again by W1."""
    r = {name: curve.w1() for name, curve in curves.items()}
    target_images = min(paired.draws.target_folds(0).shape[1], W1_TARGET_IMAGES)
    return replace(_in_w1(test, r), floor=paired.w1_floor(), target_images=target_images)


def heads_radius(draws: Draws, test: RadiusNumbers) -> RadiusNumbers:
    """The curves of `test`, by W1 between heads that are fitted to each domain's sample.

    More samples shorten W1 even if they are unchanged, and that part of a fall is taken out.
    """
    samples = replace(draws, control=True).repeats("Fitting heads")
    repeats = [draws.heads(index, repeat) for index, repeat in enumerate(samples)]

    def along_n(name: str, repeat: Repeat) -> list[float]:
        domains = np.concatenate([repeat.sources, repeat.synthetic[name]])
        r, _ = Reach(repeat.target, domains).along(test.n, test.radius)
        return r

    r = {name: np.array([along_n(name, repeat) for repeat in repeats]) for name in test.curves}
    when_unchanged = r[CONTROL] - r[CONTROL][:, :1]
    numbers = replace(
        _in_w1(test, {name: values - when_unchanged for name, values in r.items()}),
        space="heads",
        kind="estimate, oracle",
        floor=float(np.mean([w1(*repeat.target) for repeat in repeats])),
        blends={},
    )
    return draws.with_sample_sizes(numbers)


def _in_w1(test: RadiusNumbers, r: Mapping[str, np.ndarray]) -> RadiusNumbers:
    """The ranking and the outcomes stay those of the test."""
    return replace(
        test,
        estimator="exact",
        curves={name: Curve.over(values) for name, values in r.items()},
        against_control={
            name: AgainstControl(Curve.over(r[name] - r[CONTROL]), by_energy.outcome)
            for name, by_energy in test.against_control.items()
        },
    )
