"""`edm-theory bound`."""

from collections.abc import Sequence
from pathlib import Path

from edm_theory.cli.flags import Source, present, write
from edm_train.base.destination import check_destination
from edm_train.cli.dispatch import run


def command(
    source: Source,
    delta: float = 0.05,
    epsilon: float = 0.1,
    compared: int | None = None,
    curve: str = "edm",
    max_synthetic: int | None = None,
    repeats: int | None = None,
    images: int | None = None,
    eta: float | None = None,
    seed: int | None = None,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """The paper's Theorem 1, as printed and as proved, beside source error + L·r with L measured.

    It also bounds the accuracy in synthetic styles and, with many labelled targets, in one more
    domain like them.

    Args:
        delta: The chance that a bound is allowed to fail.
        epsilon: The share of styles, or of new domains, that a tail certificate may miss.
        compared: How many checkpoints you compared on the validation images, if more than this
            run's own evaluations.
        curve: Whose styles the certificates cover and the what-if counts.
        max_synthetic: The most synthetic domains in the what-if: by default 16, or fewer for a
            slow network, or none.
        repeats: Draws of folds and samples for the distances, 8 by default.
        images: Images per domain and fold, 48 by default.
        eta: EDM's threshold. By default, the run's.
        seed: Seeds every draw. By default 0, or a features file's own.
        out: A folder for bound.json and bound.png.
        json: Print the result as JSON.
    """
    from edm_theory.bound.estimate import bound

    check_destination(out, "bound.json", "bound.png")
    subject = source.open()
    result = bound(
        subject,
        curve=curve,
        delta=delta,
        epsilon=epsilon,
        compared=compared,
        max_synthetic=max_synthetic,
        repeats=repeats,
        images=images,
        eta=eta,
        seed=seed,
    )
    present(result, json, subject.caveats)
    write(result, out, "bound", subject.caveats)


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory bound", argv)
