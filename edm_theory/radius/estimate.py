"""How the radius r, from a target to the training domains, changes as domains are added.

The verdict comes from one test, on the energy distance between features. That distance has no
floor, and unlike W1 it does not reward features that merely bunch together. A curve reaches toward
the target if r is clearly above zero, and the curve's fall from the sources' r is clearly above
zero and at least a quarter of r. W1 and style space are shown beside it, and decide nothing.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import pandas as pd
from scipy.spatial import ConvexHull

from edm_theory.maths.energy import energy_distance, spread, stratification_bias
from edm_theory.maths.heads import HeadFitter
from edm_theory.maths.intervals import Interval, t_interval
from edm_theory.maths.radius import (
    Definition,
    Estimate,
    Fold,
    Reach,
    Repeat,
    distance_to_points,
    doublings,
    fit_exponent,
)
from edm_theory.maths.transport import w1
from edm_train.base.console import track
from edm_train.base.display import Result, with_formats
from edm_train.base.errors import InputError, UnavailableError, unknown, warn
from edm_train.base.intervals import t_bounds
from edm_train.base.randomness import stream
from edm_train.base.words import some
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject
from edm_train.features.views import FEWEST_IN_A_FOLD, Design, halve
from edm_train.features.views import Curve as Augmenter
from edm_train.styles import draw_styles

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from edm_theory.radius.figures import Strip
    from edm_train.run.model import Model

log = logging.getLogger(__name__)

Space = Literal["style", "features", "heads"]
Estimator = Literal["exact", "energy"]
Outcome = Literal["reaches", "no fall", "too few images", "bunched"]
"""Only stored results hold `bunched`."""
Curves = Sequence[str] | Mapping[str, Augmenter]

CONTROL, REAL = "control", "real"
SPACES = {"style": "style space", "features": "feature space", "heads": "heads space"}
STYLE_CURVES = "edm", "inter", "edm-wide"
STYLE_SYNTHETIC, STYLE_REPEATS, SAMPLING_REPEATS = 64, 100, 20
REFERENCE_FACTOR = 16
REAL_REPEATS, REAL_W1_REPEATS = 64, 8
"""Among hundreds of domains W1 takes seconds a repeat, so beside the energy distance it has few."""
TARGET_IMAGES, SOURCE_IMAGES = 192, 600
"""Per fold. Real images cost no pass, so the energy distance takes this many on any plan."""
LARGE_FALL = 0.25
NEAR = 0.02
"""An r that is surely below this share of the target's own spread puts it among the sources."""
MOST_CURVES = 4
"""More than this many are ranked, and not shown against N."""
MOST_STRATIFIED = 1_000
RESOLUTION = 1e-9


def title(curve: str) -> str:
    return {"edm": "EDM", "inter": "Inter"}.get(curve, curve)


def digits(r: float) -> str:
    """A format that shows a hundredth of `r`."""
    return f".{max(0, 2 - int(np.floor(np.log10(r)))) if r > RESOLUTION else 3}f"


@dataclass(frozen=True)
class Curve:
    """Lists along N: the mean over repeats, its 95% interval, and one repeat's deviation."""

    r: list[float]
    low: list[float]
    high: list[float]
    spread: list[float]

    @classmethod
    def over(cls, repeats: np.ndarray) -> Curve:
        """From an array of repeats × N."""
        mean, low, high = t_bounds(repeats)
        return cls(mean.tolist(), low.tolist(), high.tolist(), repeats.std(axis=0, ddof=1).tolist())

    @classmethod
    def of(cls, estimate: Estimate) -> Curve:
        ends = [astuple(estimate.interval(index)) for index in range(estimate.r.shape[1])]
        r, low, high = map(list, zip(*ends, strict=True))
        return cls(r, low, high, estimate.r.std(axis=0, ddof=1).tolist())

    def at(self, index: int) -> Interval:
        return Interval(self.r[index], self.low[index], self.high[index])


@dataclass(frozen=True)
class Comparison:
    """One curve minus the control, paired by repeat."""

    difference: Curve
    excess: Interval
    """At the largest N: for W1, the same less half of each side's floor, which bunching lowers."""
    outcome: Outcome
    """That of the one test, whichever distance `difference` is in."""


