"""`edm-theory tsne`."""

from collections.abc import Sequence
from pathlib import Path

from edm_theory.cli.several import SeveralModels, run_on_several
from edm_theory.common.results import record
from edm_theory.report.options import TsneOptions
from edm_train.base.console import say
from edm_train.base.destination import check_destination
from edm_train.base.files import write_json
from edm_train.cli.dispatch import print_json


def command(
    models: SeveralModels,
    options: TsneOptions,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """t-SNE of each model's features, side by side, on the same held-out images.

    Args:
        out: The folder for tsne.png and tsne.json. By default, the first run's.
        json: Print the coordinates as JSON.
    """
    # A folder that was given is checked before the models are opened, and the default one after.
    check_destination(out, "tsne.json", "tsne.png")
    subjects = models.open()
    out = out or subjects[0].origin.folder
    check_destination(out, "tsne.json", "tsne.png")
    from edm_theory.common.theme import save, with_caveats
    from edm_theory.report.tsne.estimate import tsne
    from edm_theory.report.tsne.show import side_by_side

    embeddings = {subject.name: tsne(subject, **dict(options)) for subject in subjects}
    caveats = list(dict.fromkeys(caveat for subject in subjects for caveat in subject.caveats))
    result = record({"embeddings": embeddings}, caveats)
    write_json(out / "tsne.json", result)
    save(with_caveats(side_by_side(embeddings), caveats), out / "tsne.png")
    if json:
        print_json(result)
    else:
        say(f"Wrote {out / 'tsne.png'} and {out / 'tsne.json'}")


def main(argv: Sequence[str] | None = None) -> None:
    run_on_several(command, "edm-theory tsne", argv)
