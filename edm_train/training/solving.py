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
"""Of every cross-validation here: the customary number."""
ENOUGH_TO_CALIBRATE = 500
"""With fewer validation images, training images help to fit the temperature. Set by hand."""
FEATURES_PER_STYLE = 16
"""One style direction at most is removed for this many features, so that hundreds of sources
leave most directions to the classes. Set by hand."""
SOURCES_IN_CALIBRATION = 5
"""When the temperature is fitted to a target's labels, all of source validation weighs as much as
this many of them. It steadies a handful of labels, and many outweigh it. Set by hand."""
LEAST_SQUARES_CUTOFF = 1e-4
"""Relative singular values below this are rounding. The centred indicators always have one."""
WEAKEST_STYLE = 1e-3
"""A direction that is smaller than this share of the largest is no style. Set by hand."""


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
        parts = sources.training_parts
        rows, labels = stacked(parts)
        device = network.head.weight.device
        inputs = upload(np.concatenate([table[rows] for table in tables]), device)
        features, *copies = np.split(network.backbone(inputs).cpu().numpy(), len(tables))
        originals = problem_of(parts, features, network.architecture.num_classes, weighting)
        self.is_taught = originals.is_taught.any()
        if weighting.is_open and not self.is_taught:
            styles = _styles(features, labels, originals.domains)
            features = _projected_off(styles, features)
            copies = [_projected_off(styles, copy) for copy in copies]
            originals = replace(originals, features=features)
        problem = originals.with_augmentations(copies)

        folds = group_folds(labels, sources.clusters[rows], FOLDS)
        if penalty is None and not self.is_taught:
            # Leave whole sources out where that can work, since the head must serve a new domain.
            shares_classes = weighting.is_open or share_classes(labels, originals.domains)
            by_source = len(sources.train) > 1 and shares_classes
            left_out = np.tile(originals.domains % FOLDS if by_source else folds, len(tables))
            penalty = choose_penalty(
                problem.features, problem.labels, problem.classes, left_out, problem.weights
            )
        self.problem = replace(problem, penalty=penalty)
        self.head = self.problem.solve()
        self.loss = cross_entropy(self.head.logits(features), labels, originals.weights)

        self.image_count = len(rows)
        if self.is_taught:  # Calibrate on the target's images: fold -1 is never held out.
            folds = np.where(originals.is_taught, folds, -1)
        self.calibration_folds = np.tile(folds, len(tables))
        variance = float(problem.features.var(axis=0).sum())
        self.decay = self.head.penalty * variance / problem.weights.sum()
        """The weight decay that does to a batch's mean loss what the penalty does to the sum."""
        self._penalised: list[tuple[Tensor, Tensor | float]] = []
        """Each parameter, with the value that the penalty pulls it towards."""

    @torch.no_grad()
    def start(self, network: Classifier) -> None:
        """Give `network` this head, and from now on penalise it and its adapter alike."""
        if network.neck is None and network.architecture.num_classes == self.problem.classes:
            network.set_head(self.head)
            self._penalised.append((network.head.weight, 0.0))
            for parameter in network.backbone.parameters():
                self._penalised.append((parameter, parameter.detach().clone()))

    @torch.no_grad()
    def penalise(self, learning_rate: float) -> None:
        """Add the penalty's gradient, so that further steps leave ERM's solution as it is."""
        decay = min(self.decay, 0.5 / learning_rate)  # Any more would make momentum diverge.
        for parameter, anchor in self._penalised:
            if parameter.grad is not None:
                parameter.grad.add_(parameter - anchor, alpha=decay)

    def temperature(self, logits: np.ndarray, labels: np.ndarray, is_unseen: bool) -> float:
        """From validation's `logits`, and cross-validated ones of the images that were trained on.

        Those are the target's if it has labels. Otherwise they are the sources', if validation is
        small and `is_unseen` says that the encoder itself never trained on them.
        """
        if not self.is_taught and (len(labels) >= ENOUGH_TO_CALIBRATE or not is_unseen):
            return fit_temperature(logits, labels)
        held_out = self.problem.held_out_logits(self.calibration_folds)
        rows = np.flatnonzero(np.isfinite(held_out[: self.image_count, 0]))
        weight = SOURCES_IN_CALIBRATION / len(labels) if self.is_taught else 1
        return fit_temperature(
            np.concatenate([logits, held_out[rows]]),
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
    """Whether most classes are in several sources, as leaving a source out requires."""
    classes_of_pairs, _ = np.unique([labels, domains], axis=1)
    sources_per_class = np.bincount(classes_of_pairs)
    return bool(np.mean(sources_per_class[sources_per_class > 0] > 1) > 0.5)


def _styles(features: np.ndarray, labels: np.ndarray, domains: np.ndarray) -> np.ndarray:
    """Orthonormal rows: the main directions in which the sources differ within a class.

    In the open setting, a class that one source alone has would be learnt as that source's style.
    A head that is solved without these directions has no weight along them.
    """
    # Regress the features on indicators of the source, with a fixed effect for each class. Then
    # take the principal directions of the sources' offsets.
    indicators = np.eye(domains.max() + 1, dtype=np.float32)[domains]
    for label in np.unique(labels):
        indicators[labels == label] -= indicators[labels == label].mean(axis=0)
    offsets = np.linalg.lstsq(indicators, features, rcond=LEAST_SQUARES_CUTOFF)[0]
    _, singular_values, directions = np.linalg.svd(offsets, full_matrices=False)
    is_style = singular_values > WEAKEST_STYLE * singular_values[0]
    return directions[is_style][: features.shape[1] // FEATURES_PER_STYLE]


def _projected_off(directions: np.ndarray, features: np.ndarray) -> np.ndarray:
    return features - features @ directions.T @ directions
