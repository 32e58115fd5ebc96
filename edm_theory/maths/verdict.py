"""What a radius curve shows against its control, by a rule fixed in advance."""

from collections.abc import Mapping

import numpy as np

from edm_theory.maths.curves import CONTROL, Comparison, Curve, Outcome, title
from edm_theory.maths.intervals import Interval, t_interval

SMALLEST_FALL = 0.01

SENTENCES: dict[Outcome, str] = {
    "reaches": "the synthetic domains reach toward the target",
    "bunched": "r falls, but bunched features could explain it",
    "no fall": "no fall that the data can show",
}


def outcome(difference: Interval, excess: Interval, control_r: float) -> Outcome:
    """A fall counts if its whole interval is below zero and its mean is at least 1% of r."""
    if difference.high < 0 and -difference.mean >= SMALLEST_FALL * control_r:
        return "reaches" if excess.high < 0 else "bunched"
    return "no fall"


def too_small(difference: Interval, found: Outcome) -> str:
    """Words for a difference that is clearly below zero, and yet does not count."""
    is_small = found == "no fall" and difference.high < 0
    return f", under the {SMALLEST_FALL:.0%} of r that counts," if is_small else ""


def decimals(r: float) -> int:
    """Enough decimal places to show a thousandth of `r`."""
    return max(0, 3 - int(np.floor(np.log10(r)))) if r > 0 else 3


def judge(
    r: Mapping[str, np.ndarray], excess: Mapping[str, np.ndarray], counts: list[int]
) -> tuple[dict[str, Comparison], str]:
    """Each curve against the control, and the verdict. `r` is repeats × N; `excess`, repeats."""
    control_r = float(r[CONTROL][:, -1].mean())
    places = decimals(control_r)
    if len(counts) == 1 or len(r) == 1:
        return {}, f"r = {t_interval(r[CONTROL][:, -1]):.{places}f}, with no restyled domains."
    comparisons, sentences = {}, []
    undecided = False
    for name in (name for name in r if name != CONTROL):
        difference = Curve.over(r[name] - r[CONTROL])
        change, change_in_excess = difference.at(-1), t_interval(excess[name] - excess[CONTROL])
        found = outcome(change, change_in_excess, control_r)
        comparisons[name] = Comparison(difference, change_in_excess, found)
        sentences.append(
            f"{title(name)}: {SENTENCES[found]} (against the control at N = {counts[-1]}, "
            f"r {change:+.{places}f}{too_small(change, found)} and excess "
            f"{change_in_excess:+.{places}f})."
        )
        could_reach = -change.low >= SMALLEST_FALL * control_r and change_in_excess.low < 0
        undecided |= found != "reaches" and could_reach
    if "edm" in r and "inter" in r:
        lead = t_interval(r["edm"][:, -1] - r["inter"][:, -1])
        sentences.append(f"{rank(lead)} (EDM's r minus Inter's: {lead:+.{places}f}).")
    if undecided:
        sentences.append("More --repeats would narrow these 95% intervals.")
    return comparisons, " ".join(sentences)


def rank(edm_minus_inter: Interval) -> str:
    if edm_minus_inter.high < 0:
        return "EDM beats Inter"
    return "Inter beats EDM" if edm_minus_inter.low > 0 else "EDM does not clearly beat Inter"
