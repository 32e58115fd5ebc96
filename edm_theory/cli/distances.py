"""`edm-theory distances`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from edm_theory.cli.flags import Source, present, write
from edm_train.base.destination import check_destination
from edm_train.cli.dispatch import run


def command(
    source: Source,
    space: Literal["style", "features", "heads"] = "features",
    estimator: Literal["exact", "sliced", "sinkhorn", "energy"] | None = None,
    class_conditional: bool = False,
    max_samples: int = 2_000,
    repeats: int | None = None,
    seed: int = 0,
    image_size: int | None = None,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """The distance between every two domains, beside each domain's distance from itself.

    Args:
        space: What a domain is: its colour statistics, its features, or heads fitted to those.
        estimator: Exact W1, one of two stand-ins for large samples, or the energy distance, which
            has no floor. By default, the first and the last.
        class_conditional: Compare class with class, which takes label shift out. Reads labels.
        max_samples: The most rows per domain. Memory grows with its square.
        repeats: How many samples are drawn. By default 5, and 100 in style space.
        seed: Seeds the samples.
        image_size: With --data alone: the side that images are resized to, 64 by default.
        out: A folder for distances.json and distances.png.
        json: Print the result as JSON.
    """
    from edm_theory.distances.estimate import distances

    check_destination(out, "distances.json", "distances.png")
    subject = source.open(image_size)
    result = distances(
        subject,
        space=space,
        estimator=estimator,
        class_conditional=class_conditional,
        max_samples=max_samples,
        repeats=repeats,
        seed=seed,
    )
    present(result, json, subject.caveats)
    write(result, out, "distances", subject.caveats)


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory distances", argv)
