"""`edm-theory tsne`."""

from collections.abc import Sequence
from pathlib import Path

from edm_theory.estimates.tsne import IMAGES, tsne, tsne_figure
from edm_theory.flags import Source, check_destination, record, store
from edm_train.commands.dispatch import print_json, run
from edm_train.errors import InputError


def command(
    ckpt: tuple[Path, ...] = (),
    features: tuple[Path, ...] = (),
    data: str | None = None,
    target: str | None = None,
    images: int = IMAGES,
    seed: int = 0,
    device: str = "auto",
    out: Path | None = None,
    json: bool = False,
) -> None:
    """t-SNE of each model's features, side by side, on the same held-out images.

    Args:
        ckpt: Run folders or checkpoint files.
        features: .npz files of features, from any model.
        data: Where the runs' data has moved.
        target: One of the runs' targets, or a new folder of images. By default, every target.
        images: About how many images, of at most ten classes.
        seed: Seeds t-SNE.
        device: auto, cpu, cuda or cuda:INDEX.
        out: The folder for tsne.png and tsne.json. By default, the first run's.
        json: Print the coordinates as JSON.
    """
    models = [Source(ckpt=path, data=data, target=target, device=device) for path in ckpt]
    models += [Source(features=path, target=target) for path in features]
    if not models:
        raise InputError("Say what to draw: --ckpt RUN ..., or --features F.npz ...")
    check_destination(out, "tsne.json", "tsne.png")
    subjects = [model.open() for model in models]
    check_destination(out := out or subjects[0].folder, "tsne.json", "tsne.png")
    found = {"embeddings": {own.name: tsne(own, images=images, seed=seed) for own in subjects}}
    caveats = [*dict.fromkeys(caveat for own in subjects for caveat in own.caveats)]
    store(found, lambda own: tsne_figure(own["embeddings"]), out, "tsne", caveats)
    if json:
        print_json(record(found, caveats))


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory tsne", argv)


if __name__ == "__main__":
    main()
