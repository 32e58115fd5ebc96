"""Rehearsals of meeting a new site: the head is fitted again with each source left out in turn.

They calibrate confidence across domains, and measure L in error ≈ source error + L·r.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from edm_theory.maths.energy import pairwise
from edm_train.base.display import PERCENT, Result, with_formats
from edm_train.base.errors import UnavailableError
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject
from edm_train.networks.head import (
    Head,
    class_folds,
    fit_temperature,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from edm_train.run.model import Model

FEWEST_IMAGES, MOST_FITTED, MOST_MEASURED, FAR = 8, 10_000, 1_500, 2
MOST_REFITS = 5
"""More sources than this are left out several at a time."""


@dataclass(frozen=True)
class Rehearsal:
    source: str
    images: int
    r: float
    noise: float
    """The scale of r between like domains of these sizes."""
    error: float
    rise: float
    """How far `error` exceeds the same head's validation error on the other sources."""


@dataclass(frozen=True, repr=False)
class Rehearsals(Result):
    source_error: float
    left_out: list[Rehearsal]
    slope: float | None
    """L, the rise in error for each unit of r. It takes two sources."""
    target: str | None
    r: float | None
    estimate: float | None
    """Source error + L·r."""
    is_beyond: bool
    """Whether the target is over twice as far as any left-out source, and not by chance."""

    def __str__(self) -> str:
        if self.slope is None:
            return "With one source there is none to leave out, so L cannot be measured."
        line = f"On left-out sources, accuracy falls by {100 * self.slope:.2g} points a unit of r."
        if self.estimate is None:
            return line
        end = "lies far beyond them" if self.is_beyond else f"would get {1 - self.estimate:.0%}"
        return f"{line} At r = {self.r:.3g}, {self.target} {end}."

    def table(self) -> pd.DataFrame:
        rows = [(own.source, own.images, own.r, 1 - own.error, own.rise) for own in self.left_out]
        frame = pd.DataFrame(rows, columns=["Left out", "Images", "r", "Accuracy", "Fall"])
        return with_formats(frame, {"Accuracy": PERCENT, "Fall": PERCENT})

    def draw(self, axes: Axes) -> None:
        from edm_theory.common.theme import BLUE, GREY, ORANGE

        points = [(own.r, 100 * own.rise) for own in self.left_out]
        axes.plot(0, 0, "o", color=GREY, label="Source validation")
        if self.slope is not None:
            axes.plot(*zip(*points, strict=True), "s", color=BLUE, label="Left-out sources")
            axes.axline((0, 0), slope=100 * self.slope, color=BLUE, linewidth=1, label="L·r")
        if self.r is not None:
            axes.axvline(self.r, color=ORANGE, linestyle="--", label="The target")
        axes.set(title="Rehearsals", xlabel="r, from the sources", ylabel="Points of accuracy lost")
        axes.legend()

    def plot(self) -> Figure:
        from edm_theory.common.theme import panels, theme

        with theme():
            figure, (axes,) = panels()
            self.draw(axes)
        return figure


def rehearse(subject: Model | Subject, target: str | Path | None = None) -> Rehearsals:
    """Measure L on the sources, and r on the target if there is just one or it is named."""
    subject = as_subject(subject, target)
    subject.require("features")
    name = subject.pick_target(target) if target or len(subject.targets) == 1 else None
    return refits_of(subject).rehearsals(name)


