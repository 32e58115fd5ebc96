"""Drawing the samples that the radius and the bound compare.

Each repeat splits every domain into two disjoint folds. One fold chooses the blend of domains that
is nearest to the target, and the other measures its distance.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from edm_theory.maths.checks import check_varies
from edm_theory.maths.energy import stratification_bias
from edm_theory.maths.energy_folds import EnergyFold
from edm_theory.maths.heads import HeadFitter
from edm_theory.maths.radius import Repeat
from edm_theory.radius.options import Curves
from edm_theory.radius.results import CONTROL, RadiusNumbers
from edm_train.base.console import track
from edm_train.base.errors import InputError, UnavailableError, warn
from edm_train.base.randomness import stream
from edm_train.base.words import some
from edm_train.features.subject import Subject
from edm_train.features.views import FEWEST_IN_A_FOLD, Design, Folds, halve
from edm_train.features.views import Curve as Augmenter

TARGET_IMAGES = 400
"""Per fold, for the energy distance. Real images need no new pass through the network, so it takes
this many however few synthetic ones the time budget allows. The number was set by hand."""
SOURCE_IMAGES = 900
"""The same for all sources together."""
TARGET_FACTOR = 4
"""For W1, the target's sample is this many times the size of a domain's. Set by hand."""
MOST_STRATIFIED = 1_000
"""The bias of a stratified sample falls as one over its rows, and is ignored from this many."""
STRATIFIED_TOLERANCE = 1.5
"""In a stratified split, rounding leaves a class's count within this many images of its share."""


def named_curves(
    subject: Subject, curves: Curves | None, default: Sequence[str]
) -> dict[str, Augmenter]:
    """The curves by name, without the control, which feature and heads space always draw."""
    if not isinstance(curves, Mapping):
        words = [curves] if isinstance(curves, str) else curves or default
        curves = {name: name for name in subject.origin.views.expanded(words)}
    if curves.get(CONTROL, CONTROL) != CONTROL:
        raise InputError(f"The name '{CONTROL}' is taken. Give that curve another.")
    others = {name: curve for name, curve in curves.items() if name != CONTROL}
    if not others:
        raise InputError("The control needs a curve to compare with. Add one, such as edm.")
    return others


