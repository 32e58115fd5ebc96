"""The radius in sentences: how r shrinks, why it stops, and what would shorten it."""

from typing import NamedTuple

from edm_theory.radius.features import LARGE_FALL
from edm_theory.radius.results import CONTROL, REAL, Lead, RadiusNumbers, Ranked
from edm_theory.radius.wording import SPACES, number_format, title, variation_name
from edm_train.base.words import some

IN_SPAN = "edm", "inter", "edm-wide"
"""The curves whose means are sums of the sources', with weights that add up to 1."""
NO_PROMISE = "A shorter r is no promise of higher accuracy."
# These four only decide the wording, and were set by hand.
MOST_OF_FALL = 0.9
NEGLIGIBLE = 0.05
"""A share of r."""
CLOSED = 0.25
"""A limit below this share of the sources' r leaves little of a gap."""
ALIKE = 0.1
"""An r in style space below this share of the sources' scatter is no difference in colour."""
MOST_CURVES = 4
"""More than this many are ranked, and not shown against N."""
LEADS: dict[Lead, str] = {
    "ahead": "EDM beats Inter.",
    "behind": "EDM loses to Inter.",
    "unclear": "EDM does not clearly beat Inter.",
}


class Verdict(NamedTuple):
    headline: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.headline}\n{self.detail}" if self.detail else self.headline


def feature_verdict(test: RadiusNumbers) -> Verdict:
    """For the result of `energy_radius`."""
    start = test.curves[CONTROL].at(0)
    form = number_format(max(abs(start.low), abs(start.high)))
    detail = [f"r is the energy distance to {test.target}: {start:{form}} from the sources alone."]
    if test.finding == "among_sources":
        return Verdict("To this model, the target is already among the sources.", detail[0])
    if test.finding == "shift_unclear":
        headline = "Too few images to tell whether the target differs from the sources."
        return Verdict(headline, detail[0])
    if test.finding == "no_synthetic_domains":
        detail.append("No synthetic domain was drawn.")
        return Verdict("The target differs from the sources.", " ".join(detail))

    best = test.best
    name = title(best.name)
    is_ranking = len(test.ranking) > MOST_CURVES
    # An unbiased estimate of r may lie a little below zero.
    course = f"from {start.mean:{form}} to {max(best.r.mean, 0):{form}} by N = {test.n[-1]}"
    detail += [_fall_in_words(best, start.mean), _levelling(test, best)]
    if test.finding == "reaches":
        headline = f"{name} reaches toward the target: r falls {course}."
        if others := [title(other.name) for other in test.ranked_with("reaches")[1:]]:
            headline += f" Also reaching: {some(others)}."
        detail.append(
            f"{NO_PROMISE} This choice has seen the target's images, so a run that follows it is "
            f'no blind test: to try it, train with `augment="{best.name}"` and '
            "`target_informed=True`."
        )
    elif test.finding == "fall_unclear":
        headline = f"Too few images to tell whether {name} reaches the target: r goes {course}."
        detail.append("More draws (`images`, `repeats`) may tell, or more images of each domain.")
        if is_ranking:
            detail.append(f'So may `curves="{best.name}"`, which gives that curve all the time.')
    elif test.finding == "small_fall":
        headline = f"{name} shortens r by {best.share:.0%}: it falls {course}."
        detail.append(f"Reaching toward the target would take {LARGE_FALL:.0%}. {NO_PROMISE}")
        if undecided := [title(other.name) for other in test.ranked_with("too few images")]:
            detail.append(f"There are too few images to tell for {some(undecided)}.")
    elif len(test.ranking) == 2:
        both = " nor ".join(title(ranked.name) for ranked in test.ranking)
        headline = f"Neither {both} clearly shortens r: at best, it goes {course}."
    elif len(test.ranking) > 2:
        headline = (
            f"None of these {len(test.ranking)} clearly shortens r: at best, it goes {course}."
        )
    else:
        headline = f"{name} does not clearly shorten r: it goes {course}."
    if not is_ranking and test.finding != "reaches":
        detail.append('`curves="all"` tries every augmentation.')
    if test.edm_against_inter and not is_ranking:
        detail.append(LEADS[test.edm_against_inter])
    return Verdict(headline, " ".join(filter(None, detail)))


def _fall_in_words(best: Ranked, start: float) -> str:
    def change(fall: float) -> str:
        return f"{max(-fall / start, -1):+.1%}".replace("-", "−")

    fall = best.fall
    interval = f"95% interval {change(fall.high)} to {change(fall.low)}"
    return f"{title(best.name)} changes it by {change(fall.mean)} ({interval})."


def _levelling(test: RadiusNumbers, best: Ranked) -> str:
    """Where a clear fall ends, if it does."""
    if test.against_control[best.name].outcome not in ("reaches", "small fall"):
        return ""
    falls = [test.start - r for r in test.curves[best.name].r]
    reached = (n for n, fall in zip(test.n, falls, strict=True) if fall >= MOST_OF_FALL * falls[-1])
    n = next(reached)
    if n == test.n[-1]:
        return "It is still falling there, and `max_synthetic` follows it further."
    return f"Nine tenths of that fall have come by N = {n}."


