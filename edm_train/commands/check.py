"""`edm-train check`."""

from collections import Counter
from collections.abc import Sequence

from edm_train.commands.dispatch import print_json, run
from edm_train.console import print_table, say
from edm_train.data.audit import audit
from edm_train.data.catalog import UNLABELLED, Catalog
from edm_train.data.discover import open_catalog
from edm_train.data.levels import PixelRange, check_range
from edm_train.data.options import ReadOptions
from edm_train.data.spelling import counted, some


def check(
    data: str,
    target: tuple[str, ...] = (),
    json: bool = False,
    sources: tuple[str, ...] = (),
    path_column: str | None = None,
    label_column: str | None = None,
    domain_column: str | None = None,
    encoding: str | None = None,
    pixel_range: PixelRange | None = None,
) -> None:
    """Read every image of a data set, and list what was found and every problem.

    Args:
        data: A folder, zip, manifest or parquet file, or digits, pacs, office_home or domainnet.
        target: The target domains, to look for their images among the sources. By default, an
            image in any two domains is reported.
        json: Print one JSON object instead.
        sources: The domains to train on. By default, all that are not targets.
        path_column: A table's column of image paths or ids, or a parquet file's of images.
        label_column: A table's column of classes, one-hot columns as A,B,C, or `folder`.
        domain_column: A table's column of domains, `folder`, or `none` for a single domain.
        encoding: Of tables and lists that are not Unicode, such as cp1250. Detected by default.
        pixel_range: The values for black and white in 16-bit, signed and float images.
    """
    check_range(pixel_range)
    catalog = open_catalog(data, ReadOptions(encoding, path_column, label_column, domain_column))
    found = audit(catalog, target, sources, pixel_range)
    if json:
        print_json(found)
        return
    say(f"{found.location}: {counted(found.images, 'image')} as {found.layout}")
    say(f"Classes ({len(found.classes)}): {some(found.classes, limit=100)}")
    rows = (_describe(catalog, index) for index in range(len(catalog.domains)))
    print_table(("domain", "images", "classes", "own split"), rows)
    say(f"{counted(len(found.problems), 'problem')}:" if found.problems else "No problems.")
    for problem in found.problems:
        say(f"- {problem}")


def _describe(catalog: Catalog, domain: int) -> tuple[str, ...]:
    rows = catalog.domain == domain
    classes = len(set(catalog.label[rows].tolist()) - {UNLABELLED})
    splits = Counter(() if catalog.split is None else catalog.split[rows].tolist())
    return (
        catalog.domains[domain],
        f"{rows.sum():,}",
        str(classes or "unlabelled"),
        ", ".join(f"{s} {splits[s]:,}" for s in ("train", "val", "test") if splits[s]) or "none",
    )


def main(argv: Sequence[str] | None = None) -> None:
    run(check, "edm-train check", argv)