@dataclass(frozen=True)
class Draws:
    """A subject's folds, as sets of points."""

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
        is_paired: bool = False,
        **asked: float | None,
    ) -> Self:
        """The draws that were `asked` for; the others are as many as the time budget allows.

        If they are paired, the budget goes to more domains with fewer images each.
        """
        subject.require("features")
        design = subject.origin.design.updated(synthetic=max_synthetic, target=target, **asked)
        if small := small_sources(subject):
            warn(
                f"Setting aside {some(small)}: two folds need {2 * FEWEST_IN_A_FOLD} images of a "
                "source that were not trained on. The radius is measured from the other sources."
            )
        biases = [
            0.0 if subject.frozen else held_out_bias(subject, source) for source in subject.foldable
        ]
        views = subject.origin.views
        plan = views.paired_plan if is_paired else views.plan
        design = plan(design, len(curves) or 1)
        return cls(subject, target, curves, design, np.array(biases))

    def repeats(self, label: str) -> Iterator[Repeat]:
        """The features of every repeat, under a progress bar with this label."""
        return map(self.features, track(range(self.design.repeats), label, self.design.repeats))

    @property
    def w1_target_images(self) -> int:
        return TARGET_FACTOR * self.design.images

    def target_folds(self, repeat: int, rows: np.ndarray | None = None) -> np.ndarray:
        """2 × t of the target's rows, or of those given: enough for either distance."""
        if rows is None:
            rows = self.subject.rows(self.target)
        halves = halve(self.target, rows, stream(self.design.seed, "target", repeat))
        return halves[:, : max(TARGET_IMAGES, self.w1_target_images)]

    def features(self, repeat: int) -> Repeat:
        features = self.subject.require("features")
        folds = self.subject.folds(self.design, repeat)
        names = [*self.curves, CONTROL] if self.control else [*self.curves]
        # Every curve starts from the unchanged images, and the control keeps them.
        synthetic = dict.fromkeys(names, features[folds.synthetic])
        if self.design.synthetic:
            views = self.subject.origin.views
            for name, curve in self.curves.items():
                synthetic[name] = views.of_folds(curve, folds, self.design, repeat)
        target_rows = self.target_folds(repeat)[:, : self.w1_target_images]
        return Repeat(features[target_rows], features[folds.sources], synthetic)

    @cached_property
    def fitter(self) -> HeadFitter:
        """One penalty for every domain, so that their heads can be compared."""
        features = self.subject.require("features")[self.subject.held_out()]
        return HeadFitter.scaled_to(features, len(self.subject.classes))

    def heads(self, repeat: int, features: Repeat) -> Repeat:
        """Each sample replaced by heads fitted to it; the target's is as small as the others."""
        subject = self.subject
        folds = subject.folds(self.design, repeat)
        target_rows = self.target_folds(repeat, labelled_rows(subject, self.target))
        target_rows = target_rows[:, : folds.sources.shape[2]]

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
        target = fit(subject.require("features")[target_rows], target_rows, "target")
        return Repeat(target, sources, synthetic)

    def energy_folds(
        self, folds: Folds, repeat: int, order: Iterable[int] = ()
    ) -> list[EnergyFold]:
        """A repeat's two folds of the target and the sources, which come in `order` if given."""
        features = self.subject.require("features")
        target = self.target_folds(repeat)
        sources = self._enlarged_sources(folds, repeat)
        sources = [sources[index] for index in order] or sources
        check_varies("features", features[target], features[folds.sources])
        both = []
        for fold in 0, 1:
            rows = [target[fold], *(source[fold] for source in sources)]
            samples = [features[each] for each in rows]
            both.append(EnergyFold(samples, np.concatenate(rows), self._bias_between(rows)))
        return both

    def _enlarged_sources(self, folds: Folds, repeat: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each source's rows in two folds, filled up with images that `folds` leaves unused.

        An image that `folds` uses must not cross into the other fold, or the fold that chooses and
        the fold that measures would share it. So a source's rows are lined up with those of fold A
        first, those of fold B last and the unused ones between, each group in random order. Fold A
        then takes from the front of that line, and fold B from the back.
        """
        subject = self.subject
        used = np.concatenate([folds.sources, folds.synthetic])
        group = np.zeros(len(subject))
        group[used[:, 0]] = -1
        group[used[:, 1]] = 1
        share = SOURCE_IMAGES // len(folds.sources)
        rng = stream(self.design.seed, "spare images", repeat)
        sources = []
        for name, held_out in subject.foldable.items():
            # A frozen encoder has not seen the training images either, so they take part.
            rows = subject.rows(name) if subject.frozen else held_out
            lined_up = rows[(group[rows] + rng.random(len(rows))).argsort()]
            most_used = max((group[rows] == side).sum() for side in (-1, 1))
            size = min(len(rows) // 2, max(share, most_used))
            sources.append((lined_up[:size], lined_up[-size:]))
        return sources

    def _bias_between(self, samples: Sequence[np.ndarray]) -> np.ndarray:
        """For the target's rows and then each source's: a source's bias, where it meets itself."""
        of_source = dict(zip(self.subject.foldable, self.biases, strict=True))
        return np.diag([of_source.get(self.subject.domain[rows[0]], 0.0) for rows in samples])

    def with_sample_sizes(self, numbers: RadiusNumbers) -> RadiusNumbers:
        """`numbers`, with the target and the samples that they rest on."""
        images = self.subject.folds(self.design, 0).sources.shape[2]
        target_images = self.target_folds(0).shape[1]
        if numbers.space == "heads":
            target_images = min(images, len(self.subject.labelled(self.target)) // 2)
        if numbers.estimator == "exact":
            target_images = min(target_images, self.w1_target_images)
        return replace(
            numbers,
            target=self.target,
            images=images,
            target_images=target_images,
            set_aside=small_sources(self.subject),
        )


def small_sources(subject: Subject) -> list[str]:
    """Those with too few held-out images for two folds."""
    return [name for name in subject.sources if name not in subject.foldable]


def labelled_rows(subject: Subject, domain: str) -> np.ndarray:
    rows = subject.labelled(domain)
    if not len(rows):
        raise UnavailableError(
            f"Domain '{domain}' has no labels of the model's classes, which heads space needs. "
            "Put its images in class folders, or add the array 'label' to a features file."
        )
    return rows


def held_out_bias(subject: Subject, domain: str) -> float:
    """The `stratification_bias` of a domain's held-out images, which the energy distance adds back.

    It is zero unless the split was stratified, as `fit`'s is: every class held out the same share.
    """
    rows = subject.rows(domain)
    held_out = subject.held_out(domain)
    is_small_part = 1 < len(held_out) < min(len(rows), MOST_STRATIFIED)
    if not is_small_part or (subject.label[rows] < 0).any():
        return 0.0
    totals = np.bincount(subject.label[rows])
    counts = np.bincount(subject.label[held_out], minlength=len(totals))
    counts_if_stratified = totals * len(held_out) / len(rows)
    if np.abs(counts - counts_if_stratified).max() > STRATIFIED_TOLERANCE:
        return 0.0
    return stratification_bias(subject.require("features")[held_out], subject.label[held_out])
