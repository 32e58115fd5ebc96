"""Accuracy, and the open setting's scores, from logits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from edm_train.data.catalog import UNLABELLED
from edm_train.data.partition import Part

REJECTED_VALIDATION_SHARE = 0.05
ORACLE_THRESHOLDS = 10
NEAR_CHANCE_GAP = 0.15


@dataclass(frozen=True)
class Score:
    """One domain's results. A value is None where the labels it needs are absent."""

    images: int
    scored_images: int
    """Those with a label that the network knows; accuracy counts only these."""
    accuracy: float | None = None
    loss: float | None = None
    class_accuracy: dict[str, float] | None = None
    h_score: float | None = None
    """At the threshold fixed on source validation."""
    h_score_oracle: float | None = None
    """At the best of ten thresholds, chosen with the target's labels as the paper does."""
    auroc: float | None = None


def score(
    logits: np.ndarray, part: Part, classes: Sequence[str], threshold: float | None = None
) -> Score:
    """With a `threshold`, also how well images of unknown classes are rejected."""
    known = part.labels != UNLABELLED
    if not known.any():
        return Score(len(part), 0)
    labels = part.labels[known]
    correct = logits[known].argmax(axis=1) == labels
    loss = -np.take_along_axis(log_softmax(logits[known], axis=1), labels[:, None], axis=1).mean()
    by_class = {
        classes[label]: correct[labels == label].mean().item() for label in np.unique(labels)
    }
    closed = len(part), len(labels), correct.mean().item(), loss.item(), by_class
    if threshold is None or not part.unknown.any():
        return Score(*closed)
    of_known, of_unknown = confidence(logits[known]), confidence(logits[part.unknown])
    both = np.concatenate([of_known, of_unknown])
    tried = np.linspace(both.min(), both.max(), ORACLE_THRESHOLDS)
    fixed, *tuned = (h_score(correct, of_known, of_unknown, t) for t in (threshold, *tried))
    return Score(*closed, fixed, max(tuned), auroc(of_known, of_unknown))


def confidence(logits: np.ndarray) -> np.ndarray:
    return softmax(logits.astype(np.float64), axis=1).max(axis=1)


def rejection_threshold(validation_logits: np.ndarray) -> float:
    """Below this confidence an image is called unknown."""
    return float(np.quantile(confidence(validation_logits), REJECTED_VALIDATION_SHARE))


def h_score(correct: np.ndarray, known: np.ndarray, unknown: np.ndarray, threshold: float) -> float:
    """The harmonic mean of the shares of known images accepted and right, and unknown rejected."""
    kept, rejected = (correct & (known >= threshold)).mean(), (unknown < threshold).mean()
    return float(2 * kept * rejected / (kept + rejected)) if kept + rejected else 0.0


def auroc(known: np.ndarray, unknown: np.ndarray) -> float:
    """The chance that a known image is more confident than an unknown one; ties count half."""
    from sklearn.metrics import roc_auc_score  # Slow to import, and only the open setting needs it.

    is_known = np.repeat([True, False], [len(known), len(unknown)])
    return float(roc_auc_score(is_known, np.concatenate([known, unknown])))


def chance_level(labels: Sequence[np.ndarray], classes: int) -> float:
    """The best mean accuracy over the domains that always naming one class can reach."""
    shares = [np.bincount(domain, minlength=classes) / len(domain) for domain in labels]
    return float(np.mean(shares, axis=0).max())


def is_near_chance(accuracy: float, chance: float) -> bool:
    """The first limit decides among many classes, and the second among few or uneven ones."""
    return accuracy < min(2 * chance, chance + NEAR_CHANCE_GAP * (1 - chance))


def mean_over_domains(scores: Iterable[Score], name: str) -> float | None:
    """The unweighted mean of one value, over the domains that have it."""
    values = [getattr(score, name) for score in scores if getattr(score, name) is not None]
    return sum(values) / len(values) if values else None
