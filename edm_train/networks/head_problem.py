"""What a linear head is fitted to: which images, how much each weighs, and the penalty. No torch.

Fitting, teaching, the forecast's rehearsals and the browser's preview all state their problem
here, so each of them solves for the head that `fit` would give.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from edm_train.config import Config
from edm_train.networks.head import USUAL_PENALTY, Head, fit_head, group_folds, held_out_logits

TEACHING_PENALTY = 0.1
"""Once a target has labels. Those outweigh the sources, and are few."""
SOURCE_WEIGHT_PER_CLASS = 10
"""Once a target has labels, all source images together weigh as much as this many of each class."""
ENOUGH_SOURCE_ROWS = 2_000
"""Beside a target's labels the sources weigh so little that this many give nearly the same head."""


@dataclass(frozen=True)
class Weighting:
    """The settings of a run that decide how much its images weigh."""

    balance: bool = False
    is_open: bool = False


def weighting_of(config: Config) -> Weighting:
    return Weighting(config.balance, config.setting == "open")


@dataclass(frozen=True, eq=False, kw_only=True)
class HeadProblem:
    """Arrays with a row for each image that the head learns from."""

    features: np.ndarray
    labels: np.ndarray
    domains: np.ndarray
    """Names or numbers. Those of taught rows are ignored."""
    is_taught: np.ndarray
    classes: int
    weighting: Weighting = Weighting()
    penalty: float | None = None
    """By default `TEACHING_PENALTY` if any row is taught, and else the usual one."""
    counts: np.ndarray | float = 1.0
    """How many images each row stands for: more in a sample, and less beside its augmentations."""

    @cached_property
    def weights(self) -> np.ndarray:
        """As often as a training batch would draw each image. A taught image weighs about 1."""
        is_source = ~self.is_taught
        _, source = np.unique(self.domains[is_source], return_inverse=True)
        domain = np.full(len(self.labels), source.max(initial=-1) + 1)
        domain[is_source] = source

        weights = np.ones(len(self.labels))
        if self.weighting.balance:
            weights = _equal_within(domain * self.classes + self.labels, weights)
        weights = _equal_within(domain, weights)
        if self.weighting.is_open and is_source.all():
            # Otherwise a class that every source has would outweigh those that one source has.
            weights = _equal_within(self.labels, weights)
        for rows in (is_source, self.is_taught):
            if rows.any():
                weights[rows] /= weights[rows].mean()

        counts = np.broadcast_to(self.counts, weights.shape)
        weights = weights * counts
        if self.is_taught.any() and is_source.any():
            most = SOURCE_WEIGHT_PER_CLASS * self.classes
            weights[is_source] *= min(1, most / counts[is_source].sum())
        return weights

    @property
    def chosen_penalty(self) -> float:
        if self.penalty is not None:
            return self.penalty
        return TEACHING_PENALTY if self.is_taught.any() else USUAL_PENALTY

    def solve(self, start: Head | None = None) -> Head:
        """`start` only saves time."""
        weights, penalty = self.weights, self.chosen_penalty
        return fit_head(self.features, self.labels, self.classes, weights, penalty, start)

    def held_out_logits(self, folds: np.ndarray) -> np.ndarray:
        """Each row's logits under the head without its fold. A negative fold is never left out."""
        weights, penalty = self.weights, self.chosen_penalty
        return held_out_logits(self.features, self.labels, self.classes, folds, weights, penalty)

    def taught_right(self, clusters: np.ndarray | None = None) -> np.ndarray:
        """For each taught row, whether the head gets it right when it is fitted without it."""
        return self.taught_logits(clusters).argmax(axis=1) == self.labels[self.is_taught]

    def taught_logits(self, clusters: np.ndarray | None = None) -> np.ndarray:
        """For each taught row, its logits under a head that is fitted without it.

        Taught rows with the same number in `clusters`, such as copies, are left out together.
        """
        taught = np.flatnonzero(self.is_taught)
        folds = np.full(len(self.labels), -1)
        folds[taught] = group_folds(self.labels[taught], taught if clusters is None else clusters)
        return self.held_out_logits(folds)[taught]

    def take(self, rows: np.ndarray) -> Self:
        """The problem of these rows alone, as if the run had had no others."""
        return replace(
            self,
            features=self.features[rows],
            labels=self.labels[rows],
            domains=self.domains[rows],
            is_taught=self.is_taught[rows],
            counts=np.broadcast_to(self.counts, self.labels.shape)[rows],
        )

    def with_sources_sampled(self, most: int) -> Self:
        """Nearly the same problem, with at most about `most` evenly spaced source rows."""
        sources = np.flatnonzero(~self.is_taught)
        if len(sources) <= most:
            return self
        kept = sources[:: math.ceil(len(sources) / most)]
        sample = self.take(np.union1d(kept, np.flatnonzero(self.is_taught)))
        stands_for = np.where(sample.is_taught, 1, len(sources) / len(kept))
        return replace(sample, counts=sample.counts * stands_for)

    def with_augmentations(self, copies: list[np.ndarray]) -> Self:
        """With the features of augmented copies. As in a batch, they are half the weight."""
        if not copies:
            return self
        shares = [0.5, *[0.5 / len(copies)] * len(copies)]
        repeated = self.take(np.tile(np.arange(len(self.labels)), len(shares)))
        features = np.concatenate([self.features, *copies])
        counts = repeated.counts * np.repeat(shares, len(self.labels))
        return replace(repeated, features=features, counts=counts)


def _equal_within(groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Scaled so that each group's weights sum to 1."""
    return weights / np.bincount(groups, weights)[groups]