@dataclass(frozen=True)
class Ranked:
    """One curve at the largest N."""

    name: str
    r: Interval
    fall: Interval
    """The sources' r minus this one's, paired. The intervals of all curves hold together."""
    share: float | None
    """The fall as a share of the sources' r, unless that is about zero."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Radius(Result):
    space: Space
    radius: Definition
    n: list[int]
    """The sources plus the synthetic domains; for `sampling`, the styles drawn."""
    curves: dict[str, Curve]
    verdict: str
    """The answer on its first line, and then the numbers behind it."""
    repeats: int
    kind: str = "estimate"
    target: str | None = None
    floor: float | None = None
    """The distance between two disjoint samples of the target."""
    against_control: dict[str, Comparison] = field(default_factory=dict)
    gap: float | None = None
    """For `hull` on samples: the largest relative gap that the search for weights left."""
    images: int | None = None
    """Per synthetic domain and fold, and for W1 per source too."""
    target_images: int | None = None
    exponents: dict[str, Interval] = field(default_factory=dict)
    """For `sampling`: b in r ∝ N^(−b)."""
    cited_exponent: float | None = None
    style: Radius | None = None
    """The same in style space, when both were asked for."""
    estimator: Estimator = "exact"
    """Between samples: exact W1, or the energy distance."""
    energy: Radius | None = None
    """The same by the energy distance, when both were asked for."""
    ranking: list[Ranked] = field(default_factory=list)
    """The curves by their energy radius, shortest first."""
    recommended: str | None = None
    """The best curve whose fall in that radius is large and clear."""
    set_aside: list[str] = field(default_factory=list)
    """The sources with too few held-out images to take part."""

    @property
    def start(self) -> float:
        """r from the sources alone, where every curve begins."""
        return next(iter(self.curves.values())).r[0]

    @property
    def is_ranking(self) -> bool:
        return len(self.ranking) > MOST_CURVES

    def __str__(self) -> str:
        return self.verdict

    def table(self) -> pd.DataFrame:
        """The numbers behind the verdict. `tables()` has the others too."""
        return next(iter(self.tables().values()))

    def tables(self) -> dict[str, pd.DataFrame]:
        parts = [part for part in (self.energy, self, self.style) if part]
        along = (p._along_n() for p in parts if not (self.is_ranking and p.estimator == "energy"))
        return dict([self._ranked(), *along] if self.ranking else along)

    def _ranked(self) -> tuple[str, pd.DataFrame]:
        form = digits(max(abs(each.r.high) for each in self.ranking))
        rows = [(title(c.name), c.r.mean, format(c.fall, form), c.share) for c in self.ranking]
        frame = pd.DataFrame(rows, columns=["Augmentation", "r", "Fall", "Share of r"])
        frame["Outcome"] = [self.against_control[each.name].outcome for each in self.ranking]
        frame.attrs["notes"] = [
            f"Each curve has {self.repeats} repeats of {self.n[-1] - self.n[0]} synthetic domains, "
            f"with {self.images} images in each of two folds. The 95% intervals hold together."
        ]
        heading = f"Fall in the energy distance r to {self.target} (estimates)"
        return heading, with_formats(frame, {"r": f"{{:{form}}}", "Share of r": "{:.0%}"})

    def _along_n(self) -> tuple[str, pd.DataFrame]:
        form = digits(max(max(map(abs, curve.r)) for curve in self.curves.values()))
        columns = {title(name): curve.r for name, curve in self.curves.items()}
        frame, by = pd.DataFrame({"N": self.n} | columns), ""
        notes = []
        if self.estimator == "energy":
            by = ", by energy distance"
        elif self.floor is not None:
            by = ", by W1"
            notes.append(f"Two samples of the target lie {self.floor:{form}} apart: the floor.")
        if self.set_aside and not self.energy:
            notes.append(f"Set aside as too small: {some(self.set_aside)}.")
        frame.attrs["notes"] = notes
        to = f" to {self.target}" if self.target else ""
        heading = f"r ({self.radius}){to} in {SPACES[self.space]}{by} ({self.kind})"
        return heading, with_formats(frame, dict.fromkeys(columns, f"{{:{form}}}"))

    def plot(self, strips: Sequence[Strip] = ()) -> Figure:
        """A ranking is drawn beside `strips`, its sample images, if they are given."""
        from edm_theory.radius.figures import radius_figure

        return radius_figure(self, strips)


def radius(
    subject: Subject | Model | str | Path,
    *,
    target: str | Path | None = None,
    space: Space | None = None,
    definition: Definition = "hull",
    curves: Curves | None = None,
    max_synthetic: int | None = None,
    repeats: int | None = None,
    images: int | None = None,
    eta: float | None = None,
    seed: int | None = None,
    estimator: Estimator | None = None,
    real: bool = False,
) -> Radius:
    """r against N. The arguments are the flags of `edm-theory radius`; None takes the default.

    `curves` lists values of `augment`, or maps names to those, to `Augmentation` classes, to
    functions `(images[, rng]) -> images` of values in [0, 1], or to style generators
    `(sources: Style, rng) -> Style`. Without `space`, the result is that of feature space and its
    `style` field holds style space's. Without `estimator`, it is by W1 and its `energy` field holds
    the energy distance's. The curve `all` ranks every augmentation, by the energy distance alone.
    """
    for kind, value, allowed in (
        ("radius", definition, Definition),
        ("space", space, Space),
        ("estimator", estimator, Estimator),
    ):
        if value is not None and value not in get_args(allowed):
            raise unknown(kind, value, get_args(allowed))
    if definition == "sampling" and (space := space or "style") != "style":
        raise InputError('The sampling radius exists in style space only. Give `space="style"`.')
    if estimator == "energy" and space not in (None, "features"):
        raise InputError("The energy distance applies to feature space. Drop `estimator`.")
    if real and (space not in (None, "features") or curves or max_synthetic or eta):
        raise InputError(
            "`real` counts real domains in feature space, so it takes no `curves`, "
            "`max_synthetic`, `eta` or other `space`."
        )
    subject = as_subject(subject, target)
    curves = [curves] if isinstance(curves, str) else curves
    asked: dict[str, Any] = {"repeats": repeats, "images": images, "eta": eta, "seed": seed}
    if real:
        design = subject.origin.design.updated(synthetic=0, repeats=REAL_REPEATS).updated(**asked)
        return against_real_domains(subject, target, design, definition, estimator)

    style_repeats = SAMPLING_REPEATS if definition == "sampling" else STYLE_REPEATS
    in_style = subject.origin.design.updated(synthetic=STYLE_SYNTHETIC, repeats=style_repeats)
    in_style = in_style.updated(synthetic=max_synthetic, **asked)
    style_curves = named(subject, curves, STYLE_CURVES)
    if definition == "sampling":
        return sampling_radius(subject, style_curves, in_style)
    name = subject.farthest_target(target, "style" if space == "style" else "features")
    if space == "style":
        return style_radius(subject, style_curves, in_style.updated(target=name), definition)

    if space != "heads" and isinstance(curves, Sequence) and "all" in curves:
        space, estimator = "features", estimator or "energy"
    chosen = style_curves if curves else named(subject, None, subject.origin.views.curves)
    draws = Draws.of(subject, name, chosen, max_synthetic=max_synthetic, **asked)
    result = sample_radius(replace(draws, control=True), space or "features", definition, estimator)
    if space is None:
        try:
            style = style_radius(subject, style_curves, in_style.updated(target=name), definition)
            return replace(result, style=style)
        except UnavailableError as error:
            log.info(f"Leaving out style space. {error}")
    return result


def named(subject: Subject, curves: Curves | None, default: Sequence[str]) -> dict[str, Augmenter]:
    """The curves other than the control, which the sample spaces always draw."""
    if not isinstance(curves, Mapping):
        names = subject.origin.views.expanded(
            [curves] if isinstance(curves, str) else curves or default
        )
        curves = dict(zip(names, names, strict=True))
    if curves.get(CONTROL, CONTROL) != CONTROL:
        raise InputError(f"The name '{CONTROL}' is taken. Give that curve another.")
    if not (given := {name: curve for name, curve in curves.items() if name != CONTROL}):
        raise InputError("The control needs a curve to compare with. Add one, such as edm.")
    return given


@dataclass(frozen=True)
class Draws:
    """A subject's folds, as the point sets that the radius and the bound compare."""

    subject: Subject
    target: str
    curves: Mapping[str, Augmenter]
    design: Design
    biases: np.ndarray
    """Each foldable source's `held_out_bias`."""
    control: bool = False
    """Whether to add a curve whose domains are the same images, unchanged."""

    @classmethod
    def of(
        cls,
        subject: Subject,
        target: str,
        curves: Mapping[str, Augmenter],
        max_synthetic: int | None = None,
        **asked: float | None,
    ) -> Draws:
        """The draws that were `asked` for; the others are as many as the time budget allows."""
        subject.require("features")
        design = subject.origin.design.updated(synthetic=max_synthetic, target=target, **asked)
        if small := [name for name in subject.sources if name not in subject.foldable]:
            warn(
                f"Setting aside {some(small)}: two folds need {2 * FEWEST_IN_A_FOLD} images of a "
                "source that were not trained on. The radius is measured from the other sources."
            )
        biases = [0.0 if subject.frozen else held_out_bias(subject, s) for s in subject.foldable]
        design = subject.origin.views.plan(design, len(curves) or 1)
        return cls(subject, target, curves, design, np.array(biases))

    def repeats(self, label: str) -> Iterator[Repeat]:
        return map(self.features, track(range(self.design.repeats), label, self.design.repeats))

    def target_folds(self, repeat: int, rows: np.ndarray | None = None) -> np.ndarray:
        rows = self.subject.rows(self.target) if rows is None else rows
        halves = halve(self.target, rows, stream(self.design.seed, "target", repeat))
        return halves[:, : max(TARGET_IMAGES, 4 * self.design.images)]

    def features(self, repeat: int) -> Repeat:
        design, features = self.design, self.subject.require("features")
        folds = self.subject.folds(design, repeat)
        names = [*self.curves, CONTROL] if self.control else [*self.curves]
        synthetic = dict.fromkeys(names, features[folds.synthetic])
        for name, curve in self.curves.items() if design.synthetic else ():
            synthetic[name] = self.subject.origin.views.of_folds(curve, folds, design, repeat)
        target = self.target_folds(repeat)[:, : 4 * design.images]
        return Repeat(features[target], features[folds.sources], synthetic)

    @cached_property
    def fitter(self) -> HeadFitter:
        """One penalty for every domain, so that their heads can be compared."""
        features = self.subject.require("features")[self.subject.held_out()]
        return HeadFitter.scaled_to(features, len(self.subject.classes))

    def heads(self, repeat: int, features: Repeat) -> Repeat:
        """Each sample replaced by heads fitted to it; the target's is as small as the others."""
        subject, folds = self.subject, self.subject.folds(self.design, repeat)
        rows = self.target_folds(repeat, labelled_rows(subject, self.target))
        rows = rows[:, : folds.sources.shape[2]]

        def fit(samples: np.ndarray, rows: np.ndarray, use: str) -> np.ndarray:
            # Every curve resamples alike, which keeps that noise out of their differences.
            rng = stream(self.design.seed, "heads", repeat, use)
            labels = subject.labels(rows).reshape(-1, rows.shape[-1])
            pairs = zip(samples.reshape(*labels.shape, -1), labels, strict=True)
            heads = np.array([self.fitter.fit(*pair, rng) for pair in pairs])
            return heads.reshape(*rows.shape[:-1], *heads.shape[1:])

        sources = fit(features.sources, folds.sources, "sources")
        synthetic = {
            name: fit(samples, folds.synthetic, "synthetic") if len(samples) else sources[:0]
            for name, samples in features.synthetic.items()
        }
        return Repeat(fit(subject.require("features")[rows], rows, "target"), sources, synthetic)

    def sides(self, repeat: int, synthetic: np.ndarray, order: Iterable[int] = ()) -> list[Fold]:
        """The two folds for the energy distance, with the sources in `order`, if that is given.

        A frozen encoder has not seen the training images either, so they take part.
        """
        subject, folds = self.subject, self.subject.folds(self.design, repeat)
        # An image that the plan uses stays in its fold, and the spare ones between fill both up.
        used, place = np.concatenate([folds.sources, folds.synthetic]), np.zeros(len(subject))
        place[used[:, 0]], place[used[:, 1]] = -1, 1
        most = max(SOURCE_IMAGES // len(folds.sources), used.shape[2])
        rng, sources = stream(self.design.seed, "spare images", repeat), []
        for name, held_out in subject.foldable.items():
            rows = subject.rows(name) if subject.frozen else held_out
            line = rows[(place[rows] + rng.random(len(rows))).argsort()]
            size = min(len(rows) // 2, most)
            sources.append((line[:size], line[-size:]))
        sources = [sources[index] for index in order] or sources
        features, names, sides = subject.require("features"), np.array([*subject.foldable]), []
        for side, real in enumerate(zip(self.target_folds(repeat), *sources, strict=True)):
            every = [*real, *folds.synthetic[:, side]]
            shares = np.array([(subject.domain[own, None] == names).mean(axis=0) for own in every])
            samples = [*(features[own] for own in real), *synthetic[:, side]]
            sides.append(Fold(samples, np.concatenate(every), shares * self.biases @ shares.T))
        return sides

    def described(self, result: Radius) -> Radius:
        subject, most = self.subject, 4 * self.design.images
        size, target = subject.folds(self.design, 0).sources.shape[2], self.target_folds(0).shape[1]
        if result.space == "heads":
            target = min(size, len(subject.labelled(self.target)) // 2)
        return replace(
            result,
            target=result.target or self.target,
            kind="estimate, oracle" if result.space == "heads" else "estimate",
            images=size,
            target_images=target if result.estimator == "energy" else min(target, most),
            set_aside=[name for name in subject.sources if name not in subject.foldable],
        )


def labelled_rows(subject: Subject, domain: str) -> np.ndarray:
    if not len(rows := subject.labelled(domain)):
        raise UnavailableError(
            f"Domain '{domain}' has no labels of the model's classes, which heads space needs. "
            "Put its images in class folders, or add the array 'label' to a features file."
        )
    return rows


def held_out_bias(subject: Subject, domain: str) -> float:
    """What the energy distance must add back, where every class gave up the same share of its
    images, as in `fit`'s own split. It falls as one over the rows, so for many it is left alone."""
    rows, held_out = subject.rows(domain), subject.held_out(domain)
    if not 1 < len(held_out) < min(len(rows), MOST_STRATIFIED) or (subject.label[rows] < 0).any():
        return 0.0
    totals = np.bincount(subject.label[rows])
    counts = np.bincount(subject.label[held_out], minlength=len(totals))
    if np.abs(counts - totals * len(held_out) / len(rows)).max() > 1.5:
        return 0.0
    return stratification_bias(subject.require("features")[held_out], subject.label[held_out])


def sample_radius(
    draws: Draws, space: Space, definition: Definition, estimator: Estimator | None
) -> Radius:
    """The test by the energy distance and, unless only that is asked for, W1 under its verdict."""
    if space == "heads":
        labelled_rows(draws.subject, draws.target)
    repeats = [*draws.repeats("Radius")]
    test = draws.described(energy_radius(draws, repeats, definition))
    if estimator == "energy":
        return test
    if space == "heads":
        repeats = [*starmap(draws.heads, enumerate(repeats))]
    r, excess, gaps = {}, {}, []
    for name in test.curves:
        along, beyond_floors = [], []
        for each in repeats:
            reach = Reach(each.target, np.concatenate([each.sources, each.synthetic[name]]))
            values, weights = reach.along(test.n, definition)
            along.append(values)
            # The target's floor is the same for every curve, so it cancels against the control.
            beyond_floors.append(values[-1] - reach.between_folds(weights, definition) / 2)
            gaps.append(reach.gap)
        r[name], excess[name] = np.array(along), np.array(beyond_floors)
    comparisons = {
        name: Comparison(
            Curve.over(r[name] - r[CONTROL]), t_interval(excess[name] - excess[CONTROL]), of.outcome
        )
        for name, of in test.against_control.items()
    }
    exact = replace(
        test,
        space=space,
        estimator="exact",
        curves={name: Curve.over(values) for name, values in r.items()},
        floor=float(np.mean([w1(*each.target) for each in repeats])),
        against_control=comparisons,
        gap=max(gaps) if definition == "hull" else None,
        energy=test if estimator is None and space != "heads" else None,
    )
    return draws.described(exact)


def energy_radius(draws: Draws, repeats: Sequence[Repeat], definition: Definition) -> Radius:
    counts = [len(repeats[0].sources) + k for k in doublings(draws.design.synthetic)]

    def estimate(name: str) -> Estimate:
        sides = (draws.sides(index, each.synthetic[name]) for index, each in enumerate(repeats))
        return Estimate.of(sides, counts, definition)

    control = estimate(CONTROL)
    found = {name: estimate(name) if counts[1:] else control for name in draws.curves}
    start, ranking, comparisons = control.interval(0), [], {}
    target = draws.subject.require("features")[draws.target_folds(0)]
    is_near = start.low <= 0 and start.high <= NEAR * spread(target[0])
    for name, own in found.items() if counts[1:] else ():
        fall = own.fall().interval(among=len(found))
        outcome: Outcome = "no fall"
        if start.low > 0 and fall.low > 0 and fall.mean >= LARGE_FALL * start.mean:
            outcome = "reaches"
        elif not is_near and (start.low <= 0 or fall.high >= LARGE_FALL * start.mean):
            outcome = "too few images"
        share = fall.mean / start.mean if start.low > 0 else None
        ranking.append(Ranked(name, own.interval(), fall, share))
        # Bunching adds to this distance, so the difference is its own excess.
        difference = Curve.of(own - control)
        comparisons[name] = Comparison(difference, difference.at(-1), outcome)
    ranking.sort(key=lambda each: each.r.mean)
    outcomes = {each.name: comparisons[each.name].outcome for each in ranking}
    answer = verdict(draws.target, start, is_near, ranking, outcomes)
    if start.low > 0 and {"edm", "inter"} <= outcomes.keys() and len(outcomes) <= MOST_CURVES:
        lead = (found["inter"] - found["edm"]).interval()
        unless_ahead = "loses to" if lead.high < 0 else "does not clearly beat"
        answer += f" EDM {'beats' if lead.low > 0 else unless_ahead} Inter."
    return Radius(
        space="features",
        radius=definition,
        estimator="energy",
        n=counts,
        curves={name: Curve.of(own) for name, own in (found | {CONTROL: control}).items()},
        verdict=answer,
        repeats=len(repeats),
        floor=energy_distance(*target),
        against_control=comparisons,
        ranking=ranking,
        recommended=next((name for name in outcomes if outcomes[name] == "reaches"), None),
    )


def verdict(
    target: str, r: Interval, is_near: bool, ranking: Sequence[Ranked], found: Mapping[str, Outcome]
) -> str:
    form = digits(max(abs(r.low), abs(r.high)))
    distance = f"The energy distance r from {target} to the sources is {r:{form}}."
    if is_near:
        return f"To this model, the target is already among the sources.\n{distance}"
    if r.low <= 0:
        return f"Too few images to tell whether the target differs from the sources.\n{distance}"
    if not ranking:
        return f"The target differs from the sources.\n{distance} No synthetic domain was drawn."
    order = "reaches", "too few images", "no fall"
    best = min(ranking, key=lambda each: order.index(found[each.name]))
    name, fall = title(best.name), f"With {title(best.name)} it falls by {best.fall:{form}}"
    if found[best.name] == "reaches":
        share = min(best.share or 0, 1)  # An unbiased estimate of r may lie a little below zero.
        others = [title(c.name) for c in ranking if c is not best and found[c.name] == "reaches"]
        also = f" Also reaching: {some(others)}." if others else ""
        return (
            f"{name} reaches toward the target: it shortens r by {share:.0%}.{also}\n"
            f"{distance} {fall}. This choice has seen the target's images, so a run that follows "
            f'it is no blind test: train with `augment="{best.name}"` and `target_informed=True`.'
        )
    needed = f"{distance} {fall}, where a clear fall of {LARGE_FALL * r.mean:{form}} would count."
    if found[best.name] == "too few images":
        return (
            f"Too few images to tell whether {name} reaches toward the target.\n{needed} More "
            "draws (`images`, `repeats`) may tell, or more images of the target and the sources."
        )
    hint = "" if len(ranking) > MOST_CURVES else ' `curves="all"` tries every augmentation.'
    failing = f"None of these {len(ranking)} reaches" if ranking[1:] else f"{name} does not reach"
    return f"{failing} toward the target.\n{needed}{hint}"


def against_real_domains(
    subject: Subject,
    target: str | Path | None,
    design: Design,
    definition: Definition,
    estimator: Estimator | None,
) -> Radius:
    """Over random subsets of the sources. Of several targets, each repeat takes another."""
    if (count := len(subject.foldable)) < 2:
        raise UnavailableError(f"`real` needs two sources or more, and {subject.name} has one.")
    targets = [name for name in subject.targets if len(subject.rows(name)) >= 2 * FEWEST_IN_A_FOLD]
    if target is not None or len(targets) < 2:
        targets = [subject.pick_target(target)]
    targets = stream(design.seed, "real targets").permutation(targets).tolist()
    base, n = (
        Draws.of(replace(subject, origin=replace(subject.origin, design=design)), targets[0], {}),
        doublings(count)[1:],
    )

    def measure(repeat: int, by: Estimator) -> list[float]:
        """r along N, and then the target's floor."""
        draws = replace(base, target=targets[repeat % len(targets)])
        points = draws.features(repeat)
        order = stream(design.seed, "real sources", repeat).permutation(count)
        if by == "exact":
            reach = Reach(points.target, points.sources[order])
            return [*reach.along(n, definition)[0], w1(*points.target)]
        sides = draws.sides(repeat, points.sources[:0], order)
        return [*Estimate.of([sides], n, definition).r[0], energy_distance(*points.target)]

    def result(by: Estimator, repeats: int = design.repeats) -> Radius:
        found = np.array([measure(index, by) for index in track(range(repeats), "Radius", repeats)])
        curve, floor = Curve.over(found[:, :-1]), float(found[:, -1].mean())
        form, exponent = digits(abs(curve.r[0])), fit_exponent(n, found[:, :-1])
        rate = "It is too near zero to show a rate."
        if by == "exact":
            rate, exponent = f"W1 cannot fall far below its floor, {floor:{form}}.", None
        elif exponent:
            rate = f"It follows N^(−b) with b = {exponent:.2f}, where the paper's 1/N has b = 1."
        ends = f"from {curve.r[0]:{form}} with one to {curve.r[-1]:{form}} with {count}"
        used = min(len(targets), repeats)
        measured = Radius(
            space="features",
            radius=definition,
            estimator=by,
            n=n,
            curves={REAL: curve},
            verdict=f"Real domains take r {ends}.\n{rate}",
            repeats=repeats,
            target=None if used == 1 else f"{used} targets in turn",
            floor=floor,
            exponents={REAL: exponent} if exponent else {},
        )
        return base.described(measured)

    if estimator:
        return result(estimator)
    energy, exact = result("energy"), result("exact", min(design.repeats, REAL_W1_REPEATS))
    return replace(exact, energy=energy, verdict=energy.verdict)


def synthetic_styles(
    subject: Subject, curves: Mapping[str, Augmenter], design: Design
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The sources' N × 2C styles, from all their images, and each curve's repeats × K × 2C."""
    sources = np.stack([*map(subject.domain_style, subject.sources)])
    if not design.synthetic:  # Then even a lone source will do.
        return sources, dict.fromkeys(curves, np.empty((design.repeats, 0, sources.shape[1])))
    styles = {}
    for name, curve in curves.items():
        if generator := subject.origin.views.style_generator(curve, design):
            rngs = (stream(design.seed, "styles", repeat) for repeat in range(design.repeats))
            styles[name] = np.array(
                [draw_styles(generator, sources, design.synthetic, rng) for rng in rngs]
            )
    if others := ", ".join(name for name in curves if name not in styles):
        reason = f"Style space holds only changes of colour statistics, so it leaves out {others}."
        if not styles:
            raise UnavailableError(f"{reason} Such curves need a model's feature space.")
        log.info(reason)
    return sources, styles


def style_radius(
    subject: Subject, curves: Mapping[str, Augmenter], design: Design, definition: Definition
) -> Radius:
    """A domain is one point, its channels' means and deviations. The Euclidean distance between
    two such points is the W2 distance between the paper's Gaussians."""
    target, counts = subject.domain_style(str(design.target)), doublings(design.synthetic)
    sources, styles = synthetic_styles(subject, curves, design)

    def along(drawn: np.ndarray) -> list[float]:
        spans = (np.vstack([sources, drawn[:count]]) for count in counts)
        return [distance_to_points(target, span, definition) for span in spans]

    found = {name: Curve.over(np.array([*map(along, own)])) for name, own in styles.items()}
    start = distance_to_points(target, sources, definition)
    answer = f"In colour statistics, the sources alone leave r = {start:.3f}."
    if design.synthetic:
        ends = "; ".join(f"{own.at(-1):.3f} with {title(name)}" for name, own in found.items())
        answer += f"\nAt N = {len(sources) + design.synthetic} it is {ends}."
    return Radius(
        space="style",
        radius=definition,
        n=[len(sources) + count for count in counts],
        curves=found,
        verdict=answer,
        repeats=design.repeats,
        target=design.target,
    )


def sampling_radius(subject: Subject, curves: Mapping[str, Augmenter], design: Design) -> Radius:
    """W1 between N styles and an independent larger draw. b is fitted in each repeat."""
    if (largest := design.synthetic) < 2:
        raise InputError("A rate needs at least two values of N. Give `max_synthetic=2` or more.")
    design = design.updated(synthetic=(REFERENCE_FACTOR + 1) * largest)
    sources, styles = synthetic_styles(subject, curves, design)
    counts, found, exponents = doublings(largest)[1:], {}, {}
    for name, repeats in styles.items():
        r = np.array([[w1(own[:n], own[largest:]) for n in counts] for own in repeats])
        if r.min() < RESOLUTION:
            raise InputError(f"The styles of '{name}' do not vary, so r has no rate. Leave it out.")
        found[name] = Curve.over(r)
        exponents[name] = t_interval(-np.polyfit(np.log(counts), np.log(r).T, 1)[0])
    dimensions = max(sources.shape[1], 2)
    fits = "; ".join(f"{b:.2f} for {title(name)}" for name, b in exponents.items())
    return Radius(
        space="style",
        radius="sampling",
        n=counts,
        curves=found,
        verdict=(
            f"r falls as N^(−b), with b = {fits}.\nThe paper says r ∝ 1/N (b = 1) in one place and "
            f"exp(1/N), which levels off, in another. The theorem it cites gives b = 1/max(d, 2): "
            f"{1 / dimensions:.2f} if styles fill all {dimensions} dimensions, and at most 0.50."
        ),
        repeats=design.repeats,
        exponents=exponents,
        cited_exponent=1 / dimensions,
    )


Point = list[float]
"""The average over channels of the mean, and of the deviation."""


@dataclass(frozen=True, repr=False)
class StylePlane(Result):
    """The view is linear, so a target outside a hull here is outside it in style space too.
    One that looks inside may still be outside, by its colour."""

    sources: dict[str, Point]
    targets: dict[str, Point]
    synthetic: dict[str, list[Point]]
    hulls: dict[str, list[Point]]
    """Corners in order: of `sources` alone, and of the sources with each curve's styles."""

    def __str__(self) -> str:
        return f"The brightness and contrast of {len(self.sources | self.targets):,} domains."

    def table(self) -> pd.DataFrame:
        rows = [(name, *point) for name, point in (self.sources | self.targets).items()]
        return pd.DataFrame(rows, columns=["Domain", "Brightness", "Contrast"])

    def plot(self) -> Figure:
        from edm_theory.radius.figures import style_plane_figure

        return style_plane_figure(self)


def style_plane(
    subject: Subject | Model | str | Path,
    *,
    target: str | Path | None = None,
    curves: Curves | None = None,
    synthetic: int = STYLE_SYNTHETIC,
    eta: float | None = None,
    seed: int | None = None,
) -> StylePlane:
    """Every domain, and the styles of the first repeat of `radius` in style space."""
    subject = as_subject(subject, target)
    design = subject.origin.design.updated(synthetic=synthetic, repeats=2, eta=eta, seed=seed)
    sources, targets = (
        {domain: project(subject.domain_style(domain)) for domain in domains}
        for domains in (subject.sources, subject.targets)
    )
    _, styles = synthetic_styles(subject, named(subject, curves, STYLE_CURVES), design)
    drawn = {name: [project(style) for style in repeats[0]] for name, repeats in styles.items()}
    spans = {"sources": [], **drawn}
    hulls = {name: corners([*sources.values(), *points]) for name, points in spans.items()}
    return StylePlane(sources, targets, drawn, hulls)


def project(style: np.ndarray) -> Point:
    return style.reshape(2, -1).mean(axis=1).tolist()


def corners(points: list[Point]) -> list[Point]:
    if len(points) < 3:
        return points
    # QJ joggles the input, so that points on one line still have a hull.
    return [points[index] for index in ConvexHull(points, qhull_options="QJ").vertices]
