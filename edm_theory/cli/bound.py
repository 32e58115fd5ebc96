"""`edm-theory bound`."""

from collections.abc import Sequence
from pathlib import Path

from edm_theory.bound.options import BoundOptions
from edm_theory.cli.flags import Source, present, write
from edm_train.base.destination import check_destination
from edm_train.cli.dispatch import run


def command(
    source: Source,
    options: BoundOptions,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """The paper's Theorem 1, as printed and as proved, beside source error + L·r with L measured.

    It also bounds the accuracy in synthetic styles and, with many labelled targets, in one more
    domain like them.

    Args:
        out: A folder for bound.json and bound.png.
        json: Print the result as JSON.
    """
    from edm_theory.bound.estimate import bound

    check_destination(out, "bound.json", "bound.png")
    subject = source.open()
    result = bound(subject, **dict(options))
    present(result, json, subject.caveats)
    write(result, out, "bound", subject.caveats)


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory bound", argv)
