"""`edm-theory lipschitz`."""

from collections.abc import Sequence
from pathlib import Path

from edm_theory.bound.options import LipschitzOptions
from edm_theory.cli.flags import Source, present, write
from edm_train.base.destination import check_destination
from edm_train.cli.dispatch import run


def command(
    source: Source,
    options: LipschitzOptions,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """How fast the model's error rises with distance, beside bounds on its Lipschitz constants.

    Args:
        out: A folder for lipschitz.json.
        json: Print the result as JSON.
    """
    from edm_theory.bound.estimate import lipschitz

    check_destination(out, "lipschitz.json")
    subject = source.open()
    result = lipschitz(subject, **dict(options))
    present(result, json, subject.caveats)
    write(result, out, "lipschitz", subject.caveats)


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory lipschitz", argv)
