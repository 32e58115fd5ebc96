"""`edm-theory radius`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import tyro

from edm_theory.estimates.radius import radius, radius_tables
from edm_theory.estimates.radius_figures import radius_figure
from edm_theory.flags import Source, check_destination, show, store
from edm_theory.maths.curves import Definition, RadiusEstimator, Space
from edm_theory.reporting.samples import ranking_strips
from edm_train.commands.dispatch import run


def command(
    source: Source,
    space: Space | None = None,
    definition: Annotated[Definition, tyro.conf.arg(name="radius")] = "hull",
    curves: tuple[str, ...] = (),
    max_synthetic: int | None = None,
    repeats: int | None = None,
    images: int | None = None,
    eta: float | None = None,
    seed: int | None = None,
    image_size: int | None = None,
    out: Path | None = None,
    json: bool = False,
    estimator: RadiusEstimator | None = None,
    real: bool = False,
) -> None:
    """How the distance r from the target to the training domains changes as domains are added.

    `--curves all`, and a large frozen encoder on a CPU, draw less than the defaults below.

    Args:
        space: Where distances are measured. By default, both style and features.
        definition: To the domains' span, to the nearest, or on average; or `sampling`, the cost of
            seeing only N styles.
        curves: Values of --augment, or all, which ranks them and may recommend one. By default
            edm and inter, and edm-wide in style space. The other spaces always add a control.
        max_synthetic: The most synthetic domains. By default 16, and 64 in style space.
        repeats: Draws of folds, samples and styles. By default 8; 100 in style space; 20 for
            `sampling`.
        images: Images per domain and fold, 48 by default. The target gets four times as many.
        eta: EDM's threshold. By default, the run's.
        seed: Seeds every draw. By default 0, or a features file's own.
        image_size: With --data alone: the side that images are resized to, 64 by default.
        out: The folder for radius.json and radius.png. By default, the run's.
        json: Print the result as JSON.
        estimator: In feature space: exact W1, or the energy distance, which has no floor. By
            default, both.
        real: Count real sources, over 64 random subsets, in place of synthetic domains.
    """
    files = "radius.json", "radius.png"
    check_destination(out, *files)
    subject = source.open(image_size)
    check_destination(out := out or subject.folder, *files)
    result = radius(
        subject,
        space=space,
        definition=definition,
        curves=[name for word in curves for name in word.split(",")],
        max_synthetic=max_synthetic,
        repeats=repeats,
        images=images,
        eta=eta,
        seed=seed,
        estimator=estimator,
        real=real,
    )
    show(result, radius_tables(result), json, subject.caveats)
    strips = ranking_strips(subject, result, seed)
    store(result, partial(radius_figure, strips=strips), out, "radius", subject.caveats)


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory radius", argv)


if __name__ == "__main__":
    main()
