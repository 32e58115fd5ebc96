"""An exact one-sided sequential test of an accuracy that was stated before any label was seen.

After n labels the test passes if there are at most b(n) mistakes. The boundary b comes from error
spending (Lan and DeMets 1983): if the model is right with just the stated probability, the chance
of having passed by then is at most level·√(n / horizon). That chance is computed exactly, by
following the distribution of the mistakes from one label to the next. A worse model passes less
often still.
"""

import math
from dataclasses import dataclass

import numpy as np

DELTA = 0.05
"""The probability of a false promise, over all attempts at it together."""
FIRST_ATTEMPT_DELTA = 0.048
"""The part of DELTA that the first attempt may spend. Most promises take only one."""
USUAL_HORIZON = 150
"""The most labels that a test of 90% or less asks for. Few people label more."""
MISTAKES_AT_HORIZON = 15
"""A test of a higher accuracy is longer, so that it spans as many expected mistakes."""


def attempt_level(attempt: int) -> float:
    """The most error that the first, second or a later attempt may spend. They sum to DELTA."""
    if attempt == 1:
        return FIRST_ATTEMPT_DELTA
    return (DELTA - FIRST_ATTEMPT_DELTA) / (attempt * (attempt - 1))


def longest_horizon(accuracy: float) -> int:
    return max(USUAL_HORIZON, round(MISTAKES_AT_HORIZON / (1 - accuracy)))


@dataclass(frozen=True)
class Outlook:
    """How a test is likely to go on."""

    probability: float
    """That it passes at all."""
    median_labels: int | None
    """The further labels by which it has passed half the time. None if it never has."""


class SequentialTest:
    """The test of `accuracy` on at most `horizon` labels."""

    def __init__(self, accuracy: float, horizon: int, attempt: int = 1) -> None:
        level = attempt_level(attempt)
        # The first attempt spends as if it had all of DELTA, and stops when its own part is gone.
        pace = DELTA if attempt == 1 else level
        self.allowed = np.empty(horizon, int)
        """Entry n − 1 is b(n). It is −1 where not even a faultless sample passes."""

        running = np.ones(1)  # By number of mistakes: the probability of not having passed yet.
        spent = 0.0
        for index in range(horizon):
            running = _after_a_label(running, accuracy)
            budget = min(pace * math.sqrt((index + 1) / horizon), level)
            passing = int(np.searchsorted(running.cumsum(), budget - spent, side="right"))
            spent += running[:passing].sum()
            running[:passing] = 0
            self.allowed[index] = passing - 1

    def labels_to_pass(self, mistakes: int) -> int | None:
        """The fewest labels that pass with so many mistakes. None if no number does."""
        passes = np.flatnonzero(self.allowed >= mistakes)
        return int(passes[0]) + 1 if len(passes) else None

    def passes(self, is_wrong: np.ndarray) -> bool:
        """Whether the labels, in the order in which they were drawn, ever reach the boundary."""
        mistakes = np.cumsum(is_wrong)[: len(self.allowed)]
        return bool(np.any(mistakes <= self.allowed[: len(mistakes)]))

    def power(self, true_accuracies: np.ndarray) -> np.ndarray:
        """The probability of passing, for a model of each of these accuracies."""
        right = true_accuracies[:, None]
        # By number of mistakes. A sample with more than the last can never pass.
        running = np.zeros((len(right), self.allowed.max(initial=0) + 1))
        running[:, 0] = 1
        passed = np.zeros(len(right))
        for allowed in self.allowed:
            mistaken = (1 - right) * running[:, :-1]
            running *= right
            running[:, 1:] += mistaken
            passed += running[:, : allowed + 1].sum(axis=1)
            running[:, : allowed + 1] = 0
        return passed

    def outlook(self, true_accuracy: float, labels: int = 0, mistakes: int = 0) -> Outlook:
        """For a model of `true_accuracy`, going on from so many labels and mistakes."""
        running = np.append(np.zeros(mistakes), 1.0)
        probability = 0.0
        median = None
        for further, allowed in enumerate(self.allowed[labels:], 1):
            running = _after_a_label(running, true_accuracy)
            probability += running[: allowed + 1].sum()
            running[: allowed + 1] = 0
            if median is None and probability >= 0.5:
                median = further
        return Outlook(float(probability), median)


def _after_a_label(by_mistakes: np.ndarray, accuracy: float) -> np.ndarray:
    return np.convolve(by_mistakes, [accuracy, 1 - accuracy])
