"""`--log`: each evaluation, and then the result, sent to TensorBoard or Weights & Biases."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from os import environ
from pathlib import Path

from edm_train.config import Config
from edm_train.errors import InputError
from edm_train.files import write_text
from edm_train.runs.result import Result
from edm_train.training.selection import Evaluation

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

    def finish(self, result: Result) -> None:
        values = {f"result/{n}": v for n in SCORES if (v := getattr(result, n)) is not None}
        for write in self.writers:
            write(result.config["steps"], values)


def require_loggers(config: Config) -> None:
    for name in config.log:
        if find_spec(name) is None:
            raise InputError(f"--log {name} needs a package that is missing: pip install {name}")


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
                # Opened late, so as to hide just the evaluations that a resumed run repeats.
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
