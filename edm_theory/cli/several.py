"""What the commands that take several models share."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import tyro

from edm_theory.cli.flags import Source
from edm_train.cli.dispatch import MODEL_FLAGS, gathered, run

if TYPE_CHECKING:
    from edm_train.features.subject import Subject


@tyro.conf.configure(tyro.conf.arg(name="input"))  # The title of these flags in --help.
@dataclass(frozen=True)
class SeveralModels:
    """What to analyse."""

    ckpt: tuple[Path, ...] = ()
    """Run folders or checkpoint files."""
    features: tuple[Path, ...] = ()
    """.npz files of features, from any model."""
    data: str | None = None
    """Where the runs' data has moved."""
    target: str | None = None
    """One of the runs' targets, or a new folder of images. By default, every target."""
    device: str = "auto"
    """auto, cpu, cuda or cuda:INDEX."""

    def open(self, sources: tuple[str, ...] = (), plugin: Path | None = None) -> list[Subject]:
        """The runs, and then the features files."""
        shared = Source(target=self.target, device=self.device, sources=sources, plugin=plugin)
        models = [replace(shared, ckpt=path, data=self.data) for path in self.ckpt]
        models += [replace(shared, features=path) for path in self.features]
        # Given no model, an empty `Source` refuses in the same words as the other commands.
        return [model.open() for model in models or [Source()]]


def run_on_several(command: Callable[..., None], prog: str, argv: Sequence[str] | None) -> None:
    """As `run`, but `--ckpt A --ckpt B` means `--ckpt A B` instead of being refused."""
    words = sys.argv[1:] if argv is None else argv
    run(command, prog, gathered(words, MODEL_FLAGS))
