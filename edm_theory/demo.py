"""`edm-theory demo`."""

from collections.abc import Sequence
from pathlib import Path

from edm_theory.estimates.radius import radius_tables
from edm_theory.estimates.radius_figures import radius_figure
from edm_theory.flags import record, show, store
from edm_theory.reporting.old import print_answers, write_report
from edm_train.commands.dispatch import print_json, run
from edm_train.config import Config
from edm_train.console import note, say
from edm_train.features.runs import from_checkpoint
from edm_train.training.trainer import fit

TARGET = "faded"


def command(out: Path = Path("runs/demo"), device: str = "auto", json: bool = False) -> None:
    """Train a tiny network with EDM on the built-in digits, then analyse it. Needs no network.

    Args:
        out: The run folder, which also gets the radius's figure and the report.
        device: auto, cpu, cuda or cuda:INDEX.
        json: Print every result as JSON.
    """
    note(f"The digits are real handwriting; their four domains are simulated. Target: {TARGET}.")
    fit(Config(data="digits", target=(TARGET,), preset="demo", augment="edm", device=device), out)
    report = write_report([from_checkpoint(out, device=device)], out / "report.html")
    (analysis,) = report.analyses
    assert analysis.radius is not None
    store(analysis.radius, radius_figure, out, "radius")
    if json:
        print_json(record(report))
        return
    show(analysis.radius, radius_tables(analysis.radius), json=False)
    print_answers(report)
    say(f"Open the report: {report.path}")


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory demo", argv)


if __name__ == "__main__":
    main()
