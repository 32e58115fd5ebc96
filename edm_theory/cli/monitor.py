"""`edm-theory monitor`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from edm_theory.cli.flags import Source, command_line, present, write
from edm_theory.site.options import MonitorOptions
from edm_train.base.console import say
from edm_train.base.destination import check_destination
from edm_train.base.errors import InputError
from edm_train.cli.dispatch import run

RECHECK_LABELS = 60
SPOT_CHECK_LABELS = 30
"""Both set by hand."""


def command(
    ckpt: Path,
    target: str,
    options: MonitorOptions,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """Have new images drifted from the certified site, or from the sources? If so, exit with 3.

    It also exits with 3 if the site's promise was withdrawn.

    Args:
        ckpt: A run folder. It keeps each batch's result, for the trend.
        target: A folder of new images. It needs no labels.
        out: A folder for monitor.json and monitor.png.
        json: Print the result as JSON.
    """
    check_destination(out, "monitor.json", "monitor.png")
    from edm_theory.site.monitor import monitor
    from edm_train.run.referral import ALARM_STATUS

    result = monitor(ckpt, target, **dict(options))
    present(result, json)
    write(result, out, "monitor")
    is_alarming = result.drift or result.withdrawn
    if result.is_incomplete and not is_alarming:
        raise InputError(f"{result.unreadable:,} files of {target} are unreadable. Mend them.")
    if not json:
        if is_alarming:
            say("\nTo find out what the accuracy is now, label a sample and certify again:")
        else:
            say("\nFor what cannot be seen without labels, label a spot check now and then:")
        count = RECHECK_LABELS if is_alarming else SPOT_CHECK_LABELS
        site = ["--site", result.site] if result.site else []
        # With the accuracy, the check can renew the promise. A small batch could only withdraw it.
        can_renew = result.drift and result.accuracy and result.images >= RECHECK_LABELS
        promise = ["--accuracy", result.accuracy] if can_renew else []
        words = [*site, *promise, "--count", count, "--out", "recheck.csv"]
        say(command_line("edm-theory label", Source(ckpt=ckpt, target=target), *words))
    if is_alarming:
        sys.exit(ALARM_STATUS)


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory monitor", argv)
