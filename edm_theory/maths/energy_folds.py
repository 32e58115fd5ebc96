"""The energy distance from a target to blends of domains, within one fold of their images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from edm_theory.maths.definition import Definition
from edm_theory.maths.energy import pairwise
from edm_theory.maths.radius import convex_hull

BLOCK_ROWS = 256
"""Pairwise distances are computed for this many rows at a time, to limit memory."""
RIDGE = 0.5
"""A domain's ridge penalty is this times the target's spread over the domain's sample size, since
that ratio says how noisy the sample is. The factor was set by hand."""
CHANGE_RIDGE = 2.0
"""A change's ridge penalty is this times how far it moves an image, over its sample size. The
factor was set by hand on PACS: a smaller one let curves rise, and a larger hid part of a fall."""
NEAREST_RIDGE = 0.25
"""The share of that penalty which one domain alone pays. Set by hand on the blood cells, where the
whole of it let no domain be chosen."""


class EnergyFold:
    """The energy distance within one fold, from a target to any mixture of domains.

    It is the squared distance between mean embeddings φ, with ‖φ(x) − φ(y)‖² = 2‖x − y‖, so it
    needs only the mean distance between each two samples.

    `samples` are the target's and then each domain's, of any sizes, and `images` says which image
    each of their points shows. Pairs that show one image are left out, so the estimate is unbiased.
    `bias` is by how much the sampling inflates the mean distance between each two samples.
    """

    def __init__(
        self, samples: Sequence[np.ndarray], images: np.ndarray, bias: np.ndarray | float = 0.0
    ) -> None:
        self.images = images
        self.sizes = np.array([len(sample) for sample in samples])
        # Far from the origin, the squares within a distance would cancel in single precision.
        self.centre = samples[0].mean(axis=0, dtype=float)
        self.points = (np.concatenate(samples) - self.centre).astype(np.float32)
        blocks = []
        for start in range(0, len(images), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            distances = pairwise(self.points[block], self.points)
            blocks.append(means_over_others(distances, images[block], images, self.sizes))
        self.to_samples = np.concatenate(blocks)
        """Each point's mean distance to each sample."""
        self.bias = np.broadcast_to(bias, (len(samples), len(samples)))
        self.ridge = RIDGE * self.between[0, 0] / self.sizes[1:]
        """Without it, weight would go to small samples that resemble the target by chance."""
        self.sources = len(samples) - 1
        """How many of the domains are real."""

    @cached_property
    def between(self) -> np.ndarray:
        """The mean distance between each two samples. The target's row and column come first."""
        means = self.mean_by_sample(self.to_samples)
        return (means + means.T) / 2 - self.bias

    def mean_by_sample(self, values: np.ndarray) -> np.ndarray:
        """From a row for each point to a row for each sample."""
        return (np.add.reduceat(values, self.sizes.cumsum() - self.sizes).T / self.sizes).T

    def terms(self, count: int) -> np.ndarray:
        """Row n writes the embedding of domain n as a sum over the first `count` samples."""
        return np.eye(count)

    def choose(self, count: int, definition: Definition, without: int | None = None) -> np.ndarray:
        """Weights on the first `count` domains, with none on the one that is numbered `without`."""
        on_offer = np.flatnonzero(np.arange(count) != without)
        weights = np.zeros(count)
        if definition == "hull":
            points = self.corners(count)[on_offer]
            weights[on_offer] = convex_hull(np.zeros(points.shape[1]), points).weights
        elif definition == "nearest":
            weights[on_offer] = self.nearest(on_offer)
        else:
            weights[on_offer] = 1 / len(on_offer)
        return weights

    def form(self, count: int) -> np.ndarray:
        """The energy distance to Σ c_s·sample_s is the quadratic form cᵀ·form·c."""
        signed = np.vstack([-self.masses(count), np.eye(count)])
        return -signed.T @ self.between[: count + 1, : count + 1] @ signed

    def nearest(self, on_offer: np.ndarray) -> np.ndarray:
        r = self.form(on_offer[-1] + 1).diagonal()[on_offer]
        return np.eye(len(r))[r.argmin()]

    def corners(self, count: int) -> np.ndarray:
        """A point for each domain. The best blend is the point of their hull nearest to 0."""
        if count not in self._corners:
            # The true form is positive semidefinite, so negative eigenvalues are noise. Without
            # them it factors as PPᵀ.
            values, vectors = np.linalg.eigh(self.form(count) + np.diag(self.ridge[:count]))
            scale = np.abs(values).max() or 1
            points = self.terms(count) @ vectors * np.sqrt(values.clip(min=0) / scale)
            # One more coordinate adds the tolls t, since (1 + t·w/2)² ≈ 1 + t·w.
            self._corners[count] = np.column_stack([points, 1 + self.tolls[:count] / scale / 2])
        return self._corners[count]

    @cached_property
    def _corners(self) -> dict[int, np.ndarray]:
        return {}

    @cached_property
    def tolls(self) -> np.ndarray:
        """What a blend is charged for each domain, times its weight."""
        return np.zeros(len(self.sizes) - 1)

    def masses(self, count: int) -> np.ndarray:
        """The total mass of each of the first `count` samples."""
        return np.ones(count)

    def scatter(self, shares: np.ndarray) -> np.ndarray:
        """The covariance of the samples' coefficients, if one domain is drawn at random."""
        return np.diag(shares) - np.outer(shares, shares)

    def distance(self, weights: np.ndarray, definition: Definition) -> float:
        """r at those weights."""
        return float((self._pair_weights(weights, definition) * self.between).sum())

    def influence(self, weights: np.ndarray, definition: Definition) -> np.ndarray:
        """By how much each point moves that r: its jackknife influence."""
        by_point = self._pair_weights(weights, definition).repeat(self.sizes, axis=0)
        return self._influence(np.einsum("ij,ij->i", self.to_samples, by_point))

    def _pair_weights(self, weights: np.ndarray, definition: Definition) -> np.ndarray:
        """r is the sum of these times `between`."""
        count = len(weights)
        shares = weights @ self.terms(count)
        # With s = (−1, shares), the energy distance is −sᵀ·between·s.
        signed = np.pad(np.append(-1, shares), (0, len(self.sizes) - count - 1))
        pair_weights = -np.outer(signed, signed)
        if definition == "mean":
            pair_weights[1 : count + 1, 1 : count + 1] -= self.scatter(shares)
        return pair_weights

    def _influence(self, contribution: np.ndarray) -> np.ndarray:
        """From each point's row of what its own pairs contribute. A point is either half of one."""
        centred = contribution - self.mean_by_sample(contribution).repeat(self.sizes, axis=0)
        return 2 * (centred.T / (self.sizes - 1).repeat(self.sizes)).T


