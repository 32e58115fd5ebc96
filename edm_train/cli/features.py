"""`edm-train features`."""

from pathlib import Path

from edm_train.base.console import say
from edm_train.cli.dispatch import print_json
from edm_train.features.options import documents_draws


@documents_draws
def command(
    ckpt: Path,
    out: Path,
    data: str | None = None,
    target: str | None = None,
    synthetic: int = 0,
    curves: tuple[str, ...] | None = None,
    repeats: int | None = None,
    images: int | None = None,
    eta: float | None = None,
    seed: int = 0,
    device: str = "auto",
    json: bool = False,
    plugin: Path | None = None,
    sources: tuple[str, ...] = (),
) -> None:
    """Write every image's features, logits, label and style, as `edm-theory --features` reads them.

    Args:
        ckpt: A run folder or a checkpoint file.
        out: The .npz file to write.
        data: Where the run's data has moved.
        target: One of the run's targets, or a new folder of images, labelled or not.
        device: auto, cpu, cuda or cuda:INDEX.
        json: Print what was written as JSON.
        plugin: A Python file that registers augmentations of your own.
        sources: Which of the run's sources to write. By default, all.
    """
    import numpy as np

    from edm_train.base.plugins import load_plugin
    from edm_train.features.runs import from_checkpoint
    from edm_train.features.writing import check_file_destination, write_features

    check_file_destination(out)
    if plugin:
        load_plugin(plugin)
    subject = from_checkpoint(
        ckpt, data=data, target=target, sources=sources, device=device, every_image=True
    )
    arrays = write_features(
        subject,
        out,
        synthetic=synthetic,
        curves=curves,
        repeats=repeats,
        images=images,
        eta=eta,
        seed=seed,
    )
    if json:
        shapes = {name: np.shape(array) for name, array in arrays.items()}
        print_json({"file": out, "arrays": shapes})
        return
    rows, width = arrays["features"].shape
    real = len(subject)
    say(f"Wrote {out}: {width:,} features for {real:,} images and {rows - real:,} altered copies.")
