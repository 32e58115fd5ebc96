"""Leave-one-domain-out heads: the head is fitted again with each source left out in turn.

Each left-out source is a rehearsal of meeting a new site. The rehearsals calibrate confidence
across domains, and measure L in error ≈ source error + L·r, where r is a domain's energy distance
from the training images.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from edm_theory.maths.energy import pairwise
from edm_train.base.errors import UnavailableError
from edm_train.features.subject import Subject
from edm_train.networks.head import Head, class_folds, fit_temperature

FEWEST_FOR_A_FORECAST = 8
"""Images of the target, and held-out images of the sources. Set by hand."""
MOST_FITTED = 10_000
"""The heads are fitted to a sample of this many training images, to bound the time."""
FITTED_PER_CLASS = 100
"""With many classes, the sample grows to this many for each. Heads that are fitted to fewer are
much weaker than the model, and their mistakes would be forecast as its own. Set by hand."""
MOST_MEASURED = 1_500
"""r compares at most this many images a side, because it needs the distance of every pair."""
MOST_HEADS = 5
"""More sources than this are left out several at a time, to bound the time."""
REACH = 2
"""The rehearsals speak for a target up to this many times as far as the farthest. Set by hand."""
NOISE_MARGIN = 3
"""A target is beyond their reach only by this many times the noise in its r. Set by hand."""


@dataclass(frozen=True)
class Rehearsal:
    source: str
    images: int
    r: float
    noise: float
    """The scale of r between like domains of these sizes."""
    error: float
    rise: float
    """How far `error` exceeds the same head's validation error on the other sources."""


@dataclass(frozen=True, repr=False)
class RehearsalNumbers:
    source_error: float
    left_out: list[Rehearsal]
    slope: float | None
    """L, the rise in error for each unit of r. It takes two sources."""
    target: str | None
    r: float | None
    estimate: float | None
    """Source error + L·r."""
    is_beyond: bool
    """Whether the target is over twice as far as any left-out source, and not by chance."""