@dataclass(frozen=True)
class Change:
    """What one synthetic domain does to a few source images."""

    images: np.ndarray
    """Which images they are. Each must be among its fold's."""
    altered: np.ndarray
    """Their features after the change."""


class PairedFold(EnergyFold):
    """A fold of real sources, followed by synthetic domains that are known by their changes.

    A synthetic domain's embedding is that of the pooled sources, from all their images, plus the
    mean of φ(Tx) − φ(x) over a few. Which images those are then hardly matters, and a T that does
    nothing adds nothing. A change takes the place of a sample: its "points" are such differences,
    and its distance from y is ‖Tx − y‖ − ‖x − y‖.

    Pooling alone brings the sources nearer to most targets, and no augmentation gets the credit for
    that. The pool is a candidate for `nearest` from the start, and `mean` adds each change to every
    source in turn.
    """

    def __init__(self, real: EnergyFold, changes: Sequence[Change]) -> None:
        self.sources = real.sources
        self.images = np.concatenate([real.images, *(change.images for change in changes)])
        self.sizes = np.append(real.sizes, [len(change.images) for change in changes]).astype(int)
        self.bias = np.pad(real.bias, (0, len(changes)))
        self.to_samples = real.to_samples
        self.ridge = real.ridge
        self.real = real
        if changes:
            self._add(real, changes)

    def _add(self, real: EnergyFold, changes: Sequence[Change]) -> None:
        images = self.images[len(real.images) :]
        sizes = self.sizes[len(real.sizes) :]
        by_image = real.images.argsort()
        place = by_image[np.searchsorted(real.images, images, sorter=by_image)]
        altered = np.concatenate([change.altered for change in changes]) - real.centre
        altered = altered.astype(np.float32)
        moved = np.linalg.norm(altered - real.points[place], axis=1)

        distinct, original = np.unique(place, return_inverse=True)
        original_to_real = pairwise(real.points[distinct], real.points)[original]
        altered_to_real = pairwise(altered, real.points)
        to_real = altered_to_real - original_to_real
        to_altered = pairwise(altered, altered) - altered_to_real[:, place].T
        to_changes = to_altered - to_real[:, place]
        self.to_samples = np.block(
            [
                [real.to_samples, means_over_others(to_real.T, real.images, images, sizes)],
                [
                    means_over_others(to_real, images, real.images, real.sizes),
                    means_over_others(to_changes, images, images, sizes),
                ],
            ]
        )
        mean_moved = np.add.reduceat(moved, sizes.cumsum() - sizes) / sizes
        self.ridge = np.append(real.ridge, CHANGE_RIDGE * mean_moved / sizes)

    def terms(self, count: int) -> np.ndarray:
        terms = np.eye(count)
        terms[self.sources :, : self.sources] = 1 / self.sources
        return terms

    @cached_property
    def tolls(self) -> np.ndarray:
        """The standard error, from the real images, of r's slope toward each synthetic domain.

        Some change always points the way in which a fold's real images happen to be off. All
        domains share that error, so the ridge, which a blend escapes by spreading, does not cover
        it. With the toll, a domain enters only if its slope exceeds the error.
        """
        count = len(self.sizes) - 1
        of_sources = self.real.choose(self.sources, "hull")
        start = np.append(-1, np.pad(of_sources, (0, count - self.sources)))
        steps = np.column_stack([-np.ones(count), self.terms(count)])[self.sources :] - start
        sample = np.arange(count + 1).repeat(self.sizes)
        contribution = start[sample, None] * (self.to_samples @ steps.T)
        contribution += steps.T[sample] * (self.to_samples @ start)[:, None]
        of_real_images = self._influence(contribution)[sample <= self.sources]
        return np.append(np.zeros(self.sources), np.linalg.norm(of_real_images, axis=0))

    def nearest(self, on_offer: np.ndarray) -> np.ndarray:
        count = on_offer[-1] + 1
        pool = self.masses(count) / self.sources
        candidates = np.vstack([pool, np.eye(count)[on_offer]])
        sums = candidates @ self.terms(count)
        r = ((sums @ self.form(count)) * sums).sum(axis=1)
        noise = self.tolls + NEAREST_RIDGE * self.ridge * (1 - self.masses(len(self.ridge)))
        return candidates[(r + candidates @ noise[:count]).argmin(), on_offer]

    def masses(self, count: int) -> np.ndarray:
        return (np.arange(count) < self.sources).astype(float)

    def scatter(self, shares: np.ndarray) -> np.ndarray:
        """The source and the change are drawn independently."""
        of_sources, of_changes = np.split(shares, [self.sources])
        return block_diag(super().scatter(of_sources), super().scatter(of_changes))


def means_over_others(
    values: np.ndarray, row_images: np.ndarray, column_images: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Each row's mean within each run of `sizes` columns, without those that show its image."""
    is_other = (row_images[:, None] != column_images).astype(np.float32)
    starts = sizes.cumsum() - sizes
    totals = np.add.reduceat(values * is_other, starts, axis=1)
    return (totals / np.add.reduceat(is_other, starts, axis=1)).astype(float)
