"""`edm-theory lipschitz`."""

from collections.abc import Sequence
from pathlib import Path

from edm_theory.flags import Source, present, write
from edm_train.commands.dispatch import run
from edm_train.destination import check_destination


def command(
    source: Source,
    images: int | None = None,
    seed: int | None = None,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """How fast the model's error rises with distance, beside bounds on its Lipschitz constants.

    Args:
        images: Images per domain at which the Jacobian is measured. By default 32; fewer beyond
            ten domains, and one for a frozen encoder on a CPU.
        seed: Seeds the choice of images and styles, 0 by default.
        out: A folder for lipschitz.json.
        json: Print the result as JSON.
    """
    from edm_theory.estimates.lipschitz import lipschitz

    check_destination(out, "lipschitz.json")
    subject = source.open()
    result = lipschitz(subject, images=images, seed=seed)
    present(result, json, subject.caveats)
    write(result, out, "lipschitz", subject.caveats)


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory lipschitz", argv)


if __name__ == "__main__":
    main()
