"""The flags that the commands share, and how a result leaves them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from pydantic_core import to_jsonable_python

from edm_theory.theme import save, with_caveats
from edm_train.commands.dispatch import print_json
from edm_train.console import note, say
from edm_train.destination import check_destination as check_destination
from edm_train.errors import InputError
from edm_train.features.file import from_features
from edm_train.features.runs import from_checkpoint, from_data
from edm_train.features.subject import Subject
from edm_train.files import write_json
from edm_train.plugins import load_plugin
from edm_train.tables import Table, print_tables

FORMAT_VERSION = 1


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

    def open(self, image_size: int | None = None) -> Subject:
        if self.features and (self.ckpt or self.data):
            raise InputError("--features stands in for both --ckpt and --data. Give it alone.")
        if image_size is not None and (self.ckpt or self.features):
            raise InputError("The model fixes the image size. Drop --image-size.")
        if self.plugin:
            load_plugin(self.plugin)
        domains: dict[str, Any] = {"target": self.target, "sources": self.sources}
        if self.ckpt:
            return from_checkpoint(self.ckpt, data=self.data, device=self.device, **domains)
        if self.features:
            return from_features(self.features, **domains)
        if not self.data:
            raise InputError("Say what to analyse: --ckpt RUN, or --features F.npz.")
        size: dict[str, Any] = {} if image_size is None else {"image_size": image_size}
        return from_data(self.data, **domains, **size)


def record(result: Any, caveats: Sequence[str] = ()) -> dict[str, Any]:
    covers = {"caveats": [*caveats]} if caveats else {}
    return {"format_version": FORMAT_VERSION} | to_jsonable_python(result) | covers


def show(result: Any, tables: Iterable[Table], json: bool, caveats: Sequence[str] = ()) -> None:
    """The subject's `caveats` go to standard output, so that they stay with the numbers."""
    if json:
        print_json(record(result, caveats))
        return
    for caveat in caveats:
        say(caveat)
    print_tables(list(tables))


def store(
    result: Any,
    figure: Callable[[Any], Figure] | None,
    out: Path | None,
    name: str,
    caveats: Sequence[str] = (),
) -> None:
    """Write NAME.json and NAME.png into the folder `out`, if there is one."""
    if out is None:
        return
    write_json(out / f"{name}.json", record(result, caveats))
    if figure is not None:
        save(with_caveats(figure(result), caveats), out / f"{name}.png")
    note(f"Wrote {out / name}.json" + (f" and {out / name}.png" if figure else ""))
