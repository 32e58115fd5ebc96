"""`edm-theory report`."""

from collections.abc import Sequence
from pathlib import Path

from edm_theory.cli.flags import Source, open_all, tell
from edm_theory.common.results import record
from edm_train.base.console import say
from edm_train.cli.dispatch import print_json, run


def command(
    ckpt: tuple[Path, ...] = (),
    features: tuple[Path, ...] = (),
    data: str | None = None,
    target: str | None = None,
    max_synthetic: int | None = None,
    repeats: int | None = None,
    seed: int | None = None,
    device: str = "auto",
    out: Path | None = None,
    json: bool = False,
    sources: tuple[str, ...] = (),
    plugin: Path | None = None,
    second_opinion: str | None = None,
    labels: tuple[Path, ...] = (),
    full: bool = False,
    no_images: bool = False,
) -> None:
    """How well each model will do on its target and what to do next, then the theory.

    The answer is printed at once. The page is one HTML file that needs no network.

    Args:
        ckpt: Run folders or checkpoint files.
        features: .npz files of features, from any model.
        data: Where the runs' data has moved.
        target: One of the runs' targets, or a new folder of images. By default, each target.
        max_synthetic: The most synthetic domains. By default, as in `radius`.
        repeats: Draws of folds, samples and styles. By default, as in `radius`.
        seed: Seeds every draw. By default 0, or a features file's own.
        device: auto, cpu, cuda or cuda:INDEX.
        out: An .html file, or a folder for report.html. By default, the first run's folder.
        json: Print every result as JSON.
        sources: Which source domains to analyse. By default, all.
        plugin: A Python file that registers augmentations of your own.
        second_opinion: A stronger model to check against: auto, frozen, frozen-large or a run.
        labels: The file from `edm-theory label`, filled in. It makes the range a guarantee.
        full: Add the parts that pass new images through the network, which can take minutes.
            Otherwise they are shown only if an earlier command left them in the cache.
        no_images: Leave your images out of the page, so that it can be passed on.
    """
    source = Source(data=data, target=target, device=device, sources=sources, plugin=plugin)
    subjects = open_all(ckpt, features, source)
    from edm_theory.report.page import write_report

    out = out or subjects[0].origin.folder
    report = write_report(
        subjects,
        out if out.suffix.lower() in (".html", ".htm") else out / "report.html",
        full=full,
        images=not no_images,
        max_synthetic=max_synthetic,
        repeats=repeats,
        seed=seed,
        second_opinion=second_opinion,
        labels=labels,
        announce=None if json else tell,
    )
    print_json(record(report)) if json else say(f"Report: {report.path}")


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory report", argv)
