"""Bounds on an accuracy that hold however often one looks, and whenever one stops labelling.

A gambler bets against the claim "the accuracy is at most p" on each label in turn. If the claim is
true, the probability that the stake ever grows by a factor of 1/δ is at most δ (Ville's
inequality), so such growth refutes it. See Waudby-Smith and Ramdas (2024) for confidence sequences
of this kind.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, xlog1py

HORIZONS = np.array([10, 50, 250, 1250])
"""The numbers of labels that the bets are tuned for, one bet each."""
STAKES = np.array([0.5, 0.33, 0.12, 0.05])
"""How the stake is split between those bets. Any split is valid; this one was set by hand."""
SHARES = np.arange(1, 21) / 20
"""The shares of a site that a referral threshold may accept."""
USUAL_LABELS = 60
"""The number of labels that is assumed when δ is shared between thresholds. Set by hand."""


def evidence(right: float, count: float, accuracy: float) -> float:
    """The logarithm of the gambler's wealth, after `count` labels against this `accuracy`."""
    odds = accuracy / (1 - accuracy)
    # Kelly's bet on an accuracy that is higher by 2.7 standard errors, kept by tanh below the
    # gambler's whole wealth.
    bets = np.tanh(2.7 * np.sqrt(odds / HORIZONS))
    return float(logsumexp(xlog1py(right, bets / odds) + xlog1py(count - right, -bets), b=STAKES))


def lower_bound(right: float, count: float, delta: float) -> float:
    """The highest accuracy that is refuted. With probability 1 − δ it never exceeds the truth."""

    def excess(accuracy: float) -> float:
        """The evidence beyond the ln(1/δ) that refutes, kept finite for the root finder."""
        return max(evidence(right, count, accuracy), -100) + np.log(delta)

    least = 1e-6
    return float(brentq(excess, least, 1 - least**2)) if excess(least) > 0 else 0.0


def interval(right: int, wrong: int, unanswered: int, delta: float) -> tuple[float, float]:
    """Bounds on the accuracy, wherever the truth about the unanswered images lies."""
    count = right + wrong + unanswered
    return lower_bound(right, count, delta / 2), 1 - lower_bound(wrong, count, delta / 2)


class LearnThenTest:
    """Confidence thresholds that keep a promised accuracy (Angelopoulos et al. 2021).

    The thresholds and their parts of δ are fixed by the site's `confidence`, without any label.
    They are tested from the strictest down, and each that passes hands its part on to the next
    (Wiens's fallback procedure). So the probability that any ever passes wrongly is at most δ.
    """

    def __init__(self, confidence: np.ndarray, delta: float) -> None:
        # Rounded, so that the threshold that is printed is the one that was tested.
        self.thresholds = np.floor(np.quantile(confidence, 1 - SHARES) * 1e4).clip(min=0) / 1e4
        self.thresholds[-1] = 0
        accepted = confidence >= self.thresholds[:, None]
        self.shares = accepted.mean(axis=1)
        # Most of δ goes where the model's own confidence promises the highest bound, and the
        # rest to three fixed shares, in case that confidence misleads.
        expected_right = USUAL_LABELS * (accepted * confidence).mean(axis=1)
        expected_bounds = [
            lower_bound(right, USUAL_LABELS * share, delta)
            for right, share in zip(expected_right, self.shares, strict=True)
        ]
        self.levels = delta * 0.4 / 3 * np.isin(SHARES, (0.25, 0.5, 1))
        self.levels[np.argmax(expected_bounds)] += delta * 0.6

    def counts(self, confidence: np.ndarray, is_right: np.ndarray) -> np.ndarray:
        """For each threshold, how many labelled images it accepts rightly, and how many in all."""
        accepted = confidence >= self.thresholds[:, None]
        return np.column_stack([(accepted & is_right).sum(axis=1), accepted.sum(axis=1)])

    def widest(self, counts: np.ndarray, accuracy: float) -> int | None:
        """The index of the lowest threshold that keeps `accuracy`, if any does."""
        passed = None
        level = 0.0
        for index, (right, count) in enumerate(counts):
            level += self.levels[index]
            if level and evidence(right, count, accuracy) >= -np.log(level):
                passed = index
            else:
                level = 0.0
        return passed