class Refits:
    """Heads fitted without some sources, and how they fared there. Logits can be the features.

    Images that the model was taught are in every fit, and weigh as they did in its own.
    """

    def __init__(self, subject: Subject) -> None:
        self.subject, logits = subject, subject.require("logits")
        self.points = logits if subject.features is None else subject.features
        self.predicted, self.classes = logits.argmax(axis=1), logits.shape[1]
        validation, label = subject.held_out(), subject.label
        if len(subject.labels(validation)) < FEWEST_IMAGES:
            raise UnavailableError(f"This needs at least {FEWEST_IMAGES} held-out source images.")
        held_out = {s: rows for s in subject.sources if len(rows := subject.held_out(s))}
        self.source_error = self._mean_error(self.predicted, [*held_out.values()])

        self.shares = np.bincount(label[validation], minlength=self.classes) / len(validation)

        is_training = subject.has_use("train") & (label >= 0)
        if not is_training.any():  # The table holds only held-out rows, so some stand in.
            is_training[validation] = class_folds(label[validation]) > 0
        self.is_taught = subject.use == "taught"
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(is_training))
        self.training = np.append(np.flatnonzero(self.is_taught), shuffled[:MOST_FITTED])
        self.reference = self.training[: self.is_taught.sum() + MOST_MEASURED]
        self.stands_for = max(len(shuffled) / MOST_FITTED, 1)
        """How many of the sources' training images each fitted one stands for."""
        self.reference_weights = subject.head_problem(self.reference).weights
        self.between = pairwise(self.points[self.reference], self.points[self.reference])

        # A network that trained on a source's images knows them, whichever head reads it.
        met = {s: subject.rows(s) for s in held_out} if subject.frozen else held_out
        checks = [rows[~is_training[rows]] for rows in held_out.values()]
        self.whole = self._fit(self.training)
        self.heads: list[Head] = []
        self.left_out: list[Rehearsal] = []
        self.rehearsed = np.full(len(label), -1)
        """Each row's class under the head that never met its source, or −1."""
        if len(set(subject.domain[shuffled])) > 1:
            self._rehearse({s: rows[label[rows] >= 0] for s, rows in met.items()}, checks)
        else:
            own = self.whole.logits(self.points[checks[0]])
            self.whole = self.whole.calibrated(fit_temperature(own, label[checks[0]]))

    def _rehearse(self, met: dict[str, np.ndarray], checks: list[np.ndarray]) -> None:
        domain, label, names = self.subject.domain, self.subject.label, [*met]
        logits = np.zeros((len(label), self.classes))
        for absent in (names[at::MOST_REFITS] for at in range(min(len(names), MOST_REFITS))):
            is_kept = ~np.isin(domain, absent)
            self.heads.append(head := self._fit(self.training[is_kept[self.training]], self.whole))
            predicted = (own := head.logits(self.points)).argmax(axis=1)
            others = [rows for rows in checks if len(rows) and is_kept[rows[0]]]
            usual = self._mean_error(predicted, others) if others else self.source_error
            for source in absent:
                rows = met[source]
                logits[rows], self.rehearsed[rows] = own[rows], predicted[rows]
                error = self._mean_error(predicted, [rows])
                r, noise = self._distance(rows, predicted, is_kept[self.reference])
                self.left_out.append(Rehearsal(source, len(rows), r, noise, error, error - usual))
        every = np.concatenate([*met.values()])
        weights = np.concatenate([np.full(len(rows), 1 / len(rows)) for rows in met.values()])
        self.whole = self.whole.calibrated(fit_temperature(logits[every], label[every], weights))

    def _fit(self, rows: np.ndarray, start: Head | None = None) -> Head:
        problem = self.subject.head_problem(rows)
        return replace(problem, counts=np.where(problem.is_taught, 1, self.stands_for)).solve(start)

    def _mean_error(self, predicted: np.ndarray, domains: list[np.ndarray]) -> float:
        label = self.subject.label
        return float(np.mean([np.mean(predicted[rows] != label[rows]) for rows in domains]))

    def _distance(
        self, rows: np.ndarray, predicted: np.ndarray, is_kept: np.ndarray | bool = True
    ) -> tuple[float, float]:
        """r, and the scale of its noise between like domains.

        r is the energy distance from `rows` to the training images, which are weighted to the
        predicted class shares so that moved shares alone put a site no farther away.
        """
        rows = np.random.default_rng(0).permutation(rows)[:MOST_MEASURED]
        labels = self.subject.label[self.reference]
        weights = self.reference_weights * is_kept
        wanted = np.bincount(predicted[rows], minlength=self.classes) + 1e-6
        weights *= (wanted / np.bincount(labels, weights, self.classes).clip(1e-12))[labels]
        weights /= weights.sum()
        points, count, repeated = self.points[rows], len(rows), weights @ weights
        across = (weights @ pairwise(self.points[self.reference], points)).mean()
        within = pairwise(points, points).sum() / max(count * (count - 1), 1)
        usual = weights @ self.between @ weights / max(1 - repeated, 1e-6)
        return max(float(2 * across - within - usual), 0), float(usual * (1 / count + repeated))

    def rehearsals(self, target: str | None) -> Rehearsals:
        slope, r, estimate, is_beyond = None, None, None, False
        if self.left_out:
            far, noise, rise = np.array([(own.r, own.noise, own.rise) for own in self.left_out]).T
            # Without the noise, sources that are alike would give any slope at all.
            slope = max(float(far @ rise / (far @ far + noise @ noise or np.inf)), 0)
        if target is not None:
            r, own_noise = self._distance(self.subject.rows(target), self.predicted)
            if slope is not None:
                estimate = min(self.source_error + slope * r, 1)
                is_beyond = bool(r - 3 * own_noise > FAR * far.max())
        return Rehearsals(self.source_error, self.left_out, slope, target, r, estimate, is_beyond)


refits_of = lru_cache(maxsize=2)(Refits)
"""A model's and its second opinion's serve all of their targets."""
