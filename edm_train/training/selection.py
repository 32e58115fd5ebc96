"""Choosing the weights to keep. It is given source validation images, and no target's."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from edm_train.base.console import progress
from edm_train.base.errors import RunError
from edm_train.data.partition import Part, stacked
from edm_train.data.run_data import Sources
from edm_train.networks.classifier import Network, empty_network, place
from edm_train.networks.extraction import Extractor, Images
from edm_train.networks.head import USUAL_PENALTY, fit_temperature
from edm_train.run.checkpoint import Selection, is_checkpoint
from edm_train.run.logits import answers, measure_close_call
from edm_train.run.scores import (
    classes_never_right,
    margin,
    mean_over_domains,
    rejection_threshold,
    score,
)
from edm_train.training.averaging import (
    EMA,
    SWAD,
    Weights,
    recompute_batchnorm,
    set_parameters,
    snapshot,
)
from edm_train.training.step import Learner

SWAD_STEPS_PER_BATCHNORM_BATCH = 24  # The reference's 500 batches, at the paper's 12,000 steps.
SWAD_LEAST_BATCHNORM_BATCHES = 10
MOST_TO_CALIBRATE = 5_000


@dataclass(frozen=True)
class Evaluation:
    """A line of `metrics.jsonl`. Validation figures are unweighted means over the sources."""

    step: int
    train_loss: float
    val_accuracy: float
    val_loss: float
    val_accuracy_by_domain: dict[str, float]


class Best:
    """The weights chosen so far."""

    def __init__(self) -> None:
        self.weights: Weights = {}
        self.selection: Selection | None = None

    def state_dict(self) -> Weights:
        return self.weights

    def load_state_dict(self, stored: Mapping[str, Tensor]) -> None:
        self.weights = dict(stored)


class Selector:
    def __init__(self, learner: Learner, sources: Sources, classes: Sequence[str]) -> None:
        self.learner, self.sources, self.classes = learner, sources, classes
        self.config, self.network = learner.config, learner.method.network
        self.history: list[Evaluation] = []
        self.best = Best()
        average = self.config.average if learner.needs_steps else "none"
        self.swad = SWAD() if average == "swad" else None
        self.keeps_last = bool(learner.solved) and not self.swad
        """Steps from a solved head converge, so choosing among them would only choose noise."""
        self.compares_start = bool(self.config.from_run) and not (
            len(sources.taught) or self.swad or self.keeps_last
        )
        self.ema = None
        self.candidate = self.network
        if average == "ema":
            self.candidate = empty_network(self.network.architecture)
            place(self.candidate, learner.device)
            self.ema = EMA(self.candidate, self.config.ema_decay)

    def after_step(self, index: int) -> None:
        if self.ema:
            self.ema.update(self.network, is_first=index == 0)
        if self.swad:
            self.swad.update(self.network.parameters())

    def evaluate(self, step: int, train_loss: float) -> bool:
        """Score the weights after `step` steps, and say whether they are the new best."""
        selection, by_domain = self._validate(self.candidate, step)
        accuracy, loss = selection.val_accuracy, selection.val_loss
        self.history.append(Evaluation(step, train_loss, accuracy, loss, by_domain))
        if self.swad:
            self.swad.end_segment([line.val_loss for line in self.history])
        best = self.best.selection
        if best and not self.keeps_last and _rank(selection) <= _rank(best):
            return False
        self.best.weights, self.best.selection = snapshot(self.candidate), selection
        return True

    def evaluate_start(self) -> None:
        """Make another run's weights a candidate, so that training on cannot end up worse."""
        if self.compares_start:
            self.best.selection, _ = self._validate(self.network, 0)
            self.best.weights = snapshot(self.network)

    def finish(self) -> None:
        """Leave the learner's network with the chosen weights, calibrated."""
        if self.swad:
            self._choose_average(self.swad)
        if self.best.selection:
            self.network.load_state_dict(self.best.weights)
            self.network.calibrate(self.best.selection.temperature)
            close_call = self._close_call(Extractor.of(self.network.eval()))
            self.best.selection = replace(self.best.selection, close_call=close_call)

    def _choose_average(self, swad: SWAD) -> None:
        steps = self.config.steps
        count = max(steps // SWAD_STEPS_PER_BATCHNORM_BATCH, SWAD_LEAST_BATCHNORM_BATCHES)
        batches = (self.learner.batch(steps + extra).images for extra in range(count))
        if not self.learner.processes.leads:
            deque(batches, maxlen=0)  # EDM waits for every process's share of each batch.
            return
        set_parameters(self.network, swad.average([line.val_loss for line in self.history]))
        self.learner.seed_torch(steps)
        recompute_batchnorm(self.network, batches)
        self.best.selection, _ = self._validate(self.network, steps)
        self.best.weights = snapshot(self.network)

    def logits(
        self, network: Network, parts: Sequence[Part], label: str, final: Selection | None = None
    ) -> list[np.ndarray]:
        """Each part's logits, with `predict`'s answers. `final` is the network's finished one."""
        if not parts:
            return []
        extractor = Extractor.of(network.eval(), is_final=final is not None)
        close_call = final.close_call if final else self._close_call(extractor)
        rules = [final.rejection.rejects] if final else []
        images = Images.of(self.sources.store, stacked(parts)[0])
        with progress(label, len(images)) as advance:
            logits = answers(extractor, images, close_call, *rules, advance=advance)
        self.learner.method.train()
        return np.split(logits, np.cumsum([*map(len, parts)])[:-1])

    def _close_call(self, extractor: Extractor) -> float:
        validation = Images.of(self.sources.store, stacked(self.sources.val)[0])
        return measure_close_call(extractor, validation)

    def _validate(self, network: Network, step: int) -> tuple[Selection, dict[str, float]]:
        logits = self.logits(network, self.sources.val, "Validating")
        if not all(np.isfinite(values).all() for values in logits):
            raise Diverged(f"The network's outputs are not finite after step {step}.")
        pairs = zip(logits, self.sources.val, strict=True)
        scores = {part.domain: score(values, part, self.classes) for values, part in pairs}
        by_domain = {domain: result.accuracy or 0.0 for domain, result in scores.items()}
        loss = sum(result.loss or 0.0 for result in scores.values()) / len(scores)
        pooled, is_open = np.concatenate(logits), self.config.setting == "open"
        temperature = self._temperature(pooled, stacked(self.sources.val)[1])
        count = 1 if self.keeps_last else math.ceil(self.config.steps / self.config.eval_every)
        balanced = mean_over_domains(scores.values(), "balanced_accuracy")
        return Selection(
            step=step,
            val_accuracy=sum(by_domain.values()) / len(scores),
            val_loss=loss,
            threshold=rejection_threshold(pooled / temperature) if is_open else None,
            margin_threshold=rejection_threshold(pooled / temperature, margin) if is_open else None,
            compared=(count * (count + 1) // 2 if self.swad else count) + self.compares_start,
            val_balanced_accuracy=balanced if self.config.balance else None,
            never_right=classes_never_right(scores.values()),
            temperature=temperature,
            penalty=self.learner.solved.head.penalty if self.learner.solved else USUAL_PENALTY,
        ), by_domain

    def _temperature(self, logits: np.ndarray, labels: np.ndarray) -> float:
        some = slice(None, None, math.ceil(len(labels) / MOST_TO_CALIBRATE))
        if self.learner.solved and not self.learner.needs_steps:
            is_unseen = not (self.config.from_run or is_checkpoint(self.config.weights))
            return self.learner.solved.temperature(logits[some], labels[some], is_unseen)
        return fit_temperature(logits[some], labels[some])


def _rank(selection: Selection) -> tuple[float, float]:
    balanced = selection.val_balanced_accuracy
    return selection.val_accuracy if balanced is None else balanced, -selection.val_loss


class Diverged(RunError):
    pass
