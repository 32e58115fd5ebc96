"""The tests for drift between a reference and a batch.

Each aspect of the images is a vector for each of them, and gets one permutation test of the energy
distance (Székely and Rizzo 2004). It has moved if that test rejects and the change is large enough
to matter. The tests assume that a batch's images are independent.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from edm_theory.maths.energy import energy_distance
from edm_train.run.baseline import Measures, joined
from edm_train.run.referral import Referral

Aspect = Literal["colour", "sharpness", "features", "class shares", "share referred"]
AspectOutcome = Literal["moved", "within_chance", "too_small"]

LEVEL = 0.005
"""Of each of the five tests, so 2.5% together by Bonferroni's bound. The other half of 5% allows
for an untypical reference, since every batch is compared with the same one."""
PERMUTATIONS = 1_000
"""The least p-value is then 0.001, which is under LEVEL."""
MOST_TESTED = 1_000
"""Of a larger batch, a random sample is tested: the cost grows with the square of the size."""
FEWEST_COMPARED = 5
"""Images that each side needs. Set by hand."""
NEIGHBOURS = 5
"""An image is unusual if it is far from its nearest so many in the reference. Set by hand."""
MOST_UNUSUAL = 5
"""How many unusual images are named."""
TOLERANCES: dict[Aspect, float] = {
    "colour": 5.0,  # Of 255, in any channel's mean or deviation.
    "sharpness": 0.1,  # In its logarithm.
    "features": 0.004,  # About what a tenth of the images from another site gives.
    "class shares": 0.1,
    "share referred": 0.05,
}
"""The least change that matters, however many images make it sure. Set by hand."""
RARE_CLASS_TOLERANCE = 0.5
"""For a rare class, a change matters if its share halves or doubles."""
LEAST_CLASS_TOLERANCE = 0.02
"""But never one that is smaller than this. Set by hand."""
COLOUR_COLUMNS = ("red", "green", "blue", "red_contrast", "green_contrast", "blue_contrast")


@dataclass(frozen=True)
class Shift:
    """How one aspect differs between the reference and the batch."""

    amount: float
    """In the units of the aspect's tolerance. It is `after - before`, where there are those."""
    before: float | None = None
    after: float | None = None
    """The means of the reference and of the batch. The features have no single mean."""
    part: str | None = None
    """What changed most, if the aspect has parts: one of COLOUR_COLUMNS, or a class."""
    tolerance: float | None = None
    """If that part has its own, as a rare class does."""


@dataclass(frozen=True)
class AspectTest:
    moved: bool
    p_value: float
    size: float
    """The change, as a multiple of its tolerance."""
    outcome: AspectOutcome
    shift: Shift


@dataclass(frozen=True)
class BatchRecord:
    """What the run's folder keeps of a batch, for the trend."""

    date: str
    target: str
    images: int
    drift: bool
    sizes: dict[Aspect, float]


def compare(
    reference: Measures, batch: Measures, classes: tuple[str, ...], referral: Referral | None
) -> dict[Aspect, AspectTest]:
    rng = np.random.default_rng(0)
    batch = batch[rng.permutation(len(batch))[:MOST_TESTED]]
    pooled = joined([reference, batch])
    splits = _permuted_splits(len(reference), len(batch), rng)
    tests = {}
    for aspect, vectors, shift in _aspects(pooled, len(reference), classes, referral):
        p_value = _p_value(vectors, splits, squared=aspect == "class shares")
        size = abs(shift.amount) / (shift.tolerance or TOLERANCES[aspect])
        outcome = _outcome(p_value, size)
        tests[aspect] = AspectTest(outcome == "moved", p_value, size, outcome, shift)
    return tests


def most_unusual(reference: Measures, batch: Measures) -> np.ndarray:
    """The batch's rows whose features are farthest from their nearest neighbours in `reference`."""
    distances = euclidean_distances(batch.features, reference.features.astype(np.float32))
    remoteness = np.sort(distances, axis=1)[:, :NEIGHBOURS].mean(axis=1)
    return (-remoteness).argsort()[:MOST_UNUSUAL]


