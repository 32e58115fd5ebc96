"""`edm-train check`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from edm_train.base.console import print_frame, print_table, say
from edm_train.base.errors import InputError
from edm_train.base.words import counted
from edm_train.cli.dispatch import print_json
from edm_train.config.messages import with_flags

if TYPE_CHECKING:
    from edm_train.data.audit import Audit, Doubt

DOUBTS_SHOWN = 20
"""The most doubted labels that are printed. --json gives them all. Set by hand."""


def command(
    data: str | None = None,
    target: tuple[str, ...] = (),
    json: bool = False,
    ckpt: Path | None = None,
    sources: tuple[str, ...] = (),
    path_column: str | None = None,
    label_column: str | None = None,
    domain_column: str | None = None,
    group_column: str | None = None,
    encoding: str | None = None,
    pixel_range: tuple[float, float] | None = None,
) -> None:
    """Read every image of a data set, and list what was found and every problem.

    Args:
        data: A folder, zip, manifest or parquet file, or digits, pacs, office_home or domainnet.
        target: The target domains or folders, to look for their images among the sources.
        json: Print one JSON object instead.
        ckpt: A frozen run, whose features find the labels likeliest to be wrong. Without --data,
            its own data is checked.
        sources: The domains to train on. By default, all that are not targets.
        path_column: A table's column of image paths or ids, or a parquet file's of images.
        label_column: A table's column of classes, one-hot columns as A,B,C, or `folder`.
        domain_column: A table's column of domains, `folder`, or `none` for a single domain.
        group_column: A table's column of patients, slides or videos, or `folder`.
        encoding: Of tables, lists and zips that are not Unicode, such as cp1250.
        pixel_range: The values for black and white in 16-bit, signed and float images.
    """
    from edm_train.config.reading import ReadOptions
    from edm_train.data.audit import audit
    from edm_train.data.images.decode import check_range
    from edm_train.data.layouts.discover import open_catalog
    from edm_train.data.scope import located, with_folder

    check_range(pixel_range)
    options = ReadOptions(encoding, path_column, label_column, domain_column, group_column)
    model = None
    if ckpt:
        from edm_train.run.logits import with_pixel_range
        from edm_train.run.model import load_checkpoint

        model = with_pixel_range(load_checkpoint(ckpt), pixel_range)
    if data is not None:
        catalog = open_catalog(data, options)
    elif model:
        catalog = model.open_catalog()
        pixel_range = model.preprocessing.pixel_range
        target = target or tuple(filter(catalog.has_domain, model.targets))
    else:
        raise InputError("Give `data`, or a run as `ckpt`.")

    targets = []
    for name in dict.fromkeys([located(catalog, name) for name in target]):
        if name not in catalog.domains and Path(name).is_absolute():
            catalog = with_folder(catalog, Path(name), options)
            name = catalog.domains[-1]
        targets.append(name)

    doubts = []
    if model:
        from edm_train.run.doubts import doubted_labels

        doubts = doubted_labels(catalog, model)
    found = audit(catalog, targets, sources, pixel_range)
    problems = [with_flags(problem) for problem in found.problems]
    found = replace(found, doubted_labels=doubts, problems=problems)
    if json:
        print_json(found)
        return
    _print_audit(found)
    if model:
        _print_doubts(doubts)


def _print_audit(found: "Audit") -> None:
    say(str(found))
    print_frame(found.table())
    say(f"{counted(len(found.problems), 'problem')}:" if found.problems else "No problems.")
    for problem in found.problems:
        say(f"- {problem}")


def _print_doubts(doubts: list["Doubt"]) -> None:
    say(f"A head fitted to the other images disputes {counted(len(doubts), 'label')}.")
    if not doubts:
        return
    rows = [
        (doubt.path, doubt.label, doubt.predicted, f"{doubt.confidence:.0%}")
        for doubt in doubts[:DOUBTS_SHOWN]
    ]
    title = "Look at these first, though some will be hard images that are rightly labelled:"
    print_table(("image", "label", "predicted", "confidence"), rows, title)
