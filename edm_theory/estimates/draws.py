"""A subject's folds as the point sets that the radius and the bound compare."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edm_theory.maths.curves import CONTROL
from edm_theory.maths.heads import HeadFitter
from edm_theory.maths.sample_radius import Repeat
from edm_theory.stratification import held_out_bias
from edm_train.console import track
from edm_train.features.curves import Curve
from edm_train.features.errors import UnavailableError
from edm_train.features.folds import Design, halve
from edm_train.features.subject import Subject
from edm_train.randomness import stream

TARGET_FACTOR = 4
"""A fold of the target holds this many times a source's images."""


def head_fitter(subject: Subject) -> HeadFitter:
    """One penalty for every domain, so that their heads can be compared."""
    return HeadFitter.scaled_to(
        subject.column("features", subject.held_out()), len(subject.classes)
    )


def labelled_rows(subject: Subject, domain: str) -> np.ndarray:
    if not len(rows := subject.labelled(domain)):
        raise UnavailableError(
            f"Domain '{domain}' has no labels of the model's classes, which heads space needs. "
            "Put its images in class folders, or add the array 'label' to a features file."
        )
    return rows


def require_two_sources(subject: Subject) -> None:
    if len(subject.sources) < 2:
        raise UnavailableError(
            f"{subject.name} has one source domain, and synthetic styles are mixed from two or "
            "more. Only `radius --max-synthetic 0`, `distances` and `forecast` apply to it in full."
        )


@dataclass
class Draws:
    subject: Subject
    target: str
    curves: Mapping[str, Curve]
    design: Design
    control: bool = True

    def repeats(self, label: str) -> Iterator[Repeat]:
        return map(self.features, track(range(self.design.repeats), label, self.design.repeats))

    def target_folds(self, rows: np.ndarray, size: int, repeat: int) -> np.ndarray:
        return halve(self.target, rows, stream(self.design.seed, "target", repeat))[:, :size]

    def features(self, repeat: int) -> Repeat:
        subject, design = self.subject, self.design
        folds = subject.folds(design, repeat)
        rows = self.target_folds(subject.rows(self.target), TARGET_FACTOR * design.images, repeat)
        sources = subject.column("features", folds.sources)
        names = [*self.curves, CONTROL] if self.control else [*self.curves]
        synthetic = dict.fromkeys(names, sources[:0])
        if design.synthetic:
            for name, curve in self.curves.items():
                synthetic[name] = subject.restyled_folds(curve, design, repeat)
            if self.control:
                synthetic[CONTROL] = subject.column("features", folds.synthetic)
        images = np.concatenate([folds.sources, folds.synthetic])
        origins = subject.domain[images].swapaxes(0, 1)[..., None] == subject.sampled_sources
        shares = origins.mean(axis=2)
        bias = (shares * self.biases) @ shares.swapaxes(1, 2)
        return Repeat(subject.column("features", rows), sources, synthetic, images, bias)

    @cached_property
    def biases(self) -> np.ndarray:
        return np.array([held_out_bias(self.subject, s) for s in self.subject.sampled_sources])

    @cached_property
    def fitter(self) -> HeadFitter:
        return head_fitter(self.subject)

    def heads(self, repeat: int, features: Repeat) -> Repeat:
        """Each sample replaced by heads fitted to it; the target's is as small as the others."""
        subject, folds = self.subject, self.subject.folds(self.design, repeat)
        size = folds.sources.shape[2]
        rows = self.target_folds(labelled_rows(subject, self.target), size, repeat)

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
        return Repeat(fit(subject.column("features", rows), rows, "target"), sources, synthetic)
