"""`edm-train features`."""

from pathlib import Path

from edm_train.base.console import say
from edm_train.cli.dispatch import print_json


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
        synthetic: Also write this many synthetic domains per curve and repeat, for `radius`.
        curves: The augmentations that make the synthetic domains: values of --augment, or all.
            By default, those of `edm-theory radius`.
        repeats: How many times folds, samples and domains are drawn. By default, as in `radius`.
        images: Images per synthetic domain and fold. By default, as in `radius`.
        eta: EDM's threshold. By default, the run's.
        seed: Seeds the folds, samples and synthetic domains.
        device: auto, cpu, cuda or cuda:INDEX.
        json: Print what was written as JSON.
        plugin: A Python file that registers augmentations of your own.
        sources: Which of the run's sources to write. By default, all.
    """
    import numpy as np

    from edm_train.base.plugins import load_plugin
    from edm_train.features.file import check_file_destination, write_features
    from edm_train.features.runs import from_checkpoint

    check_file_destination(out)
    if plugin:
        load_plugin(plugin)
    subject = from_checkpoint(
        ckpt, data=data, target=target, sources=sources, device=device, every_image=True
    )
    draws = {"repeats": repeats, "images": images, "seed": seed}
    arrays = write_features(subject, out, synthetic=synthetic, curves=curves, eta=eta, **draws)
    if json:
        print_json({"file": out, "arrays": {name: np.shape(a) for name, a in arrays.items()}})
        return
    (rows, width), real = arrays["features"].shape, len(subject.domain)
    say(f"Wrote {out}: {width:,} features for {real:,} images and {rows - real:,} altered copies.")
