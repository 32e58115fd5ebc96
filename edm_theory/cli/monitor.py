"""`edm-theory monitor`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from edm_theory.cli.flags import Source, command_line, present, write
from edm_theory.site.options import MonitorOptions
from edm_train.base.console import say
from edm_train.base.destination import check_destination
from edm_train.cli.dispatch import run

DRIFT_STATUS = 3
"""1 and 2 already mean failed work and bad input."""


def command(
    ckpt: Path,
    target: str,
    options: MonitorOptions,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """Have new images drifted from the certified site, or from the sources? If so, exit with 3.

    Args:
        ckpt: A run folder. It keeps each batch's result, for the trend.
        target: A folder of new images. It needs no labels.
        out: A folder for monitor.json and monitor.png.
        json: Print the result as JSON.
    """
    check_destination(out, "monitor.json", "monitor.png")
    from edm_theory.site.monitor import monitor

    result = monitor(ckpt, target, **dict(options))
    present(result, json)
    write(result, out, "monitor")
    if not result.drift:
        return
    if not json:
        source = Source(ckpt=ckpt, target=target)
        say("\nDrift need not cost accuracy. To find out, label a sample and certify again:")
        say(command_line("edm-theory label", source, "--count", 60, "--out", "recheck.csv"))
    sys.exit(DRIFT_STATUS)


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory monitor", argv)
