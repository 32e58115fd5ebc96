"""Planning the check of a stated accuracy: its threshold, and whether it is worth any label."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.stats import gamma

from edm_theory.maths.sequential import SequentialTest, longest_horizon
from edm_theory.site.sample.estimate import referral_confidence
from edm_theory.site.sample.order import sets_of
from edm_theory.site.sample.sets import is_repeat
from edm_theory.site.sample.stored import Plan, ThresholdBasis
from edm_train.base.errors import InputError
from edm_train.base.words import counted
from edm_train.features.subject import Subject
from edm_train.networks.head_problem import ENOUGH_SOURCE_ROWS
from edm_train.run.referral import Referral

REFERRED_SHARES = np.arange(16) / 20
"""The thresholds that are weighed refer these shares of the images: from none to three quarters."""
TRUST_IN_CONFIDENCE = 4
TAUGHT_ERROR_RATIO = 0.7
"""The model's own confidence weighs as much as labels with that many mistakes. A taught head is
calibrated on hard images, so it makes only this part of the mistakes that it expects. Both were
chosen on checks of blood cells."""
# The chances of passing that decide, all set by hand.
LEAST_CHANCE = 0.5
"""No check is begun that is more likely to fail than to pass."""
GOOD_CHANCE = 0.75
"""Below this, a lower accuracy is suggested that has it."""
AMPLE_CHANCE = 0.85
"""No further image is referred to gain more than this."""
NEGLIGIBLE_CHANCE = 0.05
"""Nor to gain less than this."""
LOWER_ACCURACIES = (0.99, 0.98, 0.95, 0.9, 0.85, 0.8, 0.75, 0.7, 0.6)
QUANTILES = (np.arange(20) + 0.5) / 20
"""Where the law of the error is evaluated."""


class OutOfReach(InputError):
    """A check of the stated accuracy would probably fail."""

    def __init__(self, message: str, safer_accuracy: float | None = None) -> None:
        super().__init__(message)
        self.safer_accuracy = safer_accuracy


@dataclass(frozen=True)
class Prospects:
    """What is known, before a check, of how it would go."""

    confidence: np.ndarray
    sets: np.ndarray
    """Both of the images that may be checked, in the order of the sample."""
    taught_confidence: np.ndarray
    taught_wrong: np.ndarray
    """Both of the teaching labels, by cross-validation. There may be none."""
    attempt: int = 1

    def chance(self, accuracy: float, threshold: float, with_more_images: bool = False) -> float:
        """Roughly, that of passing.

        The accepted images' error is λ times what their confidence says. λ has a gamma prior,
        which the accepted teaching labels update as Poisson counts of mistakes.
        """
        is_accepted = self.confidence >= threshold
        independent = len(np.unique(self.sets[is_accepted]))
        if not independent:
            return 0.0
        # A repeat can add a mistake, but no right answer.
        said_error = np.sum(1 - self.confidence[is_accepted]) / independent
        is_evidence = self.taught_confidence >= threshold
        shape = TRUST_IN_CONFIDENCE + self.taught_wrong[is_evidence].sum()
        prior_mean = TAUGHT_ERROR_RATIO if len(self.taught_wrong) else 1
        rate = TRUST_IN_CONFIDENCE / prior_mean + np.sum(1 - self.taught_confidence[is_evidence])
        errors = np.minimum(said_error * gamma.ppf(QUANTILES, shape) / rate, 1)

        horizon = longest_horizon(accuracy)
        if not with_more_images:
            horizon = min(horizon, independent)
        return float(_test(accuracy, horizon, self.attempt).power(1 - errors).mean())

    def best(self, accuracy: float, with_more_images: bool = False) -> tuple[float, float]:
        """The lowest threshold whose chance is ample or nearly the best, and that chance."""
        # Rounded, so that the threshold that is printed is the one that is tested.
        thresholds = np.floor(np.quantile(self.confidence, REFERRED_SHARES) * 1e4).clip(0) / 1e4
        thresholds[0] = 0
        chances = np.array([self.chance(accuracy, each, with_more_images) for each in thresholds])
        chosen = np.argmax(chances >= min(AMPLE_CHANCE, chances.max() - NEGLIGIBLE_CHANCE))
        return float(thresholds[chosen]), float(chances[chosen])

    def safer_accuracy(self, accuracy: float) -> float | None:
        """The highest round accuracy under this one that has a good chance."""
        lower = (each for each in LOWER_ACCURACIES if each < accuracy)
        return next((each for each in lower if self.best(each)[1] >= GOOD_CHANCE), None)


_test = cache(SequentialTest)


def plan(
    subject: Subject,
    target: str,
    order: np.ndarray,
    accuracy: float,
    attempt: int,
    promise: Referral | None,
) -> Plan:
    """`order` has the rows that may be checked, and `promise` is the one that stands."""
    rows = subject.rows(target)
    confidence = referral_confidence(subject, subject.logits_of(rows))
    sets = sets_of(subject, target, order)
    taught = _teaching_evidence(subject)
    most = longest_horizon(accuracy)
    of_order = _allowing_for_rounding(
        subject, order, confidence[np.searchsorted(rows, order)], most
    )
    prospects = Prospects(of_order, sets, *taught, attempt)
    _require_enough_images(target, len(np.unique(sets)), accuracy, prospects)

    is_doubtful = False
    basis: ThresholdBasis = "teaching_labels" if len(taught[0]) else "confidence"
    if promise and promise.accuracy == accuracy:  # However it goes, since it may withdraw that.
        basis = "standing_promise"
        threshold = promise.threshold
    else:
        threshold, chance = prospects.best(accuracy)
        if chance < LEAST_CHANCE:
            raise _unlikely(target, accuracy, prospects)
        is_doubtful = chance < GOOD_CHANCE

    pool, is_counted = _accepted(subject, order, sets, threshold, most)
    horizon = int(is_counted.sum())
    _require_enough_images(target, horizon, accuracy, prospects)
    return Plan(
        accuracy=accuracy,
        threshold=threshold,
        accepted_share=float(np.mean(confidence >= threshold)),
        basis=basis,
        pool=np.searchsorted(rows, pool).tolist(),
        horizon=horizon,
        uncounted=np.flatnonzero(~is_counted).tolist(),
        is_doubtful=is_doubtful,
        safer_accuracy=prospects.safer_accuracy(accuracy) if is_doubtful else None,
    )


def _allowing_for_rounding(
    subject: Subject, order: np.ndarray, confidence: np.ndarray, most: int
) -> np.ndarray:
    """Where a test may run out of images, each is as sure as in its worst precision."""
    if not 0 < len(order) * (1 - REFERRED_SHARES[-1]) < most:
        return confidence
    surest = np.argsort(-confidence)[:most]
    by_precision = subject.logits_by_precision(order[surest]).values()
    least = confidence.copy()
    least[surest] = np.min([referral_confidence(subject, each) for each in by_precision], axis=0)
    return least


def _teaching_evidence(subject: Subject) -> tuple[np.ndarray, np.ndarray]:
    """Each teaching label's confidence, and whether it is missed, by a head fitted without it."""
    model = subject.origin.model
    rows = np.flatnonzero(subject.has_use("train", "taught"))
    if model is None or not model.config.frozen or {*subject.use[rows]} != {"train", "taught"}:
        return np.zeros(0), np.zeros(0, bool)
    trained_on = replace(subject.take(rows), features=subject.features_of(rows))
    problem = trained_on.head_problem(np.arange(len(rows))).with_sources_sampled(ENOUGH_SOURCE_ROWS)
    logits = problem.taught_logits() / model.selection.temperature
    is_wrong = logits.argmax(axis=1) != problem.labels[problem.is_taught]
    is_scored = np.isfinite(logits).all(axis=1)
    return referral_confidence(subject, logits[is_scored]), is_wrong[is_scored]


