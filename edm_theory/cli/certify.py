"""`edm-theory certify`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from edm_theory.cli.flags import Source, command_line, present
from edm_theory.site.options import CertifyOptions, as_files
from edm_train.base.console import say
from edm_train.cli.dispatch import run

if TYPE_CHECKING:
    from edm_theory.site.certificate import Certificate


def command(source: Source, options: CertifyOptions, json: bool = False) -> None:
    """Certify a model on a site from a random sample of labels, and choose what to refer.

    Args:
        json: Print the result as JSON.
    """
    from edm_theory.site.certificate import certify

    subject = source.open(on_demand=True)
    result = certify(subject, **dict(options))
    present(result, json, subject.caveats)
    if not json:
        say(f"\nWrote the statement to sign: {result.statement}")
        _say_next_step(source, options, result)


def _say_next_step(source: Source, options: CertifyOptions, result: "Certificate") -> None:
    wanted = min(result.gaps or result.more_labels or 0, result.labels_left)
    site = ["--site", options.site] if options.site else []
    if wanted and result.threshold is None:
        what = "the images that the sample lacks" if result.gaps else "more of the sample"
        say(f"Next, label {what}: in any blank rows, or in a second file for certify too:")
        files = as_files(options.labels)
        done = ["--labels", *files] if files else []
        more = ["--count", wanted, "--out", f"check-{len(files) + 1}.csv"]
        say(command_line("edm-theory label", source, *done, *site, *more))
    elif result.withdrawn or (result.accuracy and result.threshold is None):
        say("Next, teach it more, or else ask for less:")
        say(command_line("edm-theory label", source, "--for", "training", "--out", "teach.csv"))
    elif source.ckpt:
        model = Source(ckpt=source.ckpt)
        say("Next, classify new images, and watch them for drift:")
        say(command_line("edm-train predict", model, "FOLDER", *site, "--out", "classes.csv"))
        say(command_line("edm-theory monitor", model, "--target", "FOLDER", *site))


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory certify", argv)
