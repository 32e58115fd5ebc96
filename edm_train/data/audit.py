"""Everything that is wrong with a data set, found by reading all of it."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from edm_train.console import track
from edm_train.data.catalog import UNLABELLED, Catalog
from edm_train.data.cautions import class_counts, imbalance_warning, split_like_sources
from edm_train.data.decode import UndecodableError, decode_with_levels, reason
from edm_train.data.domains import named_roles
from edm_train.data.levels import Levels, PixelRange, range_problems
from edm_train.data.spelling import counted, some
from edm_train.data.store import map_rows

STRIP_ROWS = 512
OUT_OF_MEMORY = "decoding it ran out of memory. Shrink the image, or allow more memory"
Outcome = tuple[bytes, Levels] | str | None
"""A digest of the pixels, which any lossless copy shares; or why there are none; or None if the
memory ran out."""


@dataclass(frozen=True)
class Audit:
    location: str
    layout: str
    benchmark: str | None
    images: int
    classes: list[str]
    domains: dict[str, int]
    """Images per domain, unreadable ones included."""
    problems: list[str]
    unreadable: list[str]
    identical: list[list[str]]
    """Each group of images that have the same pixels, harmful or not."""


def audit(
    catalog: Catalog,
    targets: Collection[str] = (),
    sources: Collection[str] = (),
    pixel_range: PixelRange | None = None,
) -> Audit:
    """Decode every image. Without `targets`, any domain counts as a possible target."""
    source_indices, target_indices = (
        set(map(catalog.find_domain, names)) for names in named_roles(catalog, sources, targets)
    )
    unreadable: dict[int, str] = {}
    rows_by_digest: dict[bytes, list[int]] = defaultdict(list)
    levels = np.full((len(catalog), len(Levels())), np.nan)
    too_large = []
    for row, outcome in _outcomes(catalog, pixel_range):
        if outcome is None:
            too_large.append(catalog.names[row])
        elif isinstance(outcome, str):
            unreadable[row] = outcome
        else:
            digest, levels[row] = outcome
            rows_by_digest[digest].append(row)
    groups = [rows for rows in rows_by_digest.values() if len(rows) > 1]
    trained_on = [catalog.domains[index] for index in sorted(source_indices)]
    # With sources alone, every other domain may yet be a target.
    in_use = source_indices | target_indices if targets else range(len(catalog.domains))
    used = [[row for row in rows if catalog.domain[row] in in_use] for rows in groups]
    return Audit(
        location=catalog.location,
        layout=catalog.layout,
        benchmark=catalog.benchmark,
        images=len(catalog),
        classes=list(catalog.classes),
        domains=catalog.counts(),
        problems=[
            *catalog.problems,
            *(f"Cannot read {catalog.names[row]}: {error}." for row, error in unreadable.items()),
            *(f"Did not check {name}: {OUT_OF_MEMORY}." for name in too_large),
            *range_problems(catalog, levels, pixel_range),
            *split_like_sources(catalog, trained_on),
            *filter(None, [imbalance_warning(class_counts(catalog, trained_on))]),
            *_duplicates(catalog, [rows for rows in used if len(rows) > 1], target_indices),
        ],
        unreadable=[catalog.names[row] for row in unreadable],
        identical=[[catalog.names[row] for row in rows] for rows in groups],
    )


def _outcomes(catalog: Catalog, pixel_range: PixelRange | None) -> Iterator[tuple[int, Outcome]]:
    examine = partial(_examine, catalog, pixel_range)
    postponed = []
    outcomes = map_rows(examine, np.arange(len(catalog)))
    for row, outcome in enumerate(track(outcomes, "Checking images", len(catalog))):
        if outcome is None:
            postponed.append(row)
        else:
            yield row, outcome
    # Alone, an image may fit that did not beside those of the other threads.
    yield from ((row, examine(row)) for row in postponed)


def _examine(catalog: Catalog, pixel_range: PixelRange | None, row: int) -> Outcome:
    try:
        image, levels = decode_with_levels(catalog.files.read(row), pixel_range)
        digest = hashlib.sha256(repr(image.size).encode())
        for top in range(0, image.height, STRIP_ROWS):  # All at once would copy the image twice.
            bottom = min(top + STRIP_ROWS, image.height)
            digest.update(image.crop((0, top, image.width, bottom)).tobytes())
    except (UndecodableError, OSError) as error:
        return reason(error)
    except MemoryError:
        return None
    return digest.digest(), levels


def _duplicates(catalog: Catalog, groups: list[list[int]], targets: set[int]) -> Iterator[str]:
    """One problem for each way and place in which identical images would distort a result."""
    examples: dict[str, list[str]] = defaultdict(list)
    for rows in groups:
        for harm in _harms(catalog, rows, targets):
            examples[harm].append(some([catalog.names[row] for row in rows], separator=" = "))
    for harm, found in sorted(examples.items()):
        listed = some(found, limit=3, separator="; ")
        yield f"{counted(len(found), 'set')} of identical images {harm}: {listed}."


def _harms(catalog: Catalog, rows: list[int], targets: set[int]) -> Iterator[str]:
    domains = set(catalog.domain[rows].tolist())

    def named(indices: set[int]) -> str:
        return " and ".join(catalog.domains[index] for index in sorted(indices))

    if domains & targets and domains - targets:
        yield f"in the source {named(domains - targets)} and the target {named(domains & targets)}"
    elif len(domains) > 1 and not targets:
        yield f"in {named(domains)}, a leak if one of them is the target"
    in_sources = [row for row in rows if catalog.domain[row] not in targets]
    splits = set(() if catalog.split is None else catalog.split[in_sources].tolist()) - {""}
    is_fixed = bool(splits) and catalog.split_is_binding
    if len(splits) > 1:
        yield f"across the {' and '.join(sorted(splits))} splits"
    elif len(in_sources) > 1 and not is_fixed and (targets or len(domains) == 1):
        yield f"in {named(domains - targets)}, which a random split can put in train and val"
    if len(set(catalog.label[rows].tolist()) - {UNLABELLED}) > 1:
        yield "with different labels"
