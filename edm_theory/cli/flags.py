"""The flags that the commands share, and how a result leaves them.

Every `--help` imports this, so anything heavy is imported where it is used.
"""

from __future__ import annotations

import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tyro

from edm_theory.common.options import FLAGS
from edm_theory.common.results import record, tables
from edm_train.base.console import print_frame, say
from edm_train.base.errors import InputError
from edm_train.base.files import write_json
from edm_train.cli.dispatch import print_json
from edm_train.config.messages import with_flags

if TYPE_CHECKING:
    from edm_train.base.display import Result
    from edm_train.features.subject import Subject

log = logging.getLogger(__name__)


@tyro.conf.configure(tyro.conf.arg(name="input"))  # The title of these flags in --help.
@dataclass(frozen=True)
class Source:
    """What to analyse."""

    ckpt: Path | None = None
    """A run folder or a checkpoint file."""
    features: Path | None = None
    """In place of --ckpt: an .npz file of features, from any model."""
    data: str | None = None
    """Where the run's data has moved. Style space needs only this, without --ckpt."""
    target: str | None = None
    """One of the run's targets, or a new folder of images, labelled or not."""
    device: str = "auto"
    """auto, cpu, cuda or cuda:INDEX."""
    sources: tuple[str, ...] = ()
    """Which source domains to analyse. By default, all."""
    plugin: Path | None = None
    """A Python file that registers augmentations of your own."""

    def open(self, image_size: int | None = None, on_demand: bool = False) -> Subject:
        if self.features and (self.ckpt or self.data):
            raise InputError("--features stands in for both --ckpt and --data. Give it alone.")
        if not (self.features or self.ckpt or self.data):
            raise InputError("Say what to analyse: --ckpt RUN, or --features F.npz.")
        if image_size is not None and (self.ckpt or self.features):
            raise InputError("The model fixes the image size. Drop --image-size.")
        if self.plugin:
            from edm_train.base.plugins import load_plugin

            load_plugin(self.plugin)
        domains: dict[str, Any] = {"target": self.target, "sources": self.sources}
        if self.features:
            from edm_train.features.file import from_features

            return from_features(self.features, **domains)
        from edm_train.features.runs import from_checkpoint, from_data

        if self.ckpt:
            return from_checkpoint(
                self.ckpt, data=self.data, device=self.device, on_demand=on_demand, **domains
            )
        size: dict[str, Any] = {} if image_size is None else {"image_size": image_size}
        return from_data(str(self.data), **domains, **size)


def command_line(program: str, source: Source, *words: object) -> str:
    """A command on the same model and target, to paste."""
    given = {
        "--from" if program.endswith("fit") else "--ckpt": source.ckpt,
        "--features": source.features,
        "--data": source.data,
        "--target": source.target,
    }
    flags: list[object] = []
    for flag, value in given.items():
        if value is not None:
            flags += [flag, value]
    return f"  {program} {shlex.join(map(str, [*flags, *words]))}"


def tell(text: object) -> None:
    """Print a result's words, with arguments spelled as flags."""
    say(with_flags(text, FLAGS))


def present(result: Result, json: bool, caveats: Sequence[str] = ()) -> None:
    """Print the answer and its tables. Caveats go to standard output too, to stay with them."""
    if json:
        print_json(record(result, caveats))
        return
    for line in (result, *caveats):
        tell(line)
    for title, frame in tables(result).items():
        if len(frame):
            say("")
            print_frame(frame, title)
        for note in frame.attrs.get("notes", ()):
            tell(note)


def write(
    result: Result, out: Path | None, name: str, caveats: Sequence[str] = (), **plotting: Any
) -> None:
    """Write NAME.json, and NAME.png if the result has a figure, into `out` if there is one."""
    if out is None:
        return
    json_path = out / f"{name}.json"
    write_json(json_path, record(result, caveats))
    if not hasattr(result, "plot"):
        log.info("Wrote %s", json_path)
        return
    from edm_theory.common.theme import save, with_caveats

    figure_path = json_path.with_suffix(".png")
    save(with_caveats(result.plot(**plotting), caveats), figure_path)
    log.info("Wrote %s and %s", json_path, figure_path)
