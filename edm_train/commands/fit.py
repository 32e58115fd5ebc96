"""`edm-train fit`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from edm_train.commands.dispatch import print_json, with_flags
from edm_train.commands.flags import flag, parse_run_flags
from edm_train.console import say
from edm_train.errors import InputError

if TYPE_CHECKING:
    from edm_train.model import Model


def main(argv: Sequence[str]) -> None:
    config, own = parse_run_flags(
        argv,
        "edm-train fit",
        "Train on the source domains, select on their validation images, and score the target. "
        "Run again, it resumes.",
        out=flag(Path, "The run's folder.", "(required)"),
        json=flag(bool, "Print the result as JSON."),
    )
    if "out" not in own:
        raise InputError("Give --out, the folder to write the run into.")
    from edm_train.data.discover import open_catalog

    # New data is listed first, to show progress or a mistake at once: torch takes seconds to load.
    is_new = not (config.from_run or (own["out"] / "config.json").exists())
    catalog = open_catalog(config.data, config.read_options) if is_new else None
    from edm_train.training.processes import is_leader
    from edm_train.training.trainer import fit

    model = fit(config, own["out"], catalog)
    if is_leader() and own.get("json"):
        print_json(model.result)
    elif is_leader():
        say(with_flags(model, ["json"]))
        say(f"The run is in {own['out']}. {_next_step(model)}")


def _next_step(model: "Model") -> str:
    taught = model.teaching
    if not model.targets:
        why, words = "classify new images", "edm-train predict FOLDER --out classes.csv"
    elif taught and taught.more_helps:
        why, words = (
            "label more",
            f"edm-theory label --for training --count 20 --out after-{taught.labels}.csv",
        )
    elif model.target_labels:
        why, words = "label a sample to certify", "edm-theory label --count 60 --out check.csv"
    elif model.target_accuracy is None:
        why, words = "see what to expect on the target", "edm-theory forecast"
    else:
        why, words = "see each domain and class", "edm-train evaluate"
    tool, command, *rest = words.split()
    return f"Next, {why}:\n  {shlex.join([tool, command, '--ckpt', str(model.folder), *rest])}"