def w1_verdict(numbers: RadiusNumbers, test: RadiusNumbers) -> Verdict:
    """For the curves of `test`, measured again by W1."""
    form = number_format(numbers.start)
    headline = f"By W1 in {SPACES[numbers.space]}, r is {numbers.start:{form}} from the sources"
    if numbers.ranking:
        name = numbers.best.name
        end = numbers.curves[name].r[-1]
        headline += f", and {end:{form}} with {title(name)} at N = {numbers.n[-1]}"
    by_energy = " ".join(feature_verdict(test))
    return Verdict(
        f"{headline}.",
        f"Two samples of the target lie {numbers.floor:{form}} apart. W1 also falls if features "
        f"merely bunch together, so the test is on the features' energy distance. {by_energy}",
    )


def real_verdict(numbers: RadiusNumbers) -> Verdict:
    r = numbers.curves[REAL].r
    form = number_format(abs(r[0]))
    if numbers.estimator == "exact":
        rate = f"W1 cannot fall far below its floor, {numbers.floor:{form}}."
    elif exponent := numbers.exponents.get(REAL):
        rate = f"It follows N^(−b) with b = {exponent:.2f}, where the paper's 1/N has b = 1."
    else:
        rate = "It is too near zero to show a rate."
    ends = f"from {r[0]:{form}} with one to {r[-1]:{form}} with {numbers.n[-1]}"
    return Verdict(f"Real domains take r {ends}.", rate)


def style_verdict(numbers: RadiusNumbers) -> Verdict:
    if len(numbers.n) == 1:
        return Verdict(f"In colour statistics, the sources alone leave r = {numbers.start:.3f}.")
    name = _explained(numbers)
    end = numbers.curves[name].r[-1]
    headline = (
        f"In colour statistics, {title(name)} takes r from {numbers.start:.3f} to {end:.3f} by "
        f"N = {numbers.n[-1]}."
    )
    lines = _limit(numbers, name), what_would_help(numbers)
    return Verdict(headline, "\n".join(filter(None, lines)))


def _explained(style: RadiusNumbers) -> str:
    """The curve that the sentences are about."""
    return "edm" if "edm" in style.curves else next(iter(style.curves))


def why_it_stops(style: RadiusNumbers) -> str:
    """What style space says of a curve in feature space."""
    if not style.limits:
        return ""
    name = _explained(style)
    words = (
        f"Why it stops short: {title(name)} changes only each colour channel's mean and contrast."
    )
    if has_the_sources_colours(style):
        return (
            f"{words} In those, the target is already among the sources: r is {style.start:.3f}, "
            f"and they lie {style.source_scatter:.3f} from their own centre. So what is left of "
            "the gap is something else."
        )
    words += (
        f" In those, it takes r from {style.start:.3f} to {style.curves[name].r[-1]:.3f} by "
        f"N = {style.n[-1]}. {_limit(style, name)}"
    )
    if style.limits[name] < CLOSED * style.start:
        words += " So it can nearly match them, and any other difference is out of its reach."
    return words


def has_the_sources_colours(style: RadiusNumbers) -> bool:
    return style.start < ALIKE * (style.source_scatter or 0)


def _limit(style: RadiusNumbers, name: str) -> str:
    words = f"With {style.limit_styles:,} styles, r there would be {style.limits[name]:.3f}."
    if name not in IN_SPAN or style.outside_span is None:
        return words
    span = f"{title(name)}'s means never leave the affine span of the sources' means"
    if style.outside_span > max(style.limits[name] / 2, NEGLIGIBLE * style.start):
        return (
            f"{words} {span}. The target lies {style.outside_span:.3f} outside that span, so no N "
            "and no η takes r below that."
        )
    if style.limits[name] < CLOSED * style.start:
        return words
    outside = f"only {style.outside_span:.3f} outside" if round(style.outside_span, 3) else "within"
    return (
        f"{words} {span}, but the target lies {outside} it. What holds r up is that its styles "
        "fill too little of that span, or lack the target's contrast."
    )


def what_would_help(style: RadiusNumbers) -> str:
    if not style.variations:
        return ""
    least_change = NEGLIGIBLE * style.start
    best = min(style.variations, key=lambda variation: variation.r)
    if best.change.high < 0 and -best.change.mean > least_change:
        found = [
            f"of the changes to EDM that were tried, {variation_name(best)} matters most, and "
            f"takes r to {best.r:.3f}."
        ]
    else:
        found = [
            f"none of the changes to EDM that were tried takes a clear {NEGLIGIBLE:.0%} off r."
        ]
    ends = {name: curve.r[-1] for name, curve in style.curves.items()}
    shortest = min(ends, key=ends.__getitem__)
    if ends[shortest] < ends[_explained(style)] - least_change:
        found.append(f"{title(shortest)} takes it to {ends[shortest]:.3f}.")
    found.append("A choice made so has seen the target, and promises no gain in accuracy.")
    return f"What would shorten it in colour statistics: {' '.join(found)}"


def sampling_verdict(numbers: RadiusNumbers) -> Verdict:
    fits = "; ".join(f"{b:.2f} for {title(name)}" for name, b in numbers.exponents.items())
    return Verdict(
        f"r falls as N^(−b), with b = {fits}.",
        "The paper says r ∝ 1/N (b = 1) in one place and exp(1/N), which levels off, in another. "
        f"The theorem it cites gives b = 1/max(d, 2): {numbers.cited_exponent:.2f} if styles fill "
        f"all {numbers.style_dimensions} dimensions, and at most 0.50.",
    )
