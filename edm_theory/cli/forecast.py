"""`edm-theory forecast`."""

from collections.abc import Sequence
from pathlib import Path

from edm_theory.cli.flags import Source, command_line, present, write
from edm_theory.forecast.options import ForecastOptions
from edm_train.base.console import note, say
from edm_train.base.destination import check_destination
from edm_train.cli.dispatch import run


def command(
    source: Source, options: ForecastOptions, out: Path | None = None, json: bool = False
) -> None:
    """How well the model will do on the target, with a range. It needs no target label.

    Args:
        out: A folder for forecast.json and forecast.png.
        json: Print the result as JSON.
    """
    from edm_theory.forecast.estimate import forecast

    check_destination(out, "forecast.json", "forecast.png")
    subject = source.open()
    result = forecast(subject, **dict(options))
    present(result, json, subject.caveats)
    write(result, out, "forecast", subject.caveats)

    show = note if json else say
    if result.range_kind == "certified":
        label_flags = ["--labels", *options.labels] if options.labels else []
        show("\nFor a statement to sign:")
        show(command_line("edm-theory certify", source, *label_flags))
    else:
        show("\nFor a guarantee, label a random sample:")
        show(command_line("edm-theory label", source, "--out", "check.csv"))


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory forecast", argv)
