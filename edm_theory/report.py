"""`edm-theory report`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from edm_theory.flags import Source, record
from edm_theory.reporting.old import print_answers, write_report
from edm_train.commands.dispatch import print_json, run
from edm_train.console import say
from edm_train.errors import InputError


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
    labels: Path | None = None,
) -> None:
    """How well each model will do on its target and what to do next, then every estimate.

    The page is one HTML file that needs no network.

    Args:
        ckpt: Run folders or checkpoint files.
        features: .npz files of features, from any model.
        data: Where the runs' data has moved.
        target: One of the runs' targets, or a new folder of images. By default, each target.
        max_synthetic: The most synthetic domains. By default 16, and 64 in style space.
        repeats: Draws of folds, samples and styles. By default 8, and 100 in style space.
        seed: Seeds every draw. By default 0, or a features file's own.
        device: auto, cpu, cuda or cuda:INDEX.
        out: An .html file, or a folder for report.html. By default, the first run's folder.
        json: Print every result as JSON.
        sources: Which source domains to analyse. By default, all.
        plugin: A Python file that registers augmentations of your own.
        second_opinion: A stronger model to check against: frozen, frozen-large or another run.
        labels: The file from `edm-theory label`, filled in. It makes the range a guarantee.
    """
    source = partial(Source, target=target, device=device, sources=sources, plugin=plugin)
    models = [source(ckpt=path, data=data) for path in ckpt]
    models += [source(features=path) for path in features]
    if not models:
        raise InputError("Say what to report on: --ckpt RUN ..., or --features F.npz ...")
    subjects = [model.open() for model in models]
    out = out or subjects[0].folder
    path = out if out.suffix.lower() in (".html", ".htm") else out / "report.html"
    report = write_report(
        subjects,
        path,
        max_synthetic=max_synthetic,
        repeats=repeats,
        seed=seed,
        second_opinion=second_opinion,
        labels=labels,
    )
    if json:
        print_json(record(report))
        return
    print_answers(report)
    say(f"Report: {path}")


def main(argv: Sequence[str] | None = None) -> None:
    run(command, "edm-theory report", argv)


if __name__ == "__main__":
    main()
