"""`edm-theory radius`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import tyro

from edm_theory.cli.flags import Source, present, write
from edm_train.base.destination import check_destination
from edm_train.cli.dispatch import run

Definition = Literal["hull", "nearest", "mean", "sampling"]


def command(
    source: Source,
    space: Literal["style", "features", "heads"] | None = None,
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
    estimator: Literal["exact", "energy"] | None = None,
    real: bool = False,
) -> None:
    """How the distance r from the target to the training domains changes as domains are added.

    A slow model draws less than the defaults below, to stay near a minute of one core.

    Args:
        space: Where distances are measured. By default, both style and features.
        definition: To the domains' span, to the nearest, or on average; or `sampling`, the cost of
            seeing only N styles.
        curves: Values of --augment, or all, which ranks them and may recommend one. By default
            edm and inter, and edm-wide in style space. The other spaces always add a control.
        max_synthetic: The most synthetic domains. By default 16, and 64 in style space.
        repeats: Draws of folds, samples and styles. By default 8; 100 in style space; 20 for
            `sampling`.
        images: Images per domain and fold, 48 by default.
        eta: EDM's threshold. By default, the run's.
        seed: Seeds every draw. By default 0, or a features file's own.
        image_size: With --data alone: the side that images are resized to, 64 by default.
        out: The folder for radius.json and radius.png. By default, the run's.
        json: Print the result as JSON.
        estimator: In feature space: exact W1, or the energy distance, which has no floor. By
            default, both.
        real: Count real sources, over 64 random subsets, in place of synthetic domains.
    """
    from edm_theory.radius.estimate import radius

    files = "radius.json", "radius.png"
    check_destination(out, *files)
    subject = source.open(image_size)
    check_destination(out := out or subject.origin.folder, *files)
    result = radius(
        subject,
        space=space,
        definition=definition,
        curves=curves,
        max_synthetic=max_synthetic,
        repeats=repeats,
        images=images,
        eta=eta,
        seed=seed,
        estimator=estimator,
        real=real,
    )
    present(result, json, subject.caveats)

    from edm_theory.radius.figures import sample_strips

    names = [each.name for each in result.ranking]
    strips = sample_strips(subject, result.target, names, seed) if result.is_ranking else []
    write(result, out, "radius", subject.caveats, strips=strips)


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory radius", argv)
