"""Solving a frozen run's head, which is where ERM ends and every other method begins."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from edm_train.data.partition import Part, stacked
from edm_train.data.run_data import Sources
from edm_train.devices import upload
from edm_train.head import (
    TEACHING_PENALTY,
    choose_penalty,
    cross_entropy,
    fit_head,
    fit_temperature,
    group_folds,
    held_out_logits,
    teaching_weights,
)
from edm_train.models.networks import Classifier

FOLDS = 5
ENOUGH_TO_CALIBRATE = 500
FEATURES_PER_STYLE = 16
"""So that hundreds of sources leave most directions to the classes."""
SOURCES_IN_CALIBRATION = 5
"""Beside a target's labels, source validation counts as this many: it only steadies a few."""


class SolvedHead:
    """The logistic regression on the training images, and on any augmented copies of them."""

    @torch.no_grad()
    def __init__(
        self,
        network: Classifier,
        sources: Sources,
        tables: Sequence[np.ndarray],
        balance: bool,
        penalty: float | None,
        is_open: bool,
    ) -> None:
        """`tables` has the encoder's features by store row: of the images, then of each view."""
        rows, labels = stacked(sources.train)
        domains = np.repeat(np.arange(len(sources.train)), [len(part) for part in sources.train])
        self.classes, self.images = network.architecture.num_classes, len(rows)
        self.taught = domains == len(sources.val)
        weights = np.concatenate([drawn_weights(part, balance) for part in sources.train])
        if is_blind_and_open := is_open and not sources.labelled:
            weights /= np.bincount(labels, weights)[labels]  # Or shared classes outweigh the rest.
        for role in (self.taught, ~self.taught):
            weights[role] *= role.sum() / (weights[role].sum() or 1)
        if sources.labelled:
            weights *= teaching_weights(self.taught, self.classes)
        folds = group_folds(labels, sources.groups[rows], FOLDS)

        # As in a batch, the images weigh as much as all their copies.
        views, device = len(tables) - 1, network.head.weight.device
        shares = [0.5, *[0.5 / views] * views] if views else [1.0]
        inputs = upload(np.concatenate([table[rows] for table in tables]), device)
        features = network.backbone(inputs).cpu().numpy()
        if is_blind_and_open:
            styles = _styles(features[: len(rows)], labels, domains)
            features = features - features @ styles.T @ styles
        self.problem = features, np.tile(labels, len(tables)), self.classes
        self.weights = np.outer(shares, weights).ravel()
        self.folds = np.tile(np.where(self.taught | (not sources.labelled), folds, -1), len(tables))
        if penalty is None and sources.labelled:
            penalty = TEACHING_PENALTY
        elif penalty is None:
            by_source = domains.any() and (is_open or share_classes(labels, domains))
            left_out = np.tile(domains % FOLDS if by_source else folds, len(tables))
            penalty = choose_penalty(*self.problem, left_out, self.weights)
        self.head = fit_head(*self.problem, self.weights, penalty)
        self.loss = cross_entropy(self.head.logits(features[: len(rows)]), labels, weights)
        self.decay = penalty * float(features.var(axis=0).sum()) / self.weights.sum()
        """The weight decay that does to a batch's mean loss what the penalty does to the sum."""
        self._pulled: list[tuple[Tensor, Tensor | float]] = []

    @torch.no_grad()
    def start(self, network: Classifier) -> None:
        """Give `network` this head, and from now on penalise it and its adapter alike."""
        if network.neck is None and network.architecture.num_classes == self.classes:
            network.set_head(self.head)
            self._pulled.append((network.head.weight, 0.0))
            self._pulled += [(own, own.detach().clone()) for own in network.backbone.parameters()]

    @torch.no_grad()
    def penalise(self, learning_rate: float) -> None:
        """Add the penalty's gradient, so that further steps leave ERM's solution as it is."""
        decay = min(self.decay, 0.5 / learning_rate)  # Any more would make momentum diverge.
        for parameter, rest in self._pulled:
            if parameter.grad is not None:
                parameter.grad.add_(parameter - rest, alpha=decay)

    def temperature(self, logits: np.ndarray, labels: np.ndarray, is_unseen: bool) -> float:
        """From validation's `logits`, and cross-validated ones of the images that were trained on.

        Those are the target's if it has labels. Otherwise they are the sources', if validation is
        small and `is_unseen` says that the encoder itself never trained on them.
        """
        if not self.taught.any() and (len(labels) >= ENOUGH_TO_CALIBRATE or not is_unseen):
            return fit_temperature(logits, labels)
        more = held_out_logits(*self.problem, self.folds, self.weights, self.head.penalty)
        rows = np.flatnonzero(np.isfinite(more[: self.images, 0]))
        weight = SOURCES_IN_CALIBRATION / len(labels) if self.taught.any() else 1
        return fit_temperature(
            np.concatenate([logits, more[rows]]),
            np.concatenate([labels, self.problem[1][rows]]),
            np.concatenate([np.full(len(labels), weight), np.ones(len(rows))]),
        )


def share_classes(labels: np.ndarray, domains: np.ndarray) -> bool:
    """Whether most classes are in several sources. A left-out source tells nothing of the rest."""
    sources_with = np.bincount(np.unique([labels, domains], axis=1)[0])
    return bool(np.mean(sources_with[sources_with > 0] > 1) > 0.5)


def _styles(features: np.ndarray, labels: np.ndarray, domains: np.ndarray) -> np.ndarray:
    """Orthonormal rows: the main directions in which the sources differ within a class.

    In the open setting, a class that one source alone has would be learnt as that source's style.
    A head that is solved without these directions has no weight along them.
    """
    members = np.eye(domains.max() + 1, dtype=np.float32)[domains]
    for label in np.unique(labels):
        members[labels == label] -= members[labels == label].mean(axis=0)
    offsets = np.linalg.lstsq(members, features, rcond=1e-4)[0]
    _, sizes, directions = np.linalg.svd(offsets, full_matrices=False)
    return directions[sizes > 1e-3 * sizes[0]][: features.shape[1] // FEATURES_PER_STYLE]


def drawn_weights(part: Part, balance: bool) -> np.ndarray:
    """As often as a batch would draw each image: every source alike, and with `balance` class."""
    weights = 1 / np.bincount(part.labels)[part.labels] if balance else np.ones(len(part))
    return weights / weights.sum()
