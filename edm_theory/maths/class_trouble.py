"""Which classes are likely to go wrong on a target, by signs that need none of its labels."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.stats import binom

Trouble = Literal[
    "never predicted", "disputed", "weak on the sources", "over-predicted", "rarely predicted"
]

FACTOR, CHANCE = 2.5, 0.001
"""A share is remarked on if it differs from the sources' by this factor, and not by chance."""
FEWEST_IMAGES, EXAMPLES = 4, 4


@dataclass(frozen=True, kw_only=True)
class ClassForecast:
    predicted_share: float
    estimated_share: float
    source_share: float
    expected_share: float
    """By a trusted judge, or else the sources'."""
    validation_accuracy: float | None
    disputed_share: float | None
    """Of the images that the model or a trusted judge puts in this class."""
    trouble: list[Trouble]
    examples: list[int]
    """Places in the target of a few images that show any trouble."""
    images_oracle: int | None = None
    right_oracle: int | None = None


def class_forecasts(
    probabilities: np.ndarray,
    estimated_shares: np.ndarray,
    validation_labels: np.ndarray,
    validation_right: np.ndarray,
    judged: np.ndarray | None,
) -> list[ClassForecast]:
    """`judged` holds the class that a trusted second opinion gives each of the target's images."""
    predicted, images = probabilities.argmax(axis=1), len(probabilities)

    def of(label: int) -> ClassForecast:
        own, right = predicted == label, validation_right[validation_labels == label]
        count, share = int(own.sum()), len(right) / len(validation_labels)
        either = own if judged is None else own | (judged == label)
        disputed = either & (predicted != (predicted if judged is None else judged))
        # A judge tells whether a class is really scarce or common here.
        expected = share if judged is None else float(np.mean(judged == label))
        too_many = count >= min(FACTOR * expected, (1 + expected) / 2) * images
        too_few = 0 < count * FACTOR <= expected * images
        signs: dict[Trouble, bool] = {
            "never predicted": not count and expected > 0,
            "disputed": disputed.sum() >= max(either.sum() / 2, FEWEST_IMAGES),
            "weak on the sources": len(right) >= FEWEST_IMAGES and right.mean() < 0.5,
            "over-predicted": too_many and binom.sf(count - 1, images, expected) < CHANCE,
            "rarely predicted": too_few and binom.cdf(count, images, expected) < CHANCE,
        }
        trouble = [name for name, shows in signs.items() if shows]
        # Disputed images first. Then the least sure of too many, or else the nearest misses.
        nearness = probabilities[:, label] - own
        if signs["over-predicted"]:
            nearness = own - probabilities[:, label]
        return ClassForecast(
            predicted_share=count / images,
            estimated_share=float(estimated_shares[label]),
            source_share=share,
            expected_share=expected,
            validation_accuracy=float(right.mean()) if len(right) else None,
            disputed_share=None if judged is None else float(disputed.sum() / max(either.sum(), 1)),
            trouble=trouble,
            examples=np.lexsort((-nearness, ~disputed))[:EXAMPLES].tolist(),
        )

    return [*map(of, range(probabilities.shape[1]))]
