"""The radius in sentences and tables. `figures` draws it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from edm_theory.radius.features import LARGE_FALL
from edm_theory.radius.results import CONTROL, REAL, Lead, RadiusNumbers, Ranked
from edm_theory.radius.style import PlanePoints
from edm_theory.radius.wording import SPACES, number_format, title
from edm_train.base.display import Result, with_formats
from edm_train.base.words import some

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from edm_theory.radius.figures import Strip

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


@dataclass(frozen=True, kw_only=True, repr=False)
class Radius(Result, RadiusNumbers):
    verdict: str
    """The answer on its first line, and then the numbers behind it."""
    headline: str = ""
    """The answer alone."""
    style: Radius | None = None
    """The same in style space, when both were asked for."""
    energy: Radius | None = None
    """The same by the energy distance, when both were asked for."""

    @classmethod
    def of(cls, numbers: RadiusNumbers, verdict: Verdict) -> Radius:
        result = cls(**vars(numbers), verdict=str(verdict), headline=verdict.headline)
        if numbers.targets_in_turn and numbers.targets_in_turn > 1:
            return replace(result, target=f"{numbers.targets_in_turn} targets in turn")
        return result

    @property
    def is_ranking(self) -> bool:
        return len(self.ranking) > MOST_CURVES

    @property
    def _parts(self) -> list[Radius]:
        return [part for part in (self.energy, self, self.style) if part]

    def __str__(self) -> str:
        return self.verdict

    def table(self) -> pd.DataFrame:
        """The numbers behind the verdict. `tables()` has the others too."""
        return next(iter(self.tables().values()))

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = [self._ranking_table()] if self.ranking else []
        for part in self._parts:
            if not (self.is_ranking and part.estimator == "energy"):
                tables.append(part._table_along_n())
        return dict(tables)

    def _ranking_table(self) -> tuple[str, pd.DataFrame]:
        form = number_format(max(abs(ranked.r.high) for ranked in self.ranking))
        rows = [
            (
                title(ranked.name),
                ranked.r.mean,
                format(ranked.fall, form),
                ranked.share,
                self.against_control[ranked.name].outcome,
            )
            for ranked in self.ranking
        ]
        frame = pd.DataFrame(rows, columns=["Augmentation", "r", "Fall", "Share of r", "Outcome"])
        frame.attrs["notes"] = [
            f"Each curve has {self.repeats} repeats of {self.n[-1] - self.n[0]} synthetic domains, "
            f"with {self.images} images in each of two folds. The 95% intervals hold together."
        ]
        heading = f"Fall in the energy distance r to {self.target} (estimates)"
        return heading, with_formats(frame, {"r": f"{{:{form}}}", "Share of r": "{:.0%}"})

    def _table_along_n(self) -> tuple[str, pd.DataFrame]:
        form = number_format(max(abs(r) for curve in self.curves.values() for r in curve.r))
        columns = {title(name): curve.r for name, curve in self.curves.items()}
        frame = pd.DataFrame({"N": self.n} | columns)
        by_distance = ""
        notes = []
        if self.estimator == "energy":
            by_distance = ", by energy distance"
        elif self.floor is not None:
            by_distance = ", by W1"
            notes.append(f"Two samples of the target lie {self.floor:{form}} apart: the floor.")
        if self.set_aside and not self.energy:
            notes.append(f"Set aside as too small: {some(self.set_aside)}.")
        frame.attrs["notes"] = notes
        to_target = f" to {self.target}" if self.target else ""
        heading = f"r ({self.radius}){to_target} in {SPACES[self.space]}{by_distance} ({self.kind})"
        return heading, with_formats(frame, dict.fromkeys(columns, f"{{:{form}}}"))

    def plot(self, strips: Sequence[Strip] = ()) -> Figure:
        """A ranking is drawn beside `strips`, its sample images, if they are given."""
        from edm_theory.radius.figures import curves_figure, ranking_figure

        first = self._parts[0]
        if self.is_ranking and first.estimator == "energy":
            return ranking_figure(first, self.headline, strips)
        has_test_beside_w1 = bool(self.energy and self.ranking)
        return curves_figure(self._parts, self.headline, has_test_beside_w1)


def feature_verdict(test: RadiusNumbers) -> Verdict:
    """For the result of `energy_radius`."""
    start = test.curves[CONTROL].at(0)
    form = number_format(max(abs(start.low), abs(start.high)))
    detail = [f"The energy distance r from {test.target} to the sources is {start:{form}}."]
    is_ranking = len(test.ranking) > MOST_CURVES

    def fall(best: Ranked) -> str:
        return f"With {title(best.name)} it falls by {best.fall:{form}}"

    def short_fall(best: Ranked) -> str:
        return f"{fall(best)}, where a clear fall of {LARGE_FALL * start.mean:{form}} would count."

    if test.finding == "among_sources":
        headline = "To this model, the target is already among the sources."
    elif test.finding == "shift_unclear":
        headline = "Too few images to tell whether the target differs from the sources."
    elif test.finding == "no_synthetic_domains":
        headline = "The target differs from the sources."
        detail.append("No synthetic domain was drawn.")
    elif test.finding == "reaches":
        best, *others = test.ranked_with("reaches")
        share = min(best.share or 0, 1)  # An unbiased estimate of r may lie a little below zero.
        headline = f"{title(best.name)} reaches toward the target: it shortens r by {share:.0%}."
        if others:
            headline += f" Also reaching: {some([title(other.name) for other in others])}."
        detail.append(
            f"{fall(best)}. This choice has seen the target's images, so a run that follows it is "
            f'no blind test: train with `augment="{best.name}"` and `target_informed=True`.'
        )
    elif test.finding == "fall_unclear":
        best = test.ranked_with("too few images")[0]
        headline = f"Too few images to tell whether {title(best.name)} reaches toward the target."
        detail.append(short_fall(best))
        detail.append(
            "More draws (`images`, `repeats`) may tell, or more images of the target and the "
            "sources."
        )
    else:
        best, *others = test.ranking
        headline = f"{title(best.name)} does not reach toward the target."
        if others:
            headline = f"None of these {len(test.ranking)} reaches toward the target."
        detail.append(short_fall(best))
        if not is_ranking:
            detail.append('`curves="all"` tries every augmentation.')
    if test.edm_against_inter and not is_ranking:
        detail.append(LEADS[test.edm_against_inter])
    return Verdict(headline, " ".join(detail))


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
    headline = f"In colour statistics, the sources alone leave r = {numbers.start:.3f}."
    if len(numbers.n) == 1:
        return Verdict(headline)
    ends = (f"{curve.at(-1):.3f} with {title(name)}" for name, curve in numbers.curves.items())
    return Verdict(headline, f"At N = {numbers.n[-1]} it is {'; '.join(ends)}.")


def sampling_verdict(numbers: RadiusNumbers) -> Verdict:
    fits = "; ".join(f"{b:.2f} for {title(name)}" for name, b in numbers.exponents.items())
    return Verdict(
        f"r falls as N^(−b), with b = {fits}.",
        "The paper says r ∝ 1/N (b = 1) in one place and exp(1/N), which levels off, in another. "
        f"The theorem it cites gives b = 1/max(d, 2): {numbers.cited_exponent:.2f} if styles fill "
        f"all {numbers.style_dimensions} dimensions, and at most 0.50.",
    )


@dataclass(frozen=True, repr=False)
class StylePlane(Result, PlanePoints):
    """Every domain's brightness and contrast, with synthetic styles and their hulls."""

    def __str__(self) -> str:
        return f"The brightness and contrast of {len(self.sources | self.targets):,} domains."

    def table(self) -> pd.DataFrame:
        rows = [(name, *point) for name, point in (self.sources | self.targets).items()]
        return pd.DataFrame(rows, columns=["Domain", "Brightness", "Contrast"])

    def plot(self) -> Figure:
        from edm_theory.radius.figures import style_plane_figure

        return style_plane_figure(self)
