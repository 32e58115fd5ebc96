"""`edm-theory report`."""

from collections.abc import Sequence
from pathlib import Path

from edm_theory.cli.flags import tell
from edm_theory.cli.several import SeveralModels, run_on_several
from edm_theory.common.results import record
from edm_theory.report.options import ReportOptions
from edm_train.base.console import say
from edm_train.cli.dispatch import print_json


def command(
    models: SeveralModels,
    options: ReportOptions,
    sources: tuple[str, ...] = (),
    plugin: Path | None = None,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """How well each model will do on its target and what to do next, then the theory.

    The answer is printed at once. The page is one HTML file that needs no network.

    Args:
        sources: Which source domains to analyse. By default, all.
        plugin: A Python file that registers augmentations of your own.
        out: An .html file, or a folder for report.html. By default, the first run's folder.
        json: Print every result as JSON.
    """
    subjects = models.open(sources, plugin)
    from edm_theory.report.write import write_report

    out = out or subjects[0].origin.folder
    path = out if out.suffix.lower() in (".html", ".htm") else out / "report.html"
    report = write_report(subjects, path, announce=None if json else tell, **dict(options))
    if json:
        print_json(record(report))
    else:
        say(f"Report: {report.path}")


def main(argv: Sequence[str] | None = None) -> None:
    run_on_several(command, "edm-theory report", argv)
