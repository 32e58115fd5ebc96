"""`edm-train fit`."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from edm_train.base.console import say
from edm_train.base.errors import InputError
from edm_train.cli.dispatch import print_json
from edm_train.cli.flags import flag, parse_run_flags
from edm_train.config.messages import with_flags

if TYPE_CHECKING:
    from edm_train.run.model import Model


def main(argv: Sequence[str]) -> None:
    config, flags = parse_run_flags(
        argv,
        "edm-train fit",
        "Train on the source domains, select on their validation images, and score the target. "
        "Run again, it resumes.",
        out=flag(Path, "The run's folder.", "(required)"),
        json=flag(bool, "Print the result as JSON."),
    )
    if "out" not in flags:
        raise InputError("Give --out, the folder to write the run into.")
    from edm_train.data.layouts.discover import open_catalog

    # New data is listed first, to show progress or a mistake at once: torch takes seconds to load.
    is_new = not (config.from_run or (flags["out"] / "config.json").exists())
    catalog = open_catalog(config.data, config.read_options) if is_new else None
    from edm_train.training.processes import is_leader
    from edm_train.training.trainer import fit

    model = fit(config, flags["out"], catalog)
    if is_leader() and flags.get("json"):
        print_json(model.result)
    elif is_leader():
        say(with_flags(model))
        say(f"The run is in {flags['out']}. " + "\n".join(_next_steps(model)))


def _next_steps(model: "Model") -> Iterator[str]:
    def step(why: str, command: str) -> str:
        tool, name, *rest = command.split()
        return f"{why}:\n  {shlex.join([tool, name, '--ckpt', str(model.folder), *rest])}"

    check = "edm-theory label --accuracy 0.9 --count 60 --out check.csv"
    if not model.targets:
        yield step("Next, classify new images", "edm-train predict FOLDER --out classes.csv")
    elif model.teaching and model.teaching.more_helps:
        more = f"edm-theory label --for training --count 20 --out after-{model.teaching.labels}.csv"
        yield step("Next, label more", more)
        yield step("Or stop teaching, and label a sample to certify", check)
    elif model.target_labels:
        yield step("Next, label a sample to certify", check)
    elif model.target_accuracy is None:
        yield step("Next, see what to expect on the target", "edm-theory report")
    else:
        yield step("Next, see each domain and class", "edm-train evaluate")
