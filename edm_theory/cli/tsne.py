"""`edm-theory tsne`."""

from collections.abc import Sequence
from pathlib import Path

from edm_theory.cli.flags import Source, open_all
from edm_theory.common.results import record
from edm_train.base.console import say
from edm_train.base.destination import check_destination
from edm_train.base.files import write_json
from edm_train.cli.dispatch import print_json, run


def command(
    ckpt: tuple[Path, ...] = (),
    features: tuple[Path, ...] = (),
    data: str | None = None,
    target: str | None = None,
    images: int = 560,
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
    check_destination(out, "tsne.json", "tsne.png")
    subjects = open_all(ckpt, features, Source(data=data, target=target, device=device))
    check_destination(out := out or subjects[0].origin.folder, "tsne.json", "tsne.png")
    from edm_theory.common.theme import save, with_caveats
    from edm_theory.report.tsne import side_by_side, tsne

    embeddings = {own.name: tsne(own, images=images, seed=seed) for own in subjects}
    caveats = [*dict.fromkeys(caveat for own in subjects for caveat in own.caveats)]
    write_json(out / "tsne.json", found := record({"embeddings": embeddings}, caveats))
    save(with_caveats(side_by_side(embeddings), caveats), out / "tsne.png")
    print_json(found) if json else say(f"Wrote {out / 'tsne.png'} and {out / 'tsne.json'}")


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory tsne", argv)
