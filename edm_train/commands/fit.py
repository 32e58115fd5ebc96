"""`edm-train fit`."""

from collections.abc import Sequence
from pathlib import Path

from edm_train.commands.dispatch import print_json
from edm_train.commands.flags import flag, parse_run_flags
from edm_train.commands.summary import print_targets
from edm_train.console import say
from edm_train.data.discover import open_catalog
from edm_train.errors import InputError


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
    # Listing comes first so that it shows progress at once: torch takes seconds to import.
    catalog = open_catalog(config.data, config.read_options)
    from edm_train.training.processes import is_leader
    from edm_train.training.trainer import fit

    result = fit(config, own["out"], catalog)
    if not is_leader():
        return
    if own.get("json"):
        print_json(result)
        return
    say(f"Source validation accuracy: {result.val_accuracy:.1%} (step {result.selected_step})")
    print_targets(result.target_scores, result.threshold)
    if result.config.get("target_informed"):
        say("Its settings were chosen with the target's images, so this is no blind test.")
    say(f"The run is in {own['out']}")
