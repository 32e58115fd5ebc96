"""What watches a run: TensorBoard, Weights & Biases, and a trial's curve on its targets."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from os import environ
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from edm_train.base.errors import InputError
from edm_train.base.files import read_json, write_json, write_text
from edm_train.base.randomness import stream
from edm_train.config import Config
from edm_train.config.formats import FORMAT_VERSION
from edm_train.data.catalog import UNLABELLED
from edm_train.data.partition import Part, shuffled
from edm_train.data.run_data import RunData
from edm_train.data.spelling import unsigned
from edm_train.run.folder import RunFolder
from edm_train.run.result import CurvePoint, RunResult, TargetAccuracy
from edm_train.training.selection import Evaluation, Selector

Writer = Callable[[int, Mapping[str, float]], None]
"""Takes a step, and numbers by name."""

SCORES = (
    *("val_accuracy", "selected_step", "target_accuracy"),
    *("h_score", "h_score_oracle", "unknown_accuracy", "auroc"),
)


class Logs:
    """A callback for the loop."""

    def __init__(self, writers: list[Writer]) -> None:
        self.writers = writers

    def __call__(self, evaluation: Evaluation) -> None:
        by_domain = evaluation.val_accuracy_by_domain
        values = {
            "train/loss": evaluation.train_loss,
            "val/accuracy": evaluation.val_accuracy,
            "val/loss": evaluation.val_loss,
            **{f"val_accuracy_by_domain/{name}": value for name, value in by_domain.items()},
        }
        for write in self.writers:
            write(evaluation.step, values)

    def finish(self, result: RunResult) -> None:
        scores = {name: getattr(result, name) for name in SCORES}
        values = {f"result/{name}": value for name, value in scores.items() if value is not None}
        for write in self.writers:
            write(result.config["steps"], values)


@contextmanager
def open_logs(config: Config, folder: Path, leads: bool) -> Iterator[Logs]:
    """Only the leading process writes."""
    openers = {"tensorboard": _tensorboard, "wandb": _wandb}
    with ExitStack() as stack:
        names = dict.fromkeys(config.log if leads else ())
        yield Logs([stack.enter_context(openers[name](config, folder)) for name in names])


@contextmanager
def _tensorboard(config: Config, folder: Path) -> Iterator[Writer]:
    from torch.utils.tensorboard import SummaryWriter

    opened: list[SummaryWriter] = []
    with ExitStack() as stack:

        def write(step: int, values: Mapping[str, float]) -> None:
            if not opened:
                # A resumed run repeats the evaluations since its last save. Opening at the first
                # write tells us their first step, from which TensorBoard drops the old ones.
                purged = step if "train/loss" in values else None
                events = SummaryWriter(str(folder / "tensorboard"), purge_step=purged)
                opened.append(stack.enter_context(events))
            for name, value in values.items():
                opened[0].add_scalar(name, value, step)
            opened[0].flush()

        yield write


@contextmanager
def _wandb(config: Config, folder: Path) -> Iterator[Writer]:
    import wandb

    name_file = folder / "wandb-id.txt"  # So that a resumed run continues its own charts.
    if not name_file.exists():
        write_text(name_file, uuid.uuid4().hex[:16])
    try:
        run = wandb.init(
            project=environ.get("WANDB_PROJECT", "edm"),
            name=environ.get("WANDB_NAME", "/".join(folder.resolve().parts[-2:])),
            id=name_file.read_text().strip(),
            dir=folder,
            config=config.model_dump(mode="json"),
            resume="allow",
            reinit="create_new",
        )
    except wandb.Error as error:
        raise InputError(
            f"Weights & Biases did not start: {error}\nRun `wandb login` or set WANDB_MODE=offline."
        ) from error
    with run:
        yield lambda step, values: run.log(dict(values), step=step)


class TargetCurve:
    """A trial's accuracy on its targets at every evaluation, for `results --select` to read.

    It only writes a file, so nothing in training can depend on it.
    """

    def __init__(self, selector: Selector, data: RunData, folder: RunFolder) -> None:
        self.selector = selector
        self.data = data
        self.path = folder.path / "target-curve.json"

    def __call__(self, evaluation: Evaluation) -> None:
        if self.selector.swad:
            return
        # A resumed run repeats the evaluations since its last save.
        earlier = [point for point in self._stored() if point.step < evaluation.step]
        points = [*earlier, self._measure(evaluation.step, evaluation.val_accuracy)]
        write_json(self.path, {"format_version": FORMAT_VERSION, "points": points})

    def points(self) -> list[CurvePoint]:
        """After training. SWAD has only one candidate: its average, which is made at the end."""
        chosen = self.selector.best.selection
        if self.selector.swad and chosen:
            return [self._measure(chosen.step, chosen.val_accuracy)]
        return self._stored()

    def _stored(self) -> list[CurvePoint]:
        stored = read_json(self.path, FORMAT_VERSION)["points"] if self.path.exists() else []
        return TypeAdapter(list[CurvePoint]).validate_python(stored)

    def _measure(self, step: int, val_accuracy: float) -> CurvePoint:
        parts = [part.take(part.labels != UNLABELLED) for part in self.data.test]
        parts = [part for part in parts if len(part) > 1]
        logits_by_part = self.selector.logits(self.selector.candidate, parts, "Scoring the target")
        pairs = zip(parts, logits_by_part, strict=True)
        targets = {part.domain: self._accuracy(part, logits) for part, logits in pairs}
        return CurvePoint(step, val_accuracy, targets)

    def _accuracy(self, part: Part, logits: np.ndarray) -> TargetAccuracy:
        task = self.data.task
        is_right = logits.argmax(axis=1) == part.labels
        held_out = min(max(round(task.val_fraction * len(part)), 1), len(part) - 1)
        order = shuffled(len(part), stream(task.split_seed, "oracle", unsigned(part.domain)))
        return TargetAccuracy(
            whole=float(is_right.mean()),
            validation=float(is_right[order[:held_out]].mean()),
            test=float(is_right[order[held_out:]].mean()),
        )
