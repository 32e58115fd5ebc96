"""`edm-theory label`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edm_theory.cli.flags import Source, command_line
from edm_theory.common.results import record
from edm_theory.site.options import LabelOptions, as_files
from edm_train.base.console import say
from edm_train.base.words import counted
from edm_train.cli.dispatch import print_json, run

if TYPE_CHECKING:
    from edm_theory.site.sample.stored import Plan
    from edm_train.features.subject import Subject

USUAL_ACCURACY = 0.9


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
        return print_json(record(found | {"purpose": options.purpose} | _planned(picked.attrs)))
    how = "that teach most" if options.purpose == "training" else "at random"
    say(f"Picked {counted(len(picked), 'image')} of {site} {how}.")
    for line in picked.attrs["notes"]:
        say(line)
    opening = f"Look at them in {sheet}, and fill" if sheet else "Fill"
    say(f"{opening} in the column 'label' of {out}. Then run:")
    say(_next_command(source, subject, options, out, picked.attrs["plan"]))


def _next_command(
    source: Source, subject: "Subject", options: LabelOptions, table: Path, plan: "Plan | None"
) -> str:
    labels = ["--labels", *as_files(options.labels), table]
    if options.purpose == "checking":
        if options.site:
            labels += ["--site", options.site]
        return command_line(
            "edm-theory certify", source, *labels, *_accuracy(subject, options, plan)
        )
    model = subject.origin.model
    if model is None:
        return "  your own training, with these labels added"
    # A few labels are best spent on the head alone, which also takes only seconds.
    frozen = [] if model.config.frozen else ["--frozen"]
    return command_line("edm-train fit", source, *frozen, *labels, "--out", next_run(model.folder))


def _accuracy(subject: "Subject", options: LabelOptions, plan: "Plan | None") -> list[object]:
    """The flag for the plan's accuracy, or else for that of a promise which was withdrawn."""
    from edm_theory.site.sample.stored import stored_certificates

    if plan:
        return ["--accuracy", plan.accuracy]
    certificate = stored_certificates(subject).get(options.site or subject.pick_target(None))
    if not (certificate and certificate.referral):
        return ["--accuracy", USUAL_ACCURACY]
    # Labels that only test a standing promise are no attempt at a new one.
    return [] if certificate.promise else ["--accuracy", certificate.referral.accuracy]


def _planned(attributes: dict[str, Any]) -> dict[str, Any]:
    plan = attributes["plan"]
    names = "accuracy", "threshold", "accepted_share"
    return {name: getattr(plan, name, None) for name in names} | {"notes": attributes["notes"]}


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
