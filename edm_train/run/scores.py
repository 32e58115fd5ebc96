"""Accuracy and the open setting's scores, from logits. `show.py` puts them into words."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import betaincinv, log_softmax, softmax

from edm_train.data.catalog import UNLABELLED
from edm_train.data.partition import Part

REJECTED_VALIDATION_SHARE = 0.05
"""The customary operating point of open-set recognition: 95% of known images are accepted."""
ORACLE_THRESHOLDS = 10
"""As many as the paper's protocol tries."""
NEAR_CHANCE_GAP = 0.15
"""An accuracy is near chance within this share of the way from chance to 100%. Set by hand."""

TARGET = "target"
NEW = "new"
CHANGED = "changed source"
SOURCE = "source"
ROLES = TARGET, NEW, CHANGED, SOURCE
"""What a domain that is scored can be to a run."""


def confidence(logits: np.ndarray) -> np.ndarray:
    return softmax(logits.astype(np.float64), axis=1).max(axis=1)


def margin(logits: np.ndarray) -> np.ndarray:
    """How far the largest logit stands above their mean.

    Confidence mostly compares the best two classes, so it cannot tell an image that is like both
    from one that is like neither. After Vaze et al. 2022, centred since softmax fixes no origin.
    """
    return logits.max(axis=1) - logits.mean(axis=1, dtype=np.float64)


@dataclass(frozen=True)
class Rejection:
    """An image is called unknown if its familiarity is below the `threshold`, or below zero."""

    threshold: float | None = None
    measure: Callable[[np.ndarray], np.ndarray] = confidence
    none_class: int | None = None
    """The class that was taught by images of none of the others."""

    def familiarity(self, logits: np.ndarray) -> np.ndarray:
        """By `measure`, and −1 where `none_class` wins."""
        if self.none_class is None:
            return self.measure(logits)
        return np.where(logits.argmax(axis=1) == self.none_class, -1, self.measure(logits))

    def rejects(self, logits: np.ndarray) -> np.ndarray:
        return self.familiarity(logits) < (self.threshold or 0)


def rejection_threshold(validation_familiarity: np.ndarray) -> float:
    return float(np.quantile(validation_familiarity, REJECTED_VALIDATION_SHARE))


@dataclass(frozen=True)
class Score:
    """One domain's results. A value is None where the labels it needs are absent."""

    images: int
    scored_images: int
    """Those with a label that the network knows; accuracy counts only these."""
    accuracy: float | None = None
    loss: float | None = None
    class_accuracy: dict[str, float] | None = field(default=None, repr=False)
    h_score: float | None = None
    """At the threshold fixed on source validation."""
    h_score_oracle: float | None = None
    """At the best of ten thresholds, chosen with the target's labels as the paper does."""
    auroc: float | None = None
    correct_images: int | None = None
    accuracy_interval: tuple[float, float] | None = None
    """95%, over the choice of images alone: it says nothing of other seeds or other domains."""
    balanced_accuracy: float | None = None
    """The mean accuracy of the classes that the domain has."""
    confusion: dict[str, dict[str, int]] | None = field(default=None, repr=False)
    """Images by true class and then by predicted class, without zeros."""
    unknown_images: int | None = None
    """Those labelled with a class that the network does not know."""
    known_accuracy: float | None = None
    """One half of the H-score: the share of known images that are accepted and right."""
    unknown_accuracy: float | None = None
    """The other half: the share of unknown images that are rejected."""
    copies: int = 0
    """Images that the model was trained on, or near copies of them. No other field counts them."""
    independent_images: int | None = None
    """Of the scored ones, if some are copies, a burst or a group. The interval allows for that."""


@dataclass(frozen=True, repr=False)
class DomainScores:
    """What `evaluate` finds. Over several domains, each figure is their unweighted mean."""

    val_accuracy: float | None
    target_accuracy: float | None
    target_balanced_accuracy: float | None
    h_score: float | None
    h_score_oracle: float | None
    auroc: float | None
    unknown_accuracy: float | None
    threshold: float | None
    """Only in older open-set runs, which reject by confidence."""
    margin_threshold: float | None
    roles: dict[str, str]
    """A source is scored on its validation images, and a changed one on its new images too."""
    domains: dict[str, Score]
    partial: dict[str, list[str]]
    """For each mean that lacks some of the run's sources or targets: their names."""
    changed: list[str]
    """The sources and targets whose images or labels differ from the run's."""
    finished: bool
    """False if the run stopped early or is still going."""
    max_images: int | None
    """Set if the run's data is a sample of at most this many images a domain."""
    target_labels: int
    """How many target images were labelled and trained on. The scores leave them out."""

    def with_role(self, role: str) -> dict[str, Score]:
        return {name: found for name, found in self.domains.items() if self.roles[name] == role}


