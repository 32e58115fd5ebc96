"""Choosing the weights to keep. It is given source validation images, and no target's."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from edm_train.base.console import progress
from edm_train.base.errors import RunError
from edm_train.config import Config
from edm_train.data.partition import Part, Task, stacked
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

SWAD_STEPS_PER_BATCHNORM_BATCH = 24
"""Gives the reference implementation's 500 batches at the paper's 12,000 steps."""
SWAD_LEAST_BATCHNORM_BATCHES = 10
"""So that a short run's statistics do not rest on a batch or two. Set by hand."""
MOST_TO_CALIBRATE = 5_000
"""The most validation images that a temperature is fitted to, to bound its cost. Set by hand."""


@dataclass(frozen=True, kw_only=True)
class Criteria:
    """What selection needs to know of a run's settings."""

    steps: int
    evaluations: int
    average: str
    ema_decay: float
    balance: bool
    is_open: bool
    has_start: bool
    """Whether the weights begin as another run's."""
    backbone_is_trained: bool
    """Whether the backbone comes from one of our runs, and so may have seen the sources."""

    @classmethod
    def of(cls, config: Config) -> "Criteria":
        return cls(
            steps=config.steps,
            evaluations=math.ceil(config.steps / config.eval_every),
            average=config.average,
            ema_decay=config.ema_decay,
            balance=config.balance,
            is_open=config.setting == "open",
            has_start=bool(config.from_run),
            backbone_is_trained=bool(config.from_run) or is_checkpoint(config.weights),
        )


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
    def __init__(self, learner: Learner, sources: Sources, task: Task, criteria: Criteria) -> None:
        self.learner = learner
        self.sources = sources
        self.task = task
        self.criteria = criteria
        self.network = learner.method.network
        self.history: list[Evaluation] = []
        self.best = Best()
        average = criteria.average if learner.needs_steps else "none"
        self.swad = SWAD() if average == "swad" else None
        self.keeps_last = bool(learner.solved) and not self.swad
        """Steps from a solved head converge, so choosing among them would only choose noise."""
        self.compares_start = criteria.has_start and not (
            len(sources.taught) or self.swad or self.keeps_last
        )
        self.ema = None
        self.candidate = self.network
        if average == "ema":
            self.candidate = empty_network(self.network.architecture)
            place(self.candidate, learner.device)
            self.ema = EMA(self.candidate, criteria.ema_decay)

    def after_step(self, index: int) -> None:
        if self.ema:
            self.ema.update(self.network, is_first=index == 0)
        if self.swad:
            self.swad.update(self.network.parameters())

    def evaluate(self, step: int, train_loss: float) -> bool:
        """Score the weights after `step` steps, and say whether they are the new best."""
        selection, by_domain = self._validate(self.candidate, step)
        self.history.append(
            Evaluation(step, train_loss, selection.val_accuracy, selection.val_loss, by_domain)
        )
        if self.swad:
            self.swad.end_segment([line.val_loss for line in self.history])
        best = self.best.selection
        if best and not self.keeps_last and _rank(selection) <= _rank(best):
            return False
        self.best.weights = snapshot(self.candidate)
        self.best.selection = selection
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
        steps = self.criteria.steps
        count = max(steps // SWAD_STEPS_PER_BATCHNORM_BATCH, SWAD_LEAST_BATCHNORM_BATCHES)
        batches = (self.learner.batch(steps + extra).images for extra in range(count))
        if not self.learner.processes.leads:
            # Draw the batches and drop them, since EDM waits for every process's share of each.
            deque(batches, maxlen=0)
            return
        set_parameters(self.network, swad.average([line.val_loss for line in self.history]))
        self.learner.seed_torch(steps)
        recompute_batchnorm(self.network, batches)
        self.best.selection, _ = self._validate(self.network, steps)
        self.best.weights = snapshot(self.network)

    def logits(
        self, network: Network, parts: Sequence[Part], label: str, final: Selection | None = None
    ) -> list[np.ndarray]:
        """Each part's logits, which give the answers that `predict` would.

        Once training has ended, `final` is the selection that the network was calibrated by.
        """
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
        """The network as a candidate for selection, and its accuracy on each source."""
        logits_by_part = self.logits(network, self.sources.val, "Validating")
        pooled = np.concatenate(logits_by_part)
        if not np.isfinite(pooled).all():
            raise Diverged(f"The network's outputs are not finite after step {step}.")
        pairs = zip(logits_by_part, self.sources.val, strict=True)
        scores = {part.domain: score(logits, part, self.task.classes) for logits, part in pairs}
        by_domain = {domain: result.accuracy or 0.0 for domain, result in scores.items()}
        balanced = mean_over_domains(scores.values(), "balanced_accuracy")
        temperature = self._temperature(pooled, stacked(self.sources.val)[1])
        margin_threshold = None
        if self.criteria.is_open:
            margin_threshold = rejection_threshold(margin(pooled / temperature))
        selection = Selection(
            step=step,
            val_accuracy=sum(by_domain.values()) / len(scores),
            val_loss=sum(result.loss or 0.0 for result in scores.values()) / len(scores),
            margin_threshold=margin_threshold,
            compared=self._candidates(),
            val_balanced_accuracy=balanced if self.criteria.balance else None,
            never_right=classes_never_right(scores.values()),
            temperature=temperature,
            penalty=self.learner.solved.head.penalty if self.learner.solved else USUAL_PENALTY,
            none_class=self.task.none_class,
        )
        return selection, by_domain

    def _candidates(self) -> int:
        """How many sets of weights the whole run chooses among."""
        count = 1 if self.keeps_last else self.criteria.evaluations
        if self.swad:  # Its valley may be any stretch of consecutive segments.
            count = count * (count + 1) // 2
        return count + self.compares_start

    def _temperature(self, logits: np.ndarray, labels: np.ndarray) -> float:
        """Temperature scaling (Guo et al. 2017), on an evenly spaced sample of validation."""
        sample = slice(None, None, math.ceil(len(labels) / MOST_TO_CALIBRATE))
        if self.learner.solved and not self.learner.needs_steps:
            is_unseen = not self.criteria.backbone_is_trained
            return self.learner.solved.temperature(logits[sample], labels[sample], is_unseen)
        return fit_temperature(logits[sample], labels[sample])


def _rank(selection: Selection) -> tuple[float, float]:
    """Greater is better: accuracy decides, and the loss breaks ties."""
    balanced = selection.val_balanced_accuracy
    accuracy = selection.val_accuracy if balanced is None else balanced
    return accuracy, -selection.val_loss


class Diverged(RunError):
    """The loss, the weights or the outputs are no longer finite."""
