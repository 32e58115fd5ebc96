"""Everything that is wrong with a data set, found by reading all of it."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from edm_train.console import track
from edm_train.data.catalog import UNLABELLED, Catalog
from edm_train.data.decode import UndecodableError, decode, reason
from edm_train.data.spelling import counted, some
from edm_train.data.store import map_rows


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


def audit(catalog: Catalog, targets: Collection[str] = ()) -> Audit:
    """Decode every image. Without `targets`, any domain counts as a possible target."""
    target_indices = set(map(catalog.find_domain, targets))
    unreadable: dict[int, str] = {}
    rows_by_digest: dict[bytes, list[int]] = defaultdict(list)
    outcomes = map_rows(partial(_digest, catalog), np.arange(len(catalog)))
    for row, outcome in enumerate(track(outcomes, "Checking images", len(catalog))):
        if isinstance(outcome, str):
            unreadable[row] = outcome
        else:
            rows_by_digest[outcome].append(row)
    groups = [rows for rows in rows_by_digest.values() if len(rows) > 1]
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
            *_duplicates(catalog, groups, target_indices),
        ],
        unreadable=[catalog.names[row] for row in unreadable],
        identical=[[catalog.names[row] for row in rows] for rows in groups],
    )


def _digest(catalog: Catalog, row: int) -> bytes | str:
    """Of the pixels, so that a lossless copy in any form matches. Or why there are none."""
    try:
        image = decode(catalog.files.read(row))
    except (UndecodableError, OSError) as error:
        return reason(error)
    return hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()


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
