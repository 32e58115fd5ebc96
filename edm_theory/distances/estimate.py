"""The distance between every two domains, and from each domain to itself: its floor."""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform

from edm_theory.maths.checks import check_varies
from edm_theory.maths.energy import energy_distance, energy_matrix
from edm_theory.maths.heads import HeadFitter
from edm_theory.maths.transport import sinkhorn_divergence, sliced_w1, w1
from edm_theory.radius.estimate import SPACES, Space, digits, held_out_bias
from edm_train.base.console import track
from edm_train.base.display import PERCENT, Result, with_formats
from edm_train.base.errors import InputError, UnavailableError, unknown, warn
from edm_train.base.intervals import t_bounds
from edm_train.base.randomness import stream
from edm_train.base.words import some
from edm_train.features.opening import as_subject
from edm_train.features.subject import Column, Subject
from edm_train.styles import pooled_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from edm_train.run.model import Model

Estimator = Literal["exact", "sliced", "sinkhorn", "energy"]
Strata = list[np.ndarray]
"""A domain's rows, in groups that are compared only with their like: one, or one for each class."""

METRICS = {
    "exact": "exact W1",
    "sliced": "sliced W1 (256 directions; smaller than W1)",
    "sinkhorn": "debiased Sinkhorn divergence",
    "energy": "energy distance (zero for like domains; half of it is at most W1)",
}
STYLE_METRIC = "W2 (the Euclidean distance between means and deviations)"
FEWEST_ROWS, SMALL_SHARE = 4, 1 / 4
ENOUGH_ROWS = {"features": 80, "heads": 80, "style": 16}
"""A domain this large always stays. Style space uses domains whole, so it needs fewer."""
FEWEST_APART, MOST_BESIDE_SMALL = 20, 20
"""A small target gets a matrix of its own if it has these rows, among at most these domains."""
RELATIVE_EPSILON = 0.02
UNUSUAL_FROM = 1.25, 2.5
MOST_PAIRED, MOST_LISTED = 8, 12


