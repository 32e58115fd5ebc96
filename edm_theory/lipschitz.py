"""`edm-theory lipschitz`."""

from collections.abc import Sequence
from pathlib import Path

from edm_theory.estimates.lipschitz import lipschitz, lipschitz_tables
from edm_theory.flags import Source, check_destination, show, store
from edm_train.commands.dispatch import run


def command(
    source: Source,
    images: int | None = None,
    seed: int | None = None,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """How fast the model's logits and loss can change: exact values, upper and lower bounds.

    Args:
        images: Images per domain at which the Jacobian is measured. By default 32; fewer beyond
            ten domains, and one for a frozen encoder on a CPU.
        seed: Seeds the choice of images and styles, 0 by default.
        out: A folder for lipschitz.json.
        json: Print the result as JSON.
    """
    check_destination(out, "lipschitz.json")
    subject = source.open()
    result = lipschitz(subject, images=images, seed=seed)
    show(result, lipschitz_tables(result), json, subject.caveats)
    store(result, None, out, "lipschitz", subject.caveats)


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory lipschitz", argv)


if __name__ == "__main__":
    main()
