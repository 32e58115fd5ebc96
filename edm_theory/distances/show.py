"""A matrix of distances in sentences, tables and figures."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from edm_theory.distances.options import FEWEST_ROWS
from edm_theory.distances.results import DistanceNumbers, SetAside
from edm_theory.radius.wording import SPACES, number_format
from edm_train.base.display import PERCENT, Result, with_formats
from edm_train.base.words import some

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PAIRED = 8
"""Up to this many domains, the table and the figure show every pair."""
MOST_LISTED = 12
"""Of more, they show this many: the farthest from the sources."""
MOST_EXPLAINED = 3
"""How many targets, and how many domains that were set aside, get a sentence each."""

METRIC_NAMES = {
    "exact": "exact W1",
    "sliced": "sliced W1",
    "sinkhorn": "debiased Sinkhorn divergence",
    "energy": "energy distance",
}
METRIC_REMARKS = {
    "sliced": "256 directions; smaller than W1",
    "energy": "zero for like domains; half of it is at most W1",
}
TWO_DISTANCES = (
    "A target is judged by the energy distance. The {other} also grows with each domain's own "
    "spread, so it can show a distant but bunched target as near."
)
GRADES = {"not_unusual": "not unusual", "unusual": "unusual", "very_unusual": "very unusual"}


@dataclass(frozen=True, kw_only=True, repr=False)
class Distances(Result, DistanceNumbers):
    metric: str
    """The `estimator`, in words."""
    sampling: str
    """The `sampling_plan`, in words."""
    set_aside: dict[str, str] = field(default_factory=dict)
    """The `set_aside_reasons`, in words."""
    energy: Distances | None = None

    @classmethod
    def of(cls, numbers: DistanceNumbers) -> Distances:
        values = vars(numbers).copy()
        if numbers.energy:
            values["energy"] = cls.of(numbers.energy)
        return cls(
            **values,
            metric=describe_metric(numbers),
            sampling=describe_sampling(numbers),
            set_aside=explain_set_aside(numbers.set_aside_reasons),
        )

    def __str__(self) -> str:
        ranked = list(self.by_domain()["Domain"])
        targets = [name for name in ranked if name in self.targets]
        targets.extend(self.small_targets_in_floors)
        sentences = [self.about(target) for target in targets[:MOST_EXPLAINED]]
        if any(sentences):
            return "\n".join(filter(None, sentences))
        return f"In {SPACES[self.space]}, the domain farthest from the others is {ranked[0]}."

    def about(self, target: str) -> str:
        """How far a target lies from its nearest source. Empty if that was not measured."""
        standing = self.standing(target)
        if standing is None:
            return ""
        opening = f"In {SPACES[self.space]}, {target}"
        from_nearest = f"from its nearest source, {standing.nearest}"
        if standing.code == "in_floors":
            return (
                f"{opening} lies {standing.value:.2f} times as far {from_nearest}, "
                f"as two samples of one domain lie apart, by {metric_name(self)}."
            )
        if standing.code == "no_scale":
            return (
                f"{opening} lies at an energy distance of {standing.value:.2g} {from_nearest}. "
                f"Like domains give 0 ± {standing.noise:.2g}."
            )
        return (
            f"{opening} is {GRADES[standing.code]}: by the energy distance, it lies "
            f"{standing.value:.1f} times as far {from_nearest}, as the sources lie from each other."
        )

    def table(self) -> pd.DataFrame:
        """Every pair. ± is half of the 95% interval."""
        names = np.array(self.domains)
        pairs = np.triu_indices(len(names), 1)
        frame = pd.DataFrame({"From": names[pairs[0]], "To": names[pairs[1]]})
        for name, matrix in ("Distance", self), ("Energy", self.energy):
            if matrix:
                frame[name] = np.array(matrix.distance)[pairs]
                frame[f"{name} ±"] = np.array(matrix.high)[pairs] - frame[name]
        for name, values in ("In floors", self.in_floors), ("Label shift", self.label_shift_oracle):
            if values:
                frame[name] = np.array(values)[pairs]
        return self._formatted(frame)

    def _formatted(self, frame: pd.DataFrame) -> pd.DataFrame:
        form = number_format(np.max(self.distance) / 10)
        formats = dict.fromkeys(frame.select_dtypes(float), f"{{:{form}}}")
        return with_formats(frame, formats | {"In floors": "{:.2f}", "Label shift": PERCENT})

    @property
    def _mean_column(self) -> str:
        return "Mean energy distance" if self.energy else "Mean distance"

    def by_domain(self) -> pd.DataFrame:
        """The domains, led by the farthest from the sources."""
        to_sources = self.to_sources()
        frame = pd.DataFrame(
            {
                "Domain": self.domains,
                "Role": np.where(np.isin(self.domains, self.targets), "target", "source"),
                "Nearest": to_sources.idxmin(axis=1),
                self._mean_column: to_sources.mean(axis=1),
                "Floor": self.floor,
                "Floor ±": pd.Series(self.floor_high) - pd.Series(self.floor),
                "Rows": self.floor_samples,
            },
            index=self.domains,
        )
        return frame.sort_values(self._mean_column, ascending=False, ignore_index=True)

    def tables(self) -> dict[str, pd.DataFrame]:
        what = "Class-conditional distances" if self.label_shift_oracle else "Distances"
        title = f"{what} in {SPACES[self.space]}, by {self.metric}: {self.kind}"
        domains = self._formatted(self.by_domain().head(MOST_LISTED))
        notes = [self.sampling, *self.reasons()]
        domains.attrs["notes"] = notes
        if self.energy:
            notes.append("The energy distance is zero for like domains; half of it is at most W1.")
        if len(self.domains) <= MOST_PAIRED:
            return {title: self.table(), "Each domain against the sources, and itself": domains}
        notes.append(f"The {len(domains)} farthest of {len(self.domains):,}; `json` has each pair.")
        return {title: domains}

    def reasons(self) -> list[str]:
        """Why the first few domains were set aside, and the names of some more."""
        reasons = list(self.set_aside.values())[:MOST_EXPLAINED]
        if others := list(self.set_aside)[MOST_EXPLAINED:]:
            reasons.append(f"Likewise: {some(others)}.")
        return [f"Set aside in {SPACES[self.space]}. {reason}" for reason in reasons]

    def plot(self) -> Figure:
        from edm_theory.common.theme import caption, panels, short, theme

        labels = {name: short(name, 18) for name in self.domains}
        for name in self.targets:
            labels[name] += " (target)"
        remarks = [f"In {SPACES[self.space]} ({self.kind})."]
        with theme():
            if len(self.domains) <= MOST_PAIRED:
                # The one that the sentences go by comes first.
                matrices = [self.energy, self] if self.energy else [self]
                figure, row = panels(len(matrices))
                for matrix, axes in zip(matrices, row, strict=True):
                    matrix._draw_matrix(axes, labels)
                if self.energy:
                    remarks.append(TWO_DISTANCES.format(other=metric_name(self)))
            else:
                figure, (axes,) = panels(1)
                self._draw_farthest(axes, labels)
            caption(figure, [*remarks, *self.reasons()])
        return figure

    def _draw_matrix(self, axes: Axes, labels: Mapping[str, str]) -> None:
        matrix = np.array(self.distance) + np.diag([*self.floor.values()])
        axes.pcolormesh(matrix, cmap="Blues", vmin=0)
        for (y, x), value in np.ndenumerate(matrix):
            color = "white" if value > 0.6 * matrix.max() else "black"
            text = format(value, number_format(matrix.max()))
            axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", color=color, fontsize=9)
        centres = np.arange(len(matrix)) + 0.5
        axes.set_xticks(centres, labels.values(), rotation=30, ha="right", rotation_mode="anchor")
        axes.set_yticks(centres, labels.values())
        axes.invert_yaxis()
        axes.set(title=f"By {metric_name(self)}", xlabel="Diagonal: the floors")

    def _draw_farthest(self, axes: Axes, labels: Mapping[str, str]) -> None:
        ranked = self.by_domain()
        shown = ranked.head(MOST_LISTED)
        mean = self._mean_column
        axes.barh(shown.index, shown[mean], color=np.where(shown["Role"] == "target", "C1", "C0"))
        axes.axvline(ranked[mean].median(), color="black", linewidth=1, linestyle="--")
        axes.set_yticks(shown.index, shown["Domain"].map(labels), fontsize=9)
        axes.invert_yaxis()
        axes.set_xlabel(f"{mean} to the sources\nDashed: the median of {len(ranked):,}")


def metric_name(numbers: DistanceNumbers) -> str:
    return "W2" if numbers.space == "style" else METRIC_NAMES[numbers.estimator]


def describe_metric(numbers: DistanceNumbers) -> str:
    remark = METRIC_REMARKS.get(numbers.estimator)
    if numbers.space == "style":
        remark = "the Euclidean distance between means and deviations"
    elif numbers.epsilon is not None:
        remark = f"ε = {numbers.epsilon:.3g}"
    return f"{metric_name(numbers)} ({remark})" if remark else metric_name(numbers)


def describe_sampling(numbers: DistanceNumbers) -> str:
    plan = numbers.sampling_plan
    rows = max(numbers.samples.values())
    if plan.code == "bootstrap":
        chosen = f"All images, with intervals from {plan.repeats} bootstrap samples."
    elif plan.code == "whole":
        chosen = "Each domain whole."
    elif plan.limited_by is None:
        chosen = f"Sampled {rows:,} rows per domain, or half of it if fewer."
    else:
        chosen = (
            f"Sampled {rows:,} rows each; the smallest domain, {plan.limited_by}, limits that to "
            "half of its own."
        )
    sentences = [chosen, f"Floors lie between two disjoint samples, over {plan.repeats} repeats."]
    if plan.shared_classes:
        sentences.append(f"Averaged over the {plan.shared_classes} classes that all domains share.")
    return " ".join(sentences)


def explain_set_aside(reasons: Mapping[str, SetAside]) -> dict[str, str]:
    def explain(name: str, reason: SetAside) -> str:
        if reason.code == "no_labels":
            return (
                f"Domain '{name}' has no labels, which this needs. Put its images in class "
                "folders, or add the array 'label' to a features file."
            )
        too_few = f"Domain '{name}' has too few rows: {reason.rows}"
        if reason.code == "too_few_rows":
            return f"{too_few}, where a distance needs {FEWEST_ROWS}."
        return f"{too_few}, where others have {reason.usual_rows:,} or more."

    return {name: explain(name, reason) for name, reason in reasons.items()}


def explain_too_few_domains(subject_name: str, set_aside: Mapping[str, SetAside]) -> str:
    reasons = list(explain_set_aside(set_aside).values())[:MOST_EXPLAINED]
    cause = " ".join(reasons) or f"{subject_name} has one domain."
    return f"{cause} A distance needs two domains."