@dataclass(frozen=True, kw_only=True, repr=False)
class Distances(Result):
    space: Space
    metric: str
    kind: str
    domains: list[str]
    targets: list[str]
    distance: list[list[float]]
    low: list[list[float]]
    high: list[list[float]]
    floor: dict[str, float]
    """The distance between two disjoint samples of one domain."""
    floor_low: dict[str, float]
    floor_high: dict[str, float]
    in_floors: list[list[float]]
    """The distance between samples of the floors' size, over the mean of the two floors. Empty for
    the energy distance, whose floors are zero."""
    samples: dict[str, int]
    floor_samples: dict[str, int]
    sampling: str
    """How the rows were chosen, in words."""
    label_shift_oracle: list[list[float]] | None = None
    """With `class_conditional`: the total variation between class shares."""
    set_aside: dict[str, str] = field(default_factory=dict)
    """Why each domain that is not in the matrix was left out."""
    small_targets_in_floors: dict[str, dict[str, float]] = field(default_factory=dict)
    """From each target that was set aside to the matrix's domains, at that target's own size."""
    energy: Distances | None = None
    """The same by the energy distance, when both were asked for."""

    def __str__(self) -> str:
        ranked = [*self.by_domain()["Domain"]]
        targets = [
            *(name for name in ranked if name in self.targets),
            *self.small_targets_in_floors,
        ]
        return "\n".join(filter(None, map(self.about, targets[:3]))) or (
            f"In {SPACES[self.space]}, the domain farthest from the others is {ranked[0]}."
        )

    def to_sources(self) -> pd.DataFrame:
        """From each domain to every other source or, where there is none, to every other domain.

        By the energy distance where there is one, since W1's floor favours bunched domains.
        """
        frame = pd.DataFrame((self.energy or self).distance, self.domains, self.domains)
        frame = frame.mask(np.eye(len(frame), dtype=bool))
        to_sources = frame.drop(columns=self.targets)
        return to_sources.combine_first(frame[to_sources.isna().all(axis=1)]).loc[self.domains]

    def about(self, target: str) -> str:
        """How far a target lies from its nearest source. Empty if that was not measured."""
        opening, matrix = f"In {SPACES[self.space]}, {target}", self.energy or self
        sources = [name for name in self.domains if name not in self.targets]
        if not sources or target not in (*self.domains, *self.small_targets_in_floors):
            return ""
        if target in self.domains and not matrix.in_floors:
            # Only the energy distance, which has no floor, can be read in multiples.
            to_sources = self.to_sources()
            nearest, distance = to_sources.loc[target].idxmin(), to_sources.loc[target].min()
            usual = to_sources.loc[sources, sources].mean(axis=None)
            noise = np.mean([matrix.floor_high[name] - matrix.floor[name] for name in sources])
            if not usual > noise:
                return (
                    f"{opening} lies at an energy distance of {distance:.2g} from its nearest "
                    f"source, {nearest}. Like domains give 0 ± {noise:.2g}."
                )
            ratio = max(distance, 0) / usual
            word = ("not unusual", "unusual", "very unusual")[bisect(UNUSUAL_FROM, ratio)]
            return (
                f"{opening} is {word}: it lies {ratio:.1f} times as far from its nearest source, "
                f"{nearest}, as the sources lie from each other."
            )
        if (row := self.small_targets_in_floors.get(target)) is None:
            row = dict(zip(self.domains, self.in_floors[self.domains.index(target)], strict=True))
            nearest = self.to_sources().loc[target].idxmin()
        else:
            nearest = min(sources, key=row.__getitem__)
        return (
            f"{opening} lies {row[nearest]:.2f} times as far from its nearest source, {nearest}, "
            "as two samples of one domain lie apart."
        )

    def table(self) -> pd.DataFrame:
        """Every pair. ± is half of the 95% interval."""
        pairs, names = np.triu_indices(len(self.domains), 1), np.array(self.domains)
        frame = pd.DataFrame({"From": names[pairs[0]], "To": names[pairs[1]]})
        for name, matrix in ("Distance", self), ("Energy", self.energy):
            if matrix:
                frame[name] = np.array(matrix.distance)[pairs]
                frame[f"{name} ±"] = np.array(matrix.high)[pairs] - frame[name]
        for name, values in ("In floors", self.in_floors), ("Label shift", self.label_shift_oracle):
            if values:
                frame[name] = np.array(values)[pairs]
        return self.formatted(frame)

    def formatted(self, frame: pd.DataFrame) -> pd.DataFrame:
        numbers = dict.fromkeys(
            frame.select_dtypes(float), f"{{:{digits(np.max(self.distance) / 10)}}}"
        )
        return with_formats(frame, numbers | {"In floors": "{:.2f}", "Label shift": PERCENT})

    def by_domain(self) -> pd.DataFrame:
        """The domains, led by the farthest from the sources."""
        to_sources = self.to_sources()
        frame = pd.DataFrame(
            {
                "Domain": self.domains,
                "Role": np.where(np.isin(self.domains, self.targets), "target", "source"),
                "Nearest": to_sources.idxmin(axis=1),
                "Mean energy distance" if self.energy else "Mean distance": to_sources.mean(axis=1),
                "Floor": self.floor,
                "Floor ±": pd.Series(self.floor_high) - pd.Series(self.floor),
                "Rows": self.floor_samples,
            },
            index=self.domains,
        )
        return frame.sort_values(frame.columns[3], ascending=False, ignore_index=True)

    def tables(self) -> dict[str, pd.DataFrame]:
        form = "Class-conditional distances" if self.label_shift_oracle else "Distances"
        title = f"{form} in {SPACES[self.space]}, by {self.metric}: {self.kind}"
        domains = self.formatted(self.by_domain().head(MOST_LISTED))
        domains.attrs["notes"] = notes = [self.sampling, *self.reasons()]
        if self.energy:
            notes.append("The energy distance is zero for like domains; half of it is at most W1.")
        if len(self.domains) <= MOST_PAIRED:
            return {title: self.table(), "Each domain against the sources, and itself": domains}
        notes.append(f"The {len(domains)} farthest of {len(self.domains):,}; `json` has each pair.")
        return {title: domains}

    def reasons(self) -> list[str]:
        """Why the first few domains were set aside, and the names of some more."""
        reasons, others = [*self.set_aside.values()][:3], [*self.set_aside][3:]
        if others:
            reasons.append(f"Likewise: {some(others)}.")
        return [f"Set aside in {SPACES[self.space]}. {reason}" for reason in reasons]

    def plot(self) -> Figure:
        from edm_theory.common.theme import caption, panels, short, theme

        names = {own: short(own, 18) for own in self.domains}
        names |= {own: f"{names[own]} (target)" for own in self.targets}
        is_few = len(names) <= MOST_PAIRED
        matrices = [self, self.energy] if self.energy and is_few else [self]
        with theme():
            figure, row = panels(len(matrices))
            for matrix, axes in zip(matrices, row, strict=True):
                (matrix.draw_matrix if is_few else matrix.draw_farthest)(axes, names)
            caption(figure, [f"In {SPACES[self.space]} ({self.kind}).", *self.reasons()])
        return figure

    def draw_matrix(self, axes: Axes, names: Mapping[str, str]) -> None:
        matrix = np.array(self.distance) + np.diag([*self.floor.values()])
        axes.pcolormesh(matrix, cmap="Blues", vmin=0)
        for (y, x), value in np.ndenumerate(matrix):
            color = "white" if value > 0.6 * matrix.max() else "black"
            text = format(value, digits(matrix.max()))
            axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", color=color, fontsize=9)
        centres = np.arange(len(matrix)) + 0.5
        axes.set_xticks(centres, names.values(), rotation=30, ha="right", rotation_mode="anchor")
        axes.set_yticks(centres, names.values())
        axes.invert_yaxis()
        axes.set(title=f"By {self.metric.partition(' (')[0]}", xlabel="Diagonal: the floors")

    def draw_farthest(self, axes: Axes, names: Mapping[str, str]) -> None:
        ranked = self.by_domain()
        shown, mean = ranked.head(MOST_LISTED), ranked.columns[3]
        axes.barh(shown.index, shown[mean], color=np.where(shown["Role"] == "target", "C1", "C0"))
        axes.axvline(ranked[mean].median(), color="black", linewidth=1, linestyle="--")
        axes.set_yticks(shown.index, shown["Domain"].map(names), fontsize=9)
        axes.invert_yaxis()
        axes.set_xlabel(f"{mean} to the sources\nDashed: the median of {len(ranked):,}")


