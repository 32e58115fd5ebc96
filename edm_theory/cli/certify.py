"""`edm-theory certify`."""

from collections.abc import Sequence
from pathlib import Path

from edm_theory.cli.flags import Source, command_line, present
from edm_train.base.console import say
from edm_train.cli.dispatch import run


def command(
    source: Source,
    labels: tuple[Path, ...] = (),
    accuracy: float | None = None,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """Certify a model on a site from a random sample of labels, and choose what to refer.

    Args:
        labels: The files from `edm-theory label`, filled in.
        accuracy: How often accepted images must be right, such as 0.9. The threshold of confidence
            that achieves it is kept with the run, for `predict` and `export`.
        out: The statement to sign, ending in .html, or a folder for it. By default, the run's.
        json: Print the result as JSON.
    """
    from edm_theory.site.certificate import certify

    subject = source.open(on_demand=True)
    result = certify(subject, labels, accuracy=accuracy, out=out)
    present(result, json, subject.caveats)
    if json:
        return
    say(f"\nWrote the statement to sign: {result.statement}")
    count = result.gaps or result.more_labels
    if count and result.labels - result.gaps + count <= result.images:
        what = "the images that the sample lacks" if result.gaps else "more of the sample"
        say(f"Next, label {what}, and certify with both files:")
        done = ["--labels", *labels] if labels else []
        more = "--count", count, "--out", f"check-{len(labels) + 1}.csv"
        say(command_line("edm-theory label", source, *done, *more))
    elif accuracy and result.threshold is None:
        say("Next, teach it more, or else ask for less:")
        say(command_line("edm-theory label", source, "--for", "training", "--out", "teach.csv"))
    elif source.ckpt:
        model = Source(ckpt=source.ckpt)
        say("Next, classify new images, and watch them for drift:")
        say(command_line("edm-train predict", model, "FOLDER", "--out", "classes.csv"))
        say(command_line("edm-theory monitor", model, "--target", "FOLDER"))


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory certify", argv)