def _accepted(
    subject: Subject, order: np.ndarray, sets: np.ndarray, threshold: float, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that any precision accepts, and which of them count if they are right.

    Those are accepted in every precision, and no repeats. The rows end with the `most`-th of them.
    """
    accepts = []
    for start in range(0, len(order), most):
        by_precision = subject.logits_by_precision(order[start : start + most]).values()
        confidences = [referral_confidence(subject, logits) for logits in by_precision]
        accepts.append(np.array(confidences) >= threshold)
        so_far = np.hstack(accepts)
        places = np.flatnonzero(so_far.any(axis=0))
        is_counted = so_far[:, places].all(axis=0) & ~is_repeat(sets[places])
        if is_counted.sum() >= most:
            break
    end = np.flatnonzero(is_counted)[:most].max(initial=-1) + 1
    return order[places[:end]], is_counted[:end]


def _require_enough_images(target: str, count: int, accuracy: float, prospects: Prospects) -> None:
    horizon = min(count, longest_horizon(accuracy))
    if _test(accuracy, horizon, prospects.attempt).labels_to_pass(0) is None:
        raise _out_of_reach(
            f"{target} has only {counted(count, 'independent image')} left to check this model on. "
            f"Even with no mistake, that cannot certify {100 * accuracy:g}%. Gather more images.",
            accuracy,
            prospects,
        )


def _unlikely(target: str, accuracy: float, prospects: Prospects) -> OutOfReach:
    teach = "teach it with `edm-theory label --for training`"
    cause = f"The model needs teaching first: {teach}."
    if prospects.best(accuracy, with_more_images=True)[1] >= GOOD_CHANCE:
        images = counted(len(np.unique(prospects.sets)), "independent image")
        cause = f"The model has only {images} to be checked on. Gather more, or {teach}."
    return _out_of_reach(
        f"A check of {100 * accuracy:g}% on {target} would probably fail, so no labels are asked "
        f"for. {cause}",
        accuracy,
        prospects,
    )


def _out_of_reach(why: str, accuracy: float, prospects: Prospects) -> OutOfReach:
    safer = prospects.safer_accuracy(accuracy) if len(prospects.sets) else None
    instead = "Without `accuracy`, a sample measures the model as it is."
    if safer:
        referred = np.mean(prospects.confidence < prospects.best(safer)[0])
        instead = (
            f"Or promise less: `accuracy={safer:g}` is likely to pass, with about {referred:.0%} "
            "of the images referred to a person."
        )
    return OutOfReach(f"{why} {instead}", safer)