class LeftOutHeads:
    """Heads fitted without some sources, and how they fared there.

    Images that the model was taught are in every fit, and weigh as they did in the model's.

    Attributes:
        features: A row for each of the subject's. Without features, the logits stand in.
        predicted: Each row's class under the model itself.
        source_error: The model's validation error, with every source counting equally.
        source_shares: Each class's share of the validation images.
        full_head: Fitted to every source, with its temperature calibrated on the left-out ones.
        heads: Each is fitted without one source, or a few. With one source there are none.
        left_out: How each source fared under the head that never met it.
        rehearsed: Each row's class under the head that never met its source, or −1.
    """

    def __init__(self, subject: Subject) -> None:
        logits = subject.require("logits")
        validation = subject.held_out()
        if len(subject.labels(validation)) < FEWEST_FOR_A_FORECAST:
            raise UnavailableError(
                f"This needs at least {FEWEST_FOR_A_FORECAST} held-out source images."
            )
        held_out = {source: subject.held_out(source) for source in subject.sources}
        held_out = {source: rows for source, rows in held_out.items() if len(rows)}

        self.subject = subject
        self.features = logits if subject.features is None else subject.features
        self.classes = logits.shape[1]
        self.predicted = logits.argmax(axis=1)
        self.source_error = self._mean_error(self.predicted, held_out.values())
        class_counts = np.bincount(subject.label[validation], minlength=self.classes)
        self.source_shares = class_counts / len(validation)

        is_training = subject.has_use("train") & (subject.label >= 0)
        if not is_training.any():  # The table holds only held-out rows, so some stand in.
            is_training[validation] = class_folds(subject.label[validation]) > 0
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(is_training))
        taught = np.flatnonzero(subject.use == "taught")
        most_fitted = max(MOST_FITTED, FITTED_PER_CLASS * self.classes)
        self._fitted_rows = np.append(taught, shuffled[:most_fitted])
        self._images_per_fitted_row = max(len(shuffled) / most_fitted, 1)

        # r is measured from these rows.
        self._reference_rows = np.append(taught, shuffled[:MOST_MEASURED])
        self._reference_weights = subject.head_problem(self._reference_rows).weights
        reference = self.features[self._reference_rows]
        self._reference_distances = pairwise(reference, reference)

        self.full_head = self._fit(self._fitted_rows)
        self.heads: list[Head] = []
        self.left_out: list[Rehearsal] = []
        self.rehearsed = np.full(len(subject.label), -1)
        unfitted = {source: rows[~is_training[rows]] for source, rows in held_out.items()}
        if len(set(subject.domain[shuffled])) > 1:
            temperature = self._rehearse(unfitted)
        else:
            rows = next(iter(unfitted.values()))
            validation_logits = self.full_head.logits(self.features[rows])
            temperature = fit_temperature(validation_logits, subject.label[rows])
        self.full_head = self.full_head.calibrated(temperature)

    def rehearsals(self, target: str | None) -> RehearsalNumbers:
        """L, and where the target lies on the line, if one is named."""
        slope = self._slope()
        r = None
        estimate = None
        is_beyond = False
        if target is not None:
            r, noise = self._distance(self.subject.rows(target), self.predicted)
            if slope is not None:
                estimate = min(self.source_error + slope * r, 1)
                farthest = max(rehearsal.r for rehearsal in self.left_out)
                is_beyond = r - NOISE_MARGIN * noise > REACH * farthest
        return RehearsalNumbers(
            self.source_error, self.left_out, slope, target, r, estimate, is_beyond
        )

    def _rehearse(self, validation: dict[str, np.ndarray]) -> float:
        """Fill in `heads`, `left_out` and `rehearsed`, given each source's validation rows.

        Returns the temperature that best calibrates the heads on the sources that they never met.
        """
        sources = list(validation)
        scored = {source: self._rows_to_score(source) for source in sources}
        left_out_logits = np.zeros((len(self.features), self.classes))
        for first in range(min(len(sources), MOST_HEADS)):
            absent = sources[first::MOST_HEADS]
            is_kept = ~np.isin(self.subject.domain, absent)
            head = self._fit(self._fitted_rows[is_kept[self._fitted_rows]], start=self.full_head)
            self.heads.append(head)
            logits = head.logits(self.features)
            predicted = logits.argmax(axis=1)

            kept = [rows for name, rows in validation.items() if name not in absent and len(rows)]
            kept_error = self._mean_error(predicted, kept) if kept else self.source_error
            for source in absent:
                rows = scored[source]
                left_out_logits[rows] = logits[rows]
                self.rehearsed[rows] = predicted[rows]
                error = self._mean_error(predicted, [rows])
                rise = error - kept_error
                r, noise = self._distance(rows, predicted, is_kept[self._reference_rows])
                self.left_out.append(Rehearsal(source, len(rows), r, noise, error, rise))

        every_row = np.concatenate(list(scored.values()))
        equal_by_source = np.concatenate(
            [np.full(len(rows), 1 / len(rows)) for rows in scored.values()]
        )
        labels = self.subject.label[every_row]
        return fit_temperature(left_out_logits[every_row], labels, equal_by_source)

    def _rows_to_score(self, source: str) -> np.ndarray:
        """The labelled rows on which a head without this source can be judged.

        A frozen encoder saw none of the source's images, so all of them serve. A network that was
        trained on some knows those, whichever head reads it, so only the held-out ones do.
        """
        subject = self.subject
        rows = subject.rows(source) if subject.frozen else subject.held_out(source)
        return rows[subject.label[rows] >= 0]

    def _fit(self, rows: np.ndarray, start: Head | None = None) -> Head:
        problem = self.subject.head_problem(rows)
        counts = np.where(problem.is_taught, 1, self._images_per_fitted_row)
        return replace(problem, counts=counts).solve(start)

    def _mean_error(self, predicted: np.ndarray, domains: Iterable[np.ndarray]) -> float:
        label = self.subject.label
        return float(np.mean([np.mean(predicted[rows] != label[rows]) for rows in domains]))

    def _slope(self) -> float | None:
        """L ≥ 0, by ridge regression of the rise in error on r, through the origin.

        The penalty is the noise in r. Without it, sources that are alike could give any slope.
        """
        if not self.left_out:
            return None
        r = np.array([rehearsal.r for rehearsal in self.left_out])
        noise = np.array([rehearsal.noise for rehearsal in self.left_out])
        rise = np.array([rehearsal.rise for rehearsal in self.left_out])
        denominator = r @ r + noise @ noise
        return max(float(r @ rise / denominator), 0) if denominator else 0.0

    def _distance(
        self, rows: np.ndarray, predicted: np.ndarray, is_kept: np.ndarray | bool = True
    ) -> tuple[float, float]:
        """r, and the scale of its noise between like domains.

        r is the unbiased energy distance 2·E|x − y| − E|x − x'| − E|y − y'|, from `rows` to those
        reference rows that `is_kept` marks. The reference is reweighted to the class shares that
        are predicted for `rows`, so that other shares alone put a site no farther away.
        """
        rows = np.random.default_rng(0).permutation(rows)[:MOST_MEASURED]
        features = self.features[rows]
        count = len(rows)

        labels = self.subject.label[self._reference_rows]
        weights = self._reference_weights * is_kept
        # The two small terms keep a class that is missing on either side from dividing by zero.
        predicted_counts = np.bincount(predicted[rows], minlength=self.classes) + 1e-6
        class_weights = np.bincount(labels, weights, self.classes).clip(1e-12)
        weights *= (predicted_counts / class_weights)[labels]
        weights /= weights.sum()

        across = (weights @ pairwise(self.features[self._reference_rows], features)).mean()
        within_rows = pairwise(features, features).sum() / max(count * (count - 1), 1)
        # The weight of pairs of an image with itself, which is 1 / the effective sample size.
        self_pairs = weights @ weights
        within_reference = weights @ self._reference_distances @ weights / max(1 - self_pairs, 1e-6)
        r = max(float(2 * across - within_rows - within_reference), 0)
        noise = float(within_reference * (1 / count + self_pairs))
        return r, noise


@lru_cache(maxsize=2)
def left_out_heads(subject: Subject) -> LeftOutHeads:
    """Cached for a model and its second opinion, whose heads serve all of their targets."""
    return LeftOutHeads(subject)
