"""`edm-theory distances`."""

from collections.abc import Sequence
from pathlib import Path

from edm_theory.cli.flags import Source, present, write
from edm_theory.distances.options import DistancesOptions
from edm_train.base.destination import check_destination
from edm_train.cli.dispatch import run


def command(
    source: Source,
    options: DistancesOptions,
    image_size: int | None = None,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """The distance between every two domains, beside each domain's distance from itself.

    Args:
        image_size: With --data alone: the side that images are resized to, 64 by default.
        out: A folder for distances.json and distances.png.
        json: Print the result as JSON.
    """
    from edm_theory.distances.estimate import distances

    check_destination(out, "distances.json", "distances.png")
    subject = source.open(image_size)
    result = distances(subject, **dict(options))
    present(result, json, subject.caveats)
    write(result, out, "distances", subject.caveats)


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory distances", argv)
