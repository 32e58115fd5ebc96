"""Everything that is wrong with a data set, found by reading all of it."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from edm_train.base.console import track
from edm_train.base.display import Result
from edm_train.base.words import counted, some
from edm_train.data.catalog import UNLABELLED, Catalog
from edm_train.data.domains import class_counts, held_out_splits, imbalance_warning, named_roles
from edm_train.data.images import copies, decode, depths
from edm_train.data.images.store import map_rows

if TYPE_CHECKING:
    pass

STRIP_ROWS = 512
OUT_OF_MEMORY = "decoding it ran out of memory. Shrink the image, or allow more memory"


@dataclass(frozen=True)
class Doubt:
    path: str
    label: str
    predicted: str
    confidence: float


@dataclass(frozen=True, repr=False)
class Audit(Result):
    location: str
    layout: str
    benchmark: str | None
    images: int
    classes: list[str]
    domains: dict[str, int]
    """Images per domain, unreadable ones included."""
    classes_by_domain: dict[str, int]
    splits: dict[str, dict[str, int]]
    """Per domain: the images in each split that the data brings."""
    problems: list[str]
    unreadable: list[str]
    identical: list[list[str]]
    """Each set of images that have the same pixels, harmful or not."""
    near_copies: list[list[str]]
    """Each set of images of which some are resized, recompressed or cropped copies of others."""
    doubted_labels: list[Doubt] = field(default_factory=list)

    def __str__(self) -> str:
        return (
            f"{self.location}: {counted(self.images, 'image')} as {self.layout}\n"
            f"Classes ({len(self.classes)}): {some(self.classes, limit=100)}"
        )

    def table(self) -> pd.DataFrame:
        splits = [", ".join(f"{s} {n:,}" for s, n in own.items()) for own in self.splits.values()]
        return pd.DataFrame(
            {
                "domain": [*self.domains],
                "images": [*self.domains.values()],
                "classes": [count or "unlabelled" for count in self.classes_by_domain.values()],
                "own split": [own or "none" for own in splits],
            }
        )


def audit(
    catalog: Catalog,
    targets: Collection[str] = (),
    sources: Collection[str] = (),
    pixel_range: decode.PixelRange | None = None,
) -> Audit:
    """Decode every image. Without `targets`, any domain counts as a possible target."""
    trained_on, held_out = named_roles(catalog, sources, targets)
    problems = list(catalog.problems)
    if not sources and (splits := [s for s in held_out_splits(catalog) if s in trained_on]):
        trained_on = tuple(name for name in trained_on if name not in splits)
        problems.append(f"`fit` will not train on {some(splits)}, unless named in `sources`.")
    scale = decode.Scale(pixel_range)
    errors, digests, levels, thumbnails = _examine_all(catalog, scale)
    measured = decode.Scale(pixel_range, depths.measure_depths(catalog, levels))
    if measured.key != scale.key and not pixel_range:
        errors, digests, levels, thumbnails = _examine_all(catalog, measured)
    readable = np.flatnonzero(errors == "")
    identical = _sets(readable, digests[readable])
    near = _sets(readable, copies.copy_sets(thumbnails[readable])) if len(readable) else []
    near = [rows for rows in near if len(set(digests[rows])) > 1]

    unreadable = {name: error for name, error in zip(catalog.names, errors, strict=True) if error}
    problems += [f"Cannot read {name}: {error}." for name, error in unreadable.items()]
    problems += [problem for problem, _ in depths.level_problems(catalog, levels, measured, True)]
    problems += filter(None, [imbalance_warning(class_counts(catalog, trained_on))])
    # With sources alone, every other domain may yet be a target.
    used = {*trained_on, *held_out} if targets else set(catalog.domains)
    for kind, sets in ("identical images", identical), ("near copies", near):
        problems += _duplicates(catalog, kind, sets, used, set(held_out))
    rows_of = {name: catalog.domain == index for index, name in enumerate(catalog.domains)}
    split = np.full(len(catalog), "") if catalog.split is None else catalog.split
    return Audit(
        location=catalog.location,
        layout=catalog.layout,
        benchmark=catalog.benchmark,
        images=len(catalog),
        classes=list(catalog.classes),
        domains=catalog.counts(),
        classes_by_domain={d: len({*catalog.label[r]} - {UNLABELLED}) for d, r in rows_of.items()},
        splits={
            name: {s: n for s in ("train", "val", "test") if (n := int(sum(split[rows] == s)))}
            for name, rows in rows_of.items()
        },
        problems=problems,
        unreadable=list(unreadable),
        identical=[[catalog.names[row] for row in rows] for rows in identical],
        near_copies=[[catalog.names[row] for row in rows] for rows in near],
    )


def _examine_all(catalog: Catalog, scale: decode.Scale) -> list[np.ndarray]:
    outcomes = map_rows(partial(_examine, catalog, scale), np.arange(len(catalog)))
    errors, *others = zip(*track(outcomes, "Checking images", len(catalog)), strict=True)
    return [np.array(errors, dtype=object), *map(np.array, others)]


def _examine(
    catalog: Catalog, scale: decode.Scale, row: int
) -> tuple[str, str, decode.Levels, np.ndarray]:
    """Any error, a digest of the pixels (which lossless copies share), levels and thumbnail."""
    try:
        image, levels = decode.decode_with_levels(catalog.files.read(row), scale)
        digest = hashlib.md5(repr(image.size).encode(), usedforsecurity=False)
        for top in range(0, image.height, STRIP_ROWS):  # All at once would copy the image twice.
            strip = 0, top, image.width, min(top + STRIP_ROWS, image.height)
            digest.update(image.crop(strip).tobytes())
        return "", digest.hexdigest(), levels, copies.thumbnail(image)
    except (decode.UndecodableError, OSError, MemoryError) as error:
        why = OUT_OF_MEMORY if isinstance(error, MemoryError) else decode.reason(error)
        return why, "", decode.Levels(), np.zeros(copies.SHAPE, np.uint8)


def _sets(rows: np.ndarray, keys: np.ndarray) -> list[list[int]]:
    """The rows that share a key with another."""
    by_key = defaultdict(list)
    for row, key in zip(rows.tolist(), keys.tolist(), strict=True):
        by_key[key].append(row)
    return [own for own in by_key.values() if len(own) > 1]


def _duplicates(
    catalog: Catalog, kind: str, sets: list[list[int]], used: set[str], targets: set[str]
) -> Iterator[str]:
    """One problem for each way and place in which copies matter."""
    examples = defaultdict(list)
    for rows in sets:
        rows = [row for row in rows if catalog.domains[catalog.domain[row]] in used]
        for place in _places(catalog, rows, targets) if len(rows) > 1 else ():
            examples[place].append(some([catalog.names[row] for row in rows], separator=" = "))
    for place, found in sorted(examples.items()):
        yield f"{counted(len(found), 'set')} of {kind} {place}: {some(found, 3, '; ')}."


def _places(catalog: Catalog, rows: Sequence[int], targets: set[str]) -> Iterator[str]:
    domains = {catalog.domains[index] for index in catalog.domain[rows]}
    sources, tested = (" and ".join(sorted(own)) for own in (domains - targets, domains & targets))
    in_sources = [row for row in rows if catalog.domains[catalog.domain[row]] not in targets]
    splits = set(() if catalog.split is None else catalog.split[in_sources].tolist()) - {""}
    if sources and tested:
        yield f"in the source {sources} and the target {tested}, whose score leaves them out"
    elif len(splits) > 1:
        yield f"across the {' and '.join(sorted(splits))} splits"
    else:
        yield f"in {sources or tested}"
    if len(set(catalog.label[rows].tolist()) - {UNLABELLED}) > 1:
        yield "with different labels"