def distances(
    subject: Model | Subject,
    *,
    target: str | Path | None = None,
    space: Space = "features",
    estimator: Estimator | None = None,
    class_conditional: bool = False,
    max_samples: int = 2_000,
    repeats: int | None = None,
    seed: int = 0,
) -> Distances:
    """The matrix of distances, with floors. The arguments are `edm-theory distances`' flags.

    Without `estimator` it is by exact W1, and in feature space `energy` holds a second matrix.
    """
    repeats = (100 if space == "style" else 5) if repeats is None else repeats
    subject = as_subject(subject, target)
    survey = Survey(subject, space, class_conditional, max_samples, repeats, seed)
    survey.check(estimator or "exact")
    rows, set_aside = survey.choose_domains()
    result = replace(survey.between(rows, estimator or "exact"), set_aside=set_aside)
    if estimator is None and space == "features":
        result = replace(result, energy=survey.between(rows, "energy"))
    if estimator == "energy":
        return result
    if uniform := [name for name, floor in result.floor.items() if not floor]:
        warn(f"Nothing varies within {some(uniform)}, so distances in floors mean little.")
    is_plain = space == "features" and not class_conditional and len(rows) <= MOST_BESIDE_SMALL
    for name in subject.targets if is_plain else ():
        if name in set_aside and len(own := subject.held_out(name)) >= FEWEST_APART:
            *row, _ = survey.between(rows | {name: own}, estimator or "exact").in_floors[-1]
            result.small_targets_in_floors[name] = dict(zip(rows, row, strict=True))
    return result