def score(
    logits: np.ndarray, part: Part, classes: Sequence[str], rejection: Rejection | None = None
) -> Score:
    """With a `rejection`, also how well it finds the images of unknown classes."""
    known = part.labels != UNLABELLED
    result = Score(len(part), int(known.sum()), unknown_images=int(part.unknown.sum()))
    if known.any():
        result = _with_accuracy(result, logits[known], part.labels[known], classes)
    if not rejection or rejection.threshold is None or not part.unknown.any():
        return result
    threshold = rejection.threshold
    familiarity = rejection.familiarity(logits)
    of_known = familiarity[known]
    of_unknown = familiarity[part.unknown]
    result = replace(result, unknown_accuracy=float((of_unknown < threshold).mean()))
    if not known.any():
        return result
    correct = logits[known].argmax(axis=1) == part.labels[known]
    both = np.concatenate([of_known, of_unknown])
    tried = np.linspace(both.min(), both.max(), ORACLE_THRESHOLDS)
    return replace(
        result,
        known_accuracy=float((correct & (of_known >= threshold)).mean()),
        h_score=h_score(correct, of_known, of_unknown, threshold),
        h_score_oracle=max(h_score(correct, of_known, of_unknown, t) for t in tried),
        auroc=auroc(of_known, of_unknown),
    )


def _with_accuracy(
    result: Score, logits: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> Score:
    predicted = logits.argmax(axis=1)
    pairs, counts = np.unique(labels * len(classes) + predicted, return_counts=True)
    confusion: dict[str, dict[str, int]] = {}
    for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
        label, answer = divmod(pair, len(classes))
        confusion.setdefault(classes[label], {})[classes[answer]] = count
    by_class = {name: row.get(name, 0) / sum(row.values()) for name, row in confusion.items()}
    correct = int((predicted == labels).sum())
    loss = -np.take_along_axis(log_softmax(logits, axis=1), labels[:, None], axis=1).mean()
    return replace(
        result,
        accuracy=correct / len(labels),
        loss=loss.item(),
        class_accuracy=by_class,
        correct_images=correct,
        accuracy_interval=exact_interval(correct, len(labels)),
        balanced_accuracy=sum(by_class.values()) / len(by_class),
        confusion=confusion,
    )


def allowing_for_sets(found: Score, part: Part, sets: np.ndarray) -> Score:
    """With the interval for images that are right or wrong together if they share one of `sets`.

    The sets' sizes m then amount to (Σm)² / Σm² independent images (Kish 1965).
    """
    _, sizes = np.unique(sets[part.labels != UNLABELLED], return_counts=True)
    if found.accuracy is None or len(sizes) == found.scored_images:
        return found
    effective = float(sizes.sum() ** 2 / np.square(sizes).sum())
    interval = exact_interval(found.accuracy * effective, effective)
    return replace(found, accuracy_interval=interval, independent_images=len(sizes))


def exact_interval(correct: float, total: float) -> tuple[float, float]:
    """Clopper and Pearson's interval, which covers the true share at least 95% of the time.

    `scipy.stats.binomtest` gives the same by root finding, far more slowly, and every evaluation
    in training needs one for each source.
    """
    low = betaincinv(correct, total - correct + 1, 0.025) if correct else 0
    high = betaincinv(correct + 1, total - correct, 0.975) if correct < total else 1
    return float(low), float(high)


def pooled_confusion(scores: Iterable[Score]) -> dict[str, Counter[str]]:
    """The images of several domains together, by true class and then by predicted class."""
    pooled: dict[str, Counter[str]] = {}
    for result in scores:
        for name, row in (result.confusion or {}).items():
            pooled.setdefault(name, Counter()).update(row)
    return dict(sorted(pooled.items()))


def classes_never_right(scores: Iterable[Score]) -> dict[str, int]:
    """The classes of which no domain has an image right, with their numbers of images."""
    return {name: row.total() for name, row in pooled_confusion(scores).items() if not row[name]}


def h_score(correct: np.ndarray, known: np.ndarray, unknown: np.ndarray, threshold: float) -> float:
    """The harmonic mean of the shares of known images accepted and right, and unknown rejected."""
    kept = (correct & (known >= threshold)).mean()
    rejected = (unknown < threshold).mean()
    return float(2 * kept * rejected / (kept + rejected)) if kept + rejected else 0.0


def auroc(known: np.ndarray, unknown: np.ndarray) -> float:
    """The probability that a known image is more familiar than an unknown one; ties count half."""
    from sklearn.metrics import roc_auc_score  # Slow to import, and only the open setting needs it.

    is_known = np.repeat([True, False], [len(known), len(unknown)])
    return float(roc_auc_score(is_known, np.concatenate([known, unknown])))


def chance_level(labels: Sequence[np.ndarray], classes: int) -> float:
    """The best mean accuracy over the domains that always naming one class can reach."""
    shares = [np.bincount(domain, minlength=classes) / len(domain) for domain in labels]
    return float(np.mean(shares, axis=0).max())


def is_near_chance(accuracy: float, chance: float) -> bool:
    """Under twice chance, and also close to it: with few classes, twice chance is a good score."""
    return accuracy < min(2 * chance, chance + NEAR_CHANCE_GAP * (1 - chance))


def mean_over_domains(scores: Iterable[Score], name: str) -> float | None:
    """The unweighted mean of one value, over the domains that have it."""
    values = [getattr(score, name) for score in scores if getattr(score, name) is not None]
    return sum(values) / len(values) if values else None


def left_out_of_mean(scores: Mapping[str, Score], name: str) -> list[str]:
    """The domains that make `mean_over_domains` partial, because they lack the value."""
    return [domain for domain, score in scores.items() if getattr(score, name) is None]