def _permuted_splits(reference_size: int, batch_size: int, rng: np.random.Generator) -> np.ndarray:
    """A row for each way to split the pooled images in two. The first is the true split.

    A row weighs the n images of the reference by -1/n, and the m of the batch by 1/m.
    """
    true_split = np.repeat([-1 / reference_size, 1 / batch_size], [reference_size, batch_size])
    shuffled = rng.permuted(np.tile(true_split, (PERMUTATIONS - 1, 1)), axis=1)
    return np.vstack([true_split, shuffled])


def _p_value(vectors: np.ndarray, splits: np.ndarray, squared: bool = False) -> float:
    """The share of splits whose energy distance is at least that of the true split.

    With a split's weights w and the pairwise distances D, the energy distance is -wᵀDw.
    With `squared` distances, that compares only the two sides' means.
    """
    distances = euclidean_distances(vectors.astype(float), squared=squared)
    energies = -((splits @ distances) * splits).sum(axis=1)
    # Ties count against drift, and the margin keeps rounding from breaking them.
    return float(np.mean(energies >= energies[0] - 1e-9))


def _outcome(p_value: float, size: float) -> AspectOutcome:
    if p_value > LEVEL:
        return "within_chance"
    return "moved" if size >= 1 else "too_small"


def _aspects(
    pooled: Measures, reference_size: int, classes: tuple[str, ...], referral: Referral | None
) -> Iterator[tuple[Aspect, np.ndarray, Shift]]:
    """Each aspect, its vector for every image, and its shift. The reference's images come first."""
    # Ordinary pictures vary in all channels at once, whereas a colour cast moves one against the
    # others. Whitening makes a cast stand out. Adding the identity keeps the covariance invertible.
    covariance = np.cov(pooled.colour.T) + np.eye(len(COLOUR_COLUMNS))
    whitened = pooled.colour @ np.linalg.cholesky(np.linalg.inv(covariance))
    yield "colour", whitened, _largest_shift(pooled.colour, reference_size, COLOUR_COLUMNS)

    sharpness = pooled.sharpness[:, None]
    yield "sharpness", sharpness, _largest_shift(sharpness, reference_size)

    yield "features", pooled.features, _feature_shift(pooled.features, reference_size)

    answers = (*classes, "unknown")
    one_hot = np.eye(len(answers))[np.where(pooled.unknown, len(classes), pooled.predicted)]
    # So scaled, the means differ by Pearson's χ², in which common classes do not drown a rare one.
    scaled = one_hot / np.sqrt(one_hot.sum(axis=0).clip(min=1))
    yield "class shares", scaled, _class_shift(one_hot, reference_size, answers)

    if referral:
        is_referred = ~referral.accepts(pooled.confidence, pooled.unknown)[:, None]
        yield "share referred", is_referred, _largest_shift(is_referred, reference_size)


def _largest_shift(columns: np.ndarray, reference_size: int, names: tuple[str, ...] = ()) -> Shift:
    """Of the column whose mean changed most."""
    before = columns[:reference_size].mean(axis=0)
    after = columns[reference_size:].mean(axis=0)
    changes = after - before
    column = int(np.abs(changes).argmax())
    return Shift(
        amount=float(changes[column]),
        before=float(before[column]),
        after=float(after[column]),
        part=names[column] if names else None,
    )


def _class_shift(one_hot: np.ndarray, reference_size: int, names: tuple[str, ...]) -> Shift:
    """Of the class whose share changed most, beside its own tolerance."""
    before = one_hot[:reference_size].mean(axis=0)
    after = one_hot[reference_size:].mean(axis=0)
    tolerances = np.clip(
        RARE_CLASS_TOLERANCE * np.maximum(before, after),
        LEAST_CLASS_TOLERANCE,
        TOLERANCES["class shares"],
    )
    column = int((np.abs(after - before) / tolerances).argmax())
    shift = _largest_shift(one_hot[:, [column]], reference_size, (names[column],))
    return replace(shift, tolerance=float(tolerances[column]))


def _feature_shift(features: np.ndarray, reference_size: int) -> Shift:
    """The energy distance, as a share of its first term: twice the mean distance between sides."""
    reference, batch = np.split(features.astype(float), [reference_size])
    energy = max(energy_distance(reference, batch), 0)
    scale = 2 * euclidean_distances(reference, batch).mean()
    return Shift(float(energy / (scale or 1)))