@dataclass(frozen=True)
class Survey:
    """How domains are sampled and compared. In its matrices, the diagonal holds the floors."""

    subject: Subject
    space: Space
    class_conditional: bool
    max_samples: int
    repeats: int
    seed: int

    @property
    def takes_all_rows(self) -> bool:
        """Training changes neither an image's style nor a frozen encoder's features of it."""
        return self.space == "style" or self.subject.frozen

    def check(self, estimator: Estimator) -> None:
        if self.space not in SPACES:
            raise unknown("space", self.space, SPACES)
        if estimator not in METRICS:
            raise unknown("estimator", estimator, METRICS)
        if self.max_samples < FEWEST_ROWS or self.repeats < 2 or self.seed < 0:
            raise InputError(
                "`max_samples` must be at least 4, `repeats` at least 2, and `seed` at least 0."
            )
        if self.space == "style" and estimator != "exact":
            raise InputError("A distance in style space has a closed form. Drop `estimator`.")
        if self.space == "heads" and estimator == "energy":
            raise InputError("The energy distance applies to feature space. Drop `estimator`.")
        if self.space == "heads" and self.class_conditional:
            raise InputError("A head needs more than one class. Drop `class_conditional`.")

    def choose_domains(self) -> tuple[dict[str, np.ndarray], dict[str, str]]:
        """The rows of each domain to compare, and why each of the others is set aside.

        All are sampled to one size, so a very small domain would shrink every other's sample.
        """
        subject, rows, set_aside = self.subject, {}, {}
        for name in subject.sources + subject.targets:
            own = subject.rows(name) if self.takes_all_rows else subject.held_out(name)
            if self.space == "heads" or self.class_conditional:
                own = own[subject.label[own] >= 0]
                if not len(own):
                    set_aside[name] = (
                        f"Domain '{name}' has no labels, which this needs. Put its images in class "
                        "folders, or add the array 'label' to a features file."
                    )
                    continue
            rows[name] = own
        sizes = {name: len(own) for name, own in rows.items()}
        second = max(sorted(sizes.values())[:-1], default=0)
        usual = min(second, max((sizes.get(name, 0) for name in subject.sources), default=second))
        for name, size in sizes.items():
            if size < max(FEWEST_ROWS, min(ENOUGH_ROWS[self.space], SMALL_SHARE * usual)):
                need = f"a distance needs {FEWEST_ROWS}"
                where = need if size < FEWEST_ROWS else f"others have {usual:,} or more"
                set_aside[name] = f"Domain '{name}' has too few rows: {size}, where {where}."
                del rows[name]
        if len(rows) < 2:
            reasons = [*set_aside.values()][:3] or [f"{subject.name} has one domain."]
            raise UnavailableError(" ".join([*reasons, "A distance needs two domains."]))
        return rows, set_aside

    def stratify(self, rows: Mapping[str, np.ndarray]) -> list[Strata]:
        if not self.class_conditional:
            return [[own] for own in rows.values()]
        label = self.subject.label
        shared = np.flatnonzero(self.class_counts(rows).min(axis=0) >= FEWEST_ROWS)
        if not len(shared):
            raise InputError(
                f"No class has {FEWEST_ROWS} labelled rows in every domain. Label more, or drop "
                "`class_conditional`."
            )
        return [[own[label[own] == each] for each in shared] for own in rows.values()]

    def class_counts(self, rows: Mapping[str, np.ndarray]) -> np.ndarray:
        label = self.subject.label
        return np.array([np.bincount(label[at], minlength=label.max() + 1) for at in rows.values()])

    def between(self, rows: Mapping[str, np.ndarray], estimator: Estimator) -> Distances:
        subject, names, rng = self.subject, [*rows], stream(self.seed, "distances")
        domains = self.stratify(rows)
        counts = np.array([[*map(len, strata)] for strata in domains])
        is_whole = bool((counts == counts[0]).all() and counts[0].sum() <= self.max_samples)
        halves = counts // 2
        if self.space != "style":
            if estimator != "energy":  # W1 depends on the samples' size, so all get the least.
                halves[:] = halves.min(axis=0)
            totals = halves.sum(axis=1, keepdims=True)
            halves = np.maximum(halves * totals.clip(max=self.max_samples) // totals, 2)
        samples = counts if is_whole or self.space == "style" else halves

        metric, compare = self.comparer(domains, estimator, rng)
        halved = np.array([compare(*own) for own in self.draw(domains, halves, rng)])
        floors = halved * np.eye(len(names))
        is_fixed = is_whole and self.space == "features" and estimator != "sliced"
        if self.space == "style":
            resampled = [
                compare([[rng.choice(at, len(at)) for at in own] for own in domains], None)
                for _ in range(self.repeats)
            ]
            margins = 1.96 * np.std(resampled, axis=0, ddof=1) * np.array([0, -1, 1])[:, None, None]
            parts = compare(domains, None) + margins + t_bounds(floors)
            how = f"All images, with intervals from {self.repeats} bootstrap samples"
        elif is_whole:
            wholes = [compare(domains, None) for _ in range(1 if is_fixed else self.repeats)]
            parts, how = np.array(t_bounds(floors + wholes)), "Each domain whole"
        else:
            parts = np.array(t_bounds(halved))
            how = f"Sampled {halves.sum(axis=1).max():,} rows per domain, or half of it if fewer"
            if estimator != "energy":
                smallest = names[counts.sum(axis=1).argmin()]
                how = f"Sampled {halves[0].sum():,} rows each; the smallest domain, {smallest},"
                how += " limits that to half of its own"
        how += f". Floors lie between two disjoint samples, over {self.repeats} repeats."
        shift = None
        if self.class_conditional:
            how += f" Averaged over the {counts.shape[1]} classes that all domains share."
            shares = self.class_counts(rows) / np.array([[len(own)] for own in rows.values()])
            shift = squareform(pdist(shares, "cityblock") / 2).tolist()

        if estimator != "energy":  # That one's estimate falls on either side of zero.
            parts[1] = parts[1].clip(min=np.minimum(parts[0], 0))
        elif not (self.class_conditional or self.takes_all_rows):
            bias = np.array([held_out_bias(subject, name) for name in names])
            parts += bias[:, None] + bias - 2 * np.diag(bias)
        apart, floor = 1 - np.eye(len(names)), parts[0].diagonal()
        with np.errstate(divide="ignore", invalid="ignore"):
            in_floors = halved.mean(axis=0) * apart / ((floor[:, None] + floor) / 2)

        def by_name(values: np.ndarray) -> dict[str, Any]:
            return dict(zip(names, values.tolist(), strict=True))

        kind = "exact" if is_fixed and estimator == "exact" else "estimate"
        is_oracle = self.class_conditional or self.space == "heads"
        return Distances(
            space=self.space,
            metric=metric,
            kind=f"{kind}, oracle" if is_oracle else kind,
            domains=names,
            targets=[name for name in subject.targets if name in rows],
            distance=(parts[0] * apart).tolist(),
            low=(parts[1] * apart).tolist(),
            high=(parts[2] * apart).tolist(),
            floor=by_name(floor),
            floor_low=by_name(parts[1].diagonal()),
            floor_high=by_name(parts[2].diagonal()),
            in_floors=[] if estimator == "energy" else in_floors.tolist(),
            samples=by_name(samples.sum(axis=1)),
            floor_samples=by_name(halves.sum(axis=1)),
            sampling=how,
            label_shift_oracle=shift,
        )

    def draw(
        self, domains: list[Strata], sizes: np.ndarray, rng: np.random.Generator
    ) -> Iterator[tuple[list[Strata], list[Strata]]]:
        """For each repeat, two disjoint samples of every domain."""
        for _ in track(range(self.repeats), "Distances", self.repeats):
            pairs = [
                [rng.choice(at, (2, n), replace=False) for at, n in zip(own, ns, strict=True)]
                for own, ns in zip(domains, sizes, strict=True)
            ]
            yield [[a for a, _ in own] for own in pairs], [[b for _, b in own] for own in pairs]

    def comparer(
        self, domains: list[Strata], estimator: Estimator, rng: np.random.Generator
    ) -> tuple[str, Callable[[list[Strata], list[Strata] | None], np.ndarray]]:
        """The metric's name, and a function from samples, and any second ones, to a matrix."""
        subject, name = self.subject, METRICS[estimator]
        kind: Column = "style" if self.space == "style" else "features"
        column, used = subject.require(kind), np.concatenate([*map(np.concatenate, domains)])
        check_varies(kind, column[used[:: 1 + len(used) // 10_000]])
        if self.space == "heads":  # One penalty for every domain, so that heads can be compared.
            of_sources = np.intersect1d(used, subject.held_out())
            features = column[of_sources if len(of_sources) else used]
            fitter = HeadFitter.scaled_to(features, len(subject.classes))

        def points(rows: np.ndarray) -> np.ndarray:
            if self.space == "style":
                return pooled_style(column[rows])
            if self.space == "heads":
                return fitter.fit(column[rows], subject.label[rows], rng)
            return column[rows]

        def freshly_sliced(x: np.ndarray, y: np.ndarray) -> float:
            """New directions every time, so that the intervals cover their choice."""
            return sliced_w1(x, y, seed=int(rng.integers(2**31)))

        metric: Callable[[np.ndarray, np.ndarray], float]
        if self.space == "style":
            name, metric = STYLE_METRIC, math.dist
        elif estimator == "sinkhorn":
            # One ε for the whole matrix, or its entries could not be compared.
            probes = [points(rng.permutation(np.concatenate(own))[:200]) for own in domains]
            spread = float(np.sqrt(np.vstack(probes).var(axis=0, dtype=np.float64).sum())) or 1.0
            metric = partial(sinkhorn_divergence, epsilon=RELATIVE_EPSILON * spread)
            name += f" (ε = {RELATIVE_EPSILON * spread:.3g})"
        else:
            metric = {"exact": w1, "sliced": freshly_sliced, "energy": energy_distance}[estimator]

        def compare(first: list[Strata], second: list[Strata] | None) -> np.ndarray:
            matrices = []
            for stratum in range(len(first[0])):
                sets = [points(own[stratum]) for own in first]
                if estimator == "energy":
                    matrix = energy_matrix(sets)
                else:
                    matrix = squareform([metric(x, y) for x, y in combinations(sets, 2)])
                if second:
                    others = [points(own[stratum]) for own in second]
                    np.fill_diagonal(matrix, [*map(metric, sets, others)])
                matrices.append(matrix)
            return np.mean(matrices, axis=0)

        return name, compare
