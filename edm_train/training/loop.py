"""The training loop: restore, step, evaluate, save."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from edm_train.base.console import progress
from edm_train.run.checkpoint import Description, Selection, save_checkpoint
from edm_train.run.folder import RunFolder
from edm_train.training.selection import Diverged, Evaluation, Selector
from edm_train.training.step import Learner

log = logging.getLogger(__name__)

GPU_STEPS_PER_CHECK = 25
"""Reading the loss waits for the GPU, so it is read only this often."""

Callback = Callable[[Evaluation], object]
"""Called after each evaluation, once its checkpoint and metrics are on disk."""


class Loop:
    def __init__(
        self,
        learner: Learner,
        selector: Selector,
        folder: RunFolder,
        description: Description,
        *,
        steps: int,
        eval_every: int,
        save_interval: float,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self.learner = learner
        self.selector = selector
        self.folder = folder
        self.description = description
        self.steps = steps
        self.eval_every = eval_every
        self.save_interval = save_interval
        self.callbacks = [self._log_evaluation, *callbacks]
        self.processes = learner.processes
        self.first_step = self.next_step = -learner.method.preparation_steps
        self.loss_sum = torch.zeros((), device=learner.device)
        """Since the last evaluation."""
        self.step_seconds = 0.0
        self.last_save = -math.inf

    @property
    def step_ms(self) -> float:
        """The mean time of a step, once the run has ended."""
        return 1e3 * self.step_seconds / (self.steps - self.first_step)

    def run(self) -> None:
        if self.learner.needs_steps:
            self._train()
        elif self.processes.leads and self.learner.solved:
            self._record(self.steps, self.learner.solved.loss)
        self.selector.finish()
        self._save_best(finished=True)

    def _train(self) -> None:
        self._restore()
        if self.next_step == self.first_step:
            self.learner.probe()
            if self.processes.leads:
                self.selector.evaluate_start()
        steps = self.steps
        check_every = GPU_STEPS_PER_CHECK if self.learner.device.type == "cuda" else 1
        shown = progress("Training", steps - self.first_step, self.next_step - self.first_step)
        stops = False
        with _deferred_signals() as signals, shown as advance:
            while self.next_step < steps:
                started = time.perf_counter()
                self._step()
                evaluates = self.next_step % self.eval_every == 0 or self.next_step == steps
                checks = evaluates or self.next_step % check_every == 0
                stops = checks and self._check(signals)
                self.step_seconds += time.perf_counter() - started
                advance(1)
                if evaluates:
                    self._evaluate()
                due = time.monotonic() - self.last_save >= self.save_interval
                if stops or (evaluates and due) or self.next_step == steps:
                    self._save()
                if stops:
                    log.info(f"Saved at step {self.next_step}. Run the same command to resume.")
                    break
        if stops:
            raise KeyboardInterrupt  # Another process took the signal, or a handler swallowed it.

    def _step(self) -> None:
        self.loss_sum += self.learner.step(self.next_step)
        if self.next_step >= 0 and self.processes.leads:
            self.selector.after_step(self.next_step)
        self.next_step += 1

    def _check(self, signals: list[int]) -> bool:
        """Raise on a non-finite loss, and say whether any process was asked to stop."""
        shared = torch.stack([self.loss_sum, torch.full_like(self.loss_sum, len(signals))])
        self.processes.average([shared])
        self.loss_sum = shared[0]
        loss, signalled = shared.tolist()
        if not math.isfinite(loss):
            raise Diverged(f"The loss is not finite at step {self.next_step}.")
        return signalled > 0

    def _evaluate(self) -> None:
        total = self.loss_sum.item()
        self.loss_sum = torch.zeros_like(self.loss_sum)
        if self.next_step <= 0 or not self.processes.leads:
            return
        history = self.selector.history
        last_evaluated = history[-1].step if history else 0
        self._record(self.next_step, total / (self.next_step - last_evaluated))

    def _record(self, step: int, train_loss: float) -> None:
        if self.selector.evaluate(step, train_loss):
            self._save_best()
        history = self.selector.history
        self.folder.write_metrics(history)
        for callback in self.callbacks:
            callback(history[-1])

    def _log_evaluation(self, evaluation: Evaluation) -> None:
        best = self.selector.best.selection
        solved = self.learner.solved
        done = f"Step {evaluation.step}/{self.steps}"
        if solved and not self.learner.needs_steps:
            done = f"Solved with penalty {solved.head.penalty:g}"
        mark = " (best)" if best and best.step == evaluation.step and not solved else ""
        log.info(
            f"{done}: training loss {evaluation.train_loss:.3f}, source validation "
            f"{evaluation.val_accuracy:.1%}{mark}"
        )

    def _parts(self) -> dict[str, Any]:
        """Everything with a `state_dict` of tensors."""
        parts = {
            "method": self.learner.method,
            "optimizer": self.learner.optimizer,
            "edm": self.learner.edm,
            "ema": self.selector.ema,
            "swad": self.selector.swad,
            "best": self.selector.best,
        }
        return {name: part for name, part in parts.items() if part is not None}

    def _save(self) -> None:
        if not self.processes.leads:
            return
        if not all(tensor.isfinite().all() for tensor in self.learner.method.parameters()):
            raise Diverged(f"The weights are not finite after step {self.next_step}.")
        tensors = {
            f"{prefix}.{name}": tensor
            for prefix, part in self._parts().items()
            for name, tensor in part.state_dict().items()
        }
        rest = {
            "next_step": self.next_step,
            "loss_sum": self.loss_sum.item(),
            "step_seconds": self.step_seconds,
            "history": self.selector.history,
            "selection": self.selector.best.selection,
        }
        self.folder.save_state(self.next_step - self.first_step, tensors, rest)
        self.last_save = time.monotonic()

    def _restore(self) -> None:
        state = self.folder.load_state()
        if not state:
            return
        tensors, rest = state
        for prefix, part in self._parts().items():
            of_part = {
                name.removeprefix(f"{prefix}."): tensor.to(self.learner.device)
                for name, tensor in tensors.items()
                if name.startswith(f"{prefix}.")
            }
            part.load_state_dict(of_part)
        self.next_step = rest["next_step"]
        self.step_seconds = rest["step_seconds"]
        self.loss_sum.fill_(rest["loss_sum"])
        self.selector.history = [Evaluation(**line) for line in rest["history"]]
        self.selector.best.selection = rest["selection"] and Selection(**rest["selection"])
        log.info(f"Resuming from step {self.next_step}.")

    def _save_best(self, finished: bool = False) -> None:
        best = self.selector.best
        if best.selection and self.processes.leads:
            save_checkpoint(
                self.folder.best, best.weights, self.description, best.selection, finished
            )


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Hold back Ctrl-C and SIGTERM until the block ends. A second Ctrl-C acts at once."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return

    def hold(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    previous = {number: signal.signal(number, hold) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
