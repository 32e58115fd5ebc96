"""`edm-theory radius`."""

from collections.abc import Sequence
from pathlib import Path

from edm_theory.cli.flags import Source, present, write
from edm_theory.radius.options import RadiusOptions
from edm_train.base.destination import check_destination
from edm_train.cli.dispatch import run


def command(
    source: Source,
    options: RadiusOptions,
    image_size: int | None = None,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """How the distance r from the target to the training domains changes as domains are added.

    A slow model draws less than the defaults below, to stay near a minute of one core.

    Args:
        image_size: With --data alone: the side that images are resized to, 64 by default.
        out: The folder for radius.json and radius.png. By default, the run's.
        json: Print the result as JSON.
    """
    from edm_theory.radius.estimate import radius

    files = "radius.json", "radius.png"
    check_destination(out, *files)
    subject = source.open(image_size)
    out = out or subject.origin.folder
    check_destination(out, *files)
    result = radius(subject, **dict(options))
    present(result, json, subject.caveats)

    from edm_theory.radius.figures import sample_strips

    strips = []
    if result.is_ranking:
        names = [ranked.name for ranked in result.ranking]
        strips = sample_strips(subject, result.target, names, options.seed)
    write(result, out, "radius", subject.caveats, strips=strips)


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory radius", argv)
