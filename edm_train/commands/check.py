"""`edm-train check`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edm_train.commands.dispatch import print_json, run, with_flags
from edm_train.console import print_frame, say
from edm_train.data.spelling import counted


def check(
    data: str,
    target: tuple[str, ...] = (),
    json: bool = False,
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
        sources: The domains to train on. By default, all that are not targets.
        path_column: A table's column of image paths or ids, or a parquet file's of images.
        label_column: A table's column of classes, one-hot columns as A,B,C, or `folder`.
        domain_column: A table's column of domains, `folder`, or `none` for a single domain.
        group_column: A table's column of patients, slides or videos, or `folder`.
        encoding: Of tables, lists and zips that are not Unicode, such as cp1250.
        pixel_range: The values for black and white in 16-bit, signed and float images.
    """
    from edm_train.data.audit import audit
    from edm_train.data.catalog import ReadOptions
    from edm_train.data.decode import check_range
    from edm_train.data.discover import open_catalog
    from edm_train.data.scope import located, with_folder

    check_range(pixel_range)
    options = ReadOptions(encoding, path_column, label_column, domain_column, group_column)
    catalog, targets = open_catalog(data, options), []
    for name in dict.fromkeys([located(catalog, name) for name in target]):
        if name not in catalog.domains and Path(name).is_absolute():
            catalog = with_folder(catalog, Path(name))
            name = catalog.domains[-1]
        targets.append(name)
    found = audit(catalog, targets, sources, pixel_range)
    found = replace(found, problems=[with_flags(problem) for problem in found.problems])
    if json:
        print_json(found)
        return
    say(str(found))
    print_frame(found.table())
    say(f"{counted(len(found.problems), 'problem')}:" if found.problems else "No problems.")
    for problem in found.problems:
        say(f"- {problem}")


def main(argv: Sequence[str] | None = None) -> None:
    run(check, "edm-train check", argv)
