"""`edm-theory label`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import tyro

from edm_theory.cli.flags import Source, command_line
from edm_theory.common.results import record
from edm_train.base.console import say
from edm_train.cli.dispatch import print_json, run


def command(
    source: Source,
    purpose: Annotated[Literal["checking", "training"], tyro.conf.arg(name="for")] = "checking",
    count: int | None = None,
    out: Path = Path("to-label.csv"),
    labels: tuple[Path, ...] = (),
    seed: int = 0,
    json: bool = False,
) -> None:
    """Pick images of the target for you to label.

    Args:
        purpose: Checking draws a random sample, for `certify`. Training picks what teaches most.
        count: How many images. By default, 50 for checking and 20 for training.
        out: The table to fill in. Its contact sheet goes beside it, ending in .html.
        labels: Files that you have filled in already. The new one goes on from them.
        seed: Which sample, from 0 to 99.
        json: Print the result as JSON.
    """
    from edm_theory.site.picking import label
    from edm_train.base.words import counted

    subject = source.open(on_demand=True)
    picked = label(subject, count, purpose=purpose, labels=labels, out=out, seed=seed)
    site, sheet = (
        subject.pick_target(None),
        out.with_suffix(".html") if subject.origin.pictures else None,
    )
    if json:
        found = {"target": site, "count": len(picked), "table": out, "sheet": sheet}
        return print_json(record(found | {"purpose": purpose}))
    how = "that teach most" if purpose == "training" else "at random"
    say(f"Picked {counted(len(picked), 'image')} of {site} {how}.")
    look = f"Look at them in {sheet}, and fill" if sheet else "Fill"
    say(f"{look} in the column 'label' of {out}. Then run:")
    if purpose == "checking":
        say(command_line("edm-theory certify", source, "--labels", *labels, out, "--accuracy", 0.9))
    elif subject.origin.model:
        # A few labels are best spent on the head alone, which also takes only seconds.
        frozen = [] if subject.origin.model.config.frozen else ["--frozen"]
        files = "--labels", *labels, out, "--out", next_run(subject.origin.model.folder)
        say(command_line("edm-train fit", source, *frozen, *files))
    else:
        say("  your own training, with these labels added")


def next_run(folder: Path) -> Path:
    """An unused folder beside a run: runs/first-2, and after that runs/first-3."""
    stem, _, number = folder.name.rpartition("-")
    stem, number = (stem, number) if stem and number.isdecimal() else (folder.name, "1")
    following = folder.with_name(f"{stem}-{int(number) + 1}")
    return next_run(following) if following.exists() else following


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory label", argv)
