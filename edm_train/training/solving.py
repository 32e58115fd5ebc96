"""Solving a frozen run's head, which is where ERM ends and every other method begins."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from edm_train.base.devices import upload
from edm_train.data.partition import Part, stacked
from edm_train.data.run_data import Sources
from edm_train.networks.classifier import Classifier
from edm_train.networks.head import (
    choose_penalty,
    cross_entropy,
    fit_temperature,
    group_folds,
)
from edm_train.networks.head_problem import HeadProblem, Weighting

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
        weighting: Weighting,
        penalty: float | None,
    ) -> None:
        """`tables` has the encoder's features by store row: of the images, then of each view."""
        parts, device = sources.training_parts, network.head.weight.device
        rows, labels = stacked(parts)
        inputs = upload(np.concatenate([table[rows] for table in tables]), device)
        features, *copies = np.split(network.backbone(inputs).cpu().numpy(), len(tables))
        images = problem_of(parts, features, network.architecture.num_classes, weighting)
        self.is_taught = images.is_taught.any()
        if weighting.is_open and not self.is_taught:
            styles = _styles(features, labels, images.domains)
            features, *copies = (some - some @ styles.T @ styles for some in (features, *copies))
            images = replace(images, features=features)
        problem = images.with_augmentations(copies)

        folds = group_folds(labels, sources.clusters[rows], FOLDS)
        if penalty is None and not self.is_taught:
            shares_classes = weighting.is_open or share_classes(labels, images.domains)
            by_source = len(sources.train) > 1 and shares_classes
            left_out = np.tile(images.domains % FOLDS if by_source else folds, len(tables))
            penalty = choose_penalty(
                problem.features, problem.labels, problem.classes, left_out, problem.weights
            )
        self.problem = replace(problem, penalty=penalty)
        self.head = self.problem.solve()
        self.loss = cross_entropy(self.head.logits(features), labels, images.weights)

        self.images = len(rows)
        if self.is_taught:  # Only the target's images then say how confident to be.
            folds = np.where(images.is_taught, folds, -1)
        self.calibration_folds = np.tile(folds, len(tables))
        variance = float(problem.features.var(axis=0).sum())
        self.decay = self.head.penalty * variance / problem.weights.sum()
        """The weight decay that does to a batch's mean loss what the penalty does to the sum."""
        self._pulled: list[tuple[Tensor, Tensor | float]] = []

    @torch.no_grad()
    def start(self, network: Classifier) -> None:
        """Give `network` this head, and from now on penalise it and its adapter alike."""
        if network.neck is None and network.architecture.num_classes == self.problem.classes:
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
        if not self.is_taught and (len(labels) >= ENOUGH_TO_CALIBRATE or not is_unseen):
            return fit_temperature(logits, labels)
        more = self.problem.held_out_logits(self.calibration_folds)
        rows = np.flatnonzero(np.isfinite(more[: self.images, 0]))
        weight = SOURCES_IN_CALIBRATION / len(labels) if self.is_taught else 1
        return fit_temperature(
            np.concatenate([logits, more[rows]]),
            np.concatenate([labels, self.problem.labels[rows]]),
            np.concatenate([np.full(len(labels), weight), np.ones(len(rows))]),
        )


def problem_of(
    parts: Sequence[Part], features: np.ndarray, classes: int, weighting: Weighting
) -> HeadProblem:
    """`features` has a row for each image of the parts. Domains are numbered by their part."""
    sizes = [len(part) for part in parts]
    return HeadProblem(
        features=features,
        labels=stacked(parts)[1],
        domains=np.repeat(np.arange(len(parts)), sizes),
        is_taught=np.repeat([part.use == "taught" for part in parts], sizes),
        classes=classes,
        weighting=weighting,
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
