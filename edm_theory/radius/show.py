"""The radius as a result that shows itself. `verdicts` has its sentences, `figures` its plots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from edm_theory.radius.results import PlanePoints, RadiusNumbers
from edm_theory.radius.runs import RunGroup
from edm_theory.radius.verdicts import (
    MOST_CURVES,
    NO_PROMISE,
    Verdict,
    has_the_sources_colours,
    what_would_help,
    why_it_stops,
)
from edm_theory.radius.wording import (
    INTERVALS_OF_RUNS,
    SPACES,
    group_name,
    number_format,
    title,
    variation_name,
)
from edm_train.base.display import Result, with_formats
from edm_train.base.words import some

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from edm_theory.radius.figures import Strip


@dataclass(frozen=True, kw_only=True, repr=False)
class Radius(Result, RadiusNumbers):
    verdict: str
    """The answer on its first line, and then the numbers behind it."""
    headline: str = ""
    """The answer alone."""
    style: Radius | None = None
    """The same in style space, when both were asked for."""
    energy: Radius | None = None
    """Where these curves are by W1: the same by the energy distance, which the test is on."""
    wasserstein: Radius | None = None
    """The same by W1, when both distances were asked for."""
    settings: dict[str, Any] = field(default_factory=dict, compare=False)
    """The checkpoint, its training seed and every option."""

    @classmethod
    def of(cls, numbers: RadiusNumbers, verdict: Verdict) -> Radius:
        result = cls(**vars(numbers), verdict=str(verdict), headline=verdict.headline)
        if numbers.targets_in_turn and numbers.targets_in_turn > 1:
            return replace(result, target=f"{numbers.targets_in_turn} targets in turn")
        return result

    def explained_by(self, style: Radius) -> Radius:
        lines = [self.verdict, why_it_stops(style)]
        if not has_the_sources_colours(style):
            lines.append(what_would_help(style))
        verdict = "\n".join(filter(None, lines)) if self.has_a_gap else self.verdict
        return replace(self, style=style, verdict=verdict)

    @property
    def has_a_gap(self) -> bool:
        return self.finding not in ("among_sources", "shift_unclear")

    @property
    def is_ranking(self) -> bool:
        return len(self.ranking) > MOST_CURVES

    @property
    def _parts(self) -> list[Radius]:
        return [part for part in (self.energy, self, self.wasserstein, self.style) if part]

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
            if part.variations:
                tables.append(part._variations_table())
        return dict(tables)

    def _variations_table(self) -> tuple[str, pd.DataFrame]:
        rows = [
            (variation_name(variation), variation.r, format(variation.change, "+z.3f"))
            for variation in self.variations
        ]
        frame = pd.DataFrame(rows, columns=["EDM with", "r", "Change"])
        unchanged = self.variations[0].unchanged
        frame.attrs["notes"] = [f"With nothing changed, the same draws give {unchanged:.3f}."]
        heading = f"One change at a time, in style space at N = {self.n[-1]} (estimates)"
        return heading, with_formats(frame, {"r": "{:.3f}"})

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
        intervals = "The 95% intervals hold together." if len(rows) > 1 else "The interval is 95%."
        frame.attrs["notes"] = [
            f"Each curve has {self.repeats} repeats of {self.n[-1] - self.n[0]} synthetic domains, "
            f"each with {self.images} images or more in each of two folds, before and after the "
            f"change. {intervals}"
        ]
        heading = f"Fall in the energy distance r to {self.target} (estimates)"
        return heading, with_formats(frame, {"r": f"{{:{form}}}", "Share of r": "{:z.0%}"})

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
        if self.set_aside and self.estimator == "energy":
            notes.append(f"Set aside as too small: {some(self.set_aside)}.")
        if self.limits:
            limits = (f"{r:{form}} for {title(name)}" for name, r in self.limits.items())
            notes.append(f"With {self.limit_styles:,} styles: {', '.join(limits)}.")
        frame.attrs["notes"] = notes
        to_target = f" to {self.target}" if self.target else ""
        heading = f"r ({self.radius}){to_target} in {SPACES[self.space]}{by_distance} ({self.kind})"
        return heading, with_formats(frame, dict.fromkeys(columns, f"{{:{form}}}"))

    def plot(self, strips: Sequence[Strip] = (), verdict: bool = True) -> Figure:
        """With `strips` of sample images, if given. A figure for print leaves out the `verdict`."""
        from edm_theory.radius.figures import curves_figure, ranking_figure

        first = self._parts[0]
        headline = self.headline if verdict else ""
        if self.is_ranking and first.estimator == "energy":
            shown = first if verdict else replace(first, recommended=None)
            return ranking_figure(shown, headline, strips)
        why = why_it_stops(self.style) if verdict and self.style and self.has_a_gap else ""
        return curves_figure(self._parts, strips, headline, why)


@dataclass(frozen=True, repr=False)
class RadiusComparison(Result):
    groups: list[RunGroup]
    runs: list[Radius]

    def __str__(self) -> str:
        lines = []
        for group in self.groups:
            start = next(iter(group.curves.values())).at(0)
            form = number_format(abs(start.mean))
            ends = (f"{group.curves[name].r[-1]:{form}} with {title(name)}" for name in group.falls)
            lines.append(
                f"{group_name(group)}: r is {start:{form}} at N = {group.n[0]}, and at "
                f"N = {group.n[-1]} it is {some(list(ends))}."
            )
        scale = "Each network's features have a scale of their own, so compare shares of r."
        return "\n".join([*lines, f"{scale} {NO_PROMISE}"])

    def table(self) -> pd.DataFrame:
        rows = []
        for group in self.groups:
            for name, fall in group.falls.items():
                start = group.curves[name].r[0]
                end = group.curves[name].r[-1]
                share = fall.mean / start if group.curves[name].low[0] > 0 else None
                fall_text = format(fall, number_format(abs(start)))
                rows.append((group_name(group), title(name), start, end, fall_text, share))
        columns = ["Run", "Curve", "First r", "Last r", "Fall", "Share of r"]
        frame = pd.DataFrame(rows, columns=columns).astype({"Share of r": float})
        frame.attrs["notes"] = [INTERVALS_OF_RUNS]
        return with_formats(frame, {"Share of r": "{:z.0%}"})

    def plot(self) -> Figure:
        from edm_theory.radius.figures import comparison_figure

        return comparison_figure(self.groups, self.runs)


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
