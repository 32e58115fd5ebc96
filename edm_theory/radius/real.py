"""The radius in feature space as real sources are added, in a new random order in each repeat."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from edm_theory.maths.cross_fitting import both_halves
from edm_theory.maths.definition import Definition
from edm_theory.maths.energy import energy_distance
from edm_theory.maths.radius import Reach, doublings, fit_exponent
from edm_theory.maths.transport import w1
from edm_theory.radius.draws import Draws
from edm_theory.radius.options import RadiusEstimator
from edm_theory.radius.results import REAL, Curve, RadiusNumbers
from edm_train.base.console import track
from edm_train.base.errors import UnavailableError
from edm_train.base.randomness import stream
from edm_train.features.subject import Subject
from edm_train.features.views import FEWEST_IN_A_FOLD, Design


@dataclass(frozen=True)
class RealSources:
    draws: Draws
    targets: list[str]
    """The repeats take these in turn."""
    definition: Definition

    @classmethod
    def of(
        cls, subject: Subject, target: str | Path | None, design: Design, definition: Definition
    ) -> Self:
        """Without `target`, every target that is large enough for two folds takes part."""
        if len(subject.foldable) < 2:
            raise UnavailableError(f"`real` needs two sources or more, and {subject.name} has one.")
        targets = [
            name for name in subject.targets if len(subject.rows(name)) >= 2 * FEWEST_IN_A_FOLD
        ]
        if target is not None or len(targets) < 2:
            targets = [subject.pick_target(target)]
        targets = stream(design.seed, "real targets").permutation(targets).tolist()
        subject = replace(subject, origin=replace(subject.origin, design=design))
        return cls(Draws.of(subject, targets[0], curves={}), targets, definition)

    @property
    def counts(self) -> list[int]:
        """The values of N: 1, 2, 4, … and all the sources."""
        return doublings(len(self.draws.subject.foldable))[1:]

    def radius(self, estimator: RadiusEstimator, repeats: int) -> RadiusNumbers:
        measured = [
            self._measure(repeat, estimator) for repeat in track(range(repeats), "Radius", repeats)
        ]
        r = np.array([along_n for along_n, _ in measured])
        floors = [floor for _, floor in measured]
        # W1 levels off at its floor, so only the energy distance shows a rate.
        exponent = fit_exponent(self.counts, r) if estimator == "energy" else None
        numbers = RadiusNumbers(
            space="features",
            radius=self.definition,
            estimator=estimator,
            n=self.counts,
            curves={REAL: Curve.over(r)},
            repeats=repeats,
            floor=float(np.mean(floors)),
            exponents={REAL: exponent} if exponent else {},
            targets_in_turn=min(len(self.targets), repeats),
        )
        return self.draws.with_sample_sizes(numbers)

    def _measure(self, repeat: int, estimator: RadiusEstimator) -> tuple[list[float], float]:
        """One repeat's r along N, and its target's floor."""
        draws = replace(self.draws, target=self.targets[repeat % len(self.targets)])
        points = draws.features(repeat)
        order = stream(draws.design.seed, "real sources", repeat).permutation(self.counts[-1])
        if estimator == "exact":
            r, _ = Reach(points.target, points.sources[order]).along(self.counts, self.definition)
            return r, w1(*points.target)
        folds = draws.energy_folds(draws.subject.folds(draws.design, repeat), repeat, order)
        by_half = [half.r for half in both_halves(folds, self.counts, self.definition)]
        return np.mean(by_half, axis=0).tolist(), energy_distance(*points.target)
