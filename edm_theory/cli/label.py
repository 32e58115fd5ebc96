"""`edm-theory label`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from edm_theory.cli.flags import Source, command_line
from edm_theory.common.results import record
from edm_theory.site.options import LabelOptions, as_files
from edm_train.base.console import say
from edm_train.base.words import counted
from edm_train.cli.dispatch import print_json, run

if TYPE_CHECKING:
    from edm_train.features.subject import Subject


def command(
    source: Source, options: LabelOptions, out: Path = Path("to-label.csv"), json: bool = False
) -> None:
    """Pick images of the target for you to label.

    Args:
        out: The table to fill in. Its contact sheet goes beside it, ending in .html.
        json: Print the result as JSON.
    """
    from edm_theory.site.picking import label

    subject = source.open(on_demand=True)
    picked = label(subject, out=out, **dict(options))
    site = subject.pick_target(None)
    sheet = out.with_suffix(".html") if subject.origin.pictures else None
    if json:
        found = {"target": site, "count": len(picked), "table": out, "sheet": sheet}
        return print_json(record(found | {"purpose": options.purpose}))
    how = "that teach most" if options.purpose == "training" else "at random"
    say(f"Picked {counted(len(picked), 'image')} of {site} {how}.")
    opening = f"Look at them in {sheet}, and fill" if sheet else "Fill"
    say(f"{opening} in the column 'label' of {out}. Then run:")
    say(_next_command(source, subject, options, out))


def _next_command(source: Source, subject: "Subject", options: LabelOptions, table: Path) -> str:
    labels = ["--labels", *as_files(options.labels), table]
    if options.purpose == "checking":
        return command_line("edm-theory certify", source, *labels, "--accuracy", 0.9)
    model = subject.origin.model
    if model is None:
        return "  your own training, with these labels added"
    # A few labels are best spent on the head alone, which also takes only seconds.
    frozen = [] if model.config.frozen else ["--frozen"]
    return command_line("edm-train fit", source, *frozen, *labels, "--out", next_run(model.folder))


def next_run(folder: Path) -> Path:
    """An unused folder beside a run: runs/first-2, and after that runs/first-3."""
    stem, _, number = folder.name.rpartition("-")
    if stem and number.isdecimal():
        following = folder.with_name(f"{stem}-{int(number) + 1}")
    else:
        following = folder.with_name(f"{folder.name}-2")
    return next_run(following) if following.exists() else following


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory label", argv)
