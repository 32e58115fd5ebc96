"""What reading every image of a data set finds, as rows, counts and codes."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from edm_train.base.console import track
from edm_train.data.catalog import UNLABELLED, Catalog
from edm_train.data.domains import class_counts, held_out_splits, named_roles
from edm_train.data.images import copies, decode, depths, scenes
from edm_train.data.images.store import map_rows
from edm_train.data.overlap import is_much, numbered_apart, shares_group

STRIP_ROWS = 512
"""An image is hashed in strips, since all at once would copy it twice. Set by hand."""

Harm = Literal["source_and_target", "across_splits", "repeated", "different_labels", "scene"]


@dataclass(frozen=True)
class HarmfulCopies:
    """A set of copies among the domains in use, and one way in which it matters."""

    harm: Harm
    rows: list[int]
    sources: list[str]
    """The domains that it lies in, other than targets."""
    targets: list[str]
    splits: list[str]
    """The data's own splits that it lies in, within the sources."""


@dataclass(frozen=True)
class Copies:
    sets: list[list[int]]
    """The rows of every set, harmful or not."""
    harmful: list[HarmfulCopies]


@dataclass(frozen=True)
class SharedGroups:
    """The images of a target whose group has a name that a source uses too."""

    target: str
    images: int
    example: str
    outcome: Literal["numbered_apart", "left_out", "stops"]


@dataclass(frozen=True)
class AuditFindings:
    held_out_by_name: list[str]
    """Domains that `fit` will not train on, because they are named like test sets."""
    source_class_counts: dict[str, int]
    unreadable: dict[int, str | None]
    """By row: the reason that the reader or decoder gave, or None if memory ran out."""
    level_problems: list[depths.LevelProblem]
    identical: Copies
    near_copies: Copies
    shared_groups: list[SharedGroups]


class _Examined(NamedTuple):
    """One image."""

    is_readable: bool
    reason: str | None
    pixel_digest: str
    """Lossless copies share it, in whatever format they are."""
    levels: decode.Levels
    thumbnail: np.ndarray


def examine(
    catalog: Catalog,
    targets: Collection[str],
    sources: Collection[str],
    pixel_range: decode.PixelRange | None,
) -> AuditFindings:
    trained_on, held_out = named_roles(catalog, sources, targets)
    held_out_by_name = []
    if not sources:
        held_out_by_name = [name for name in held_out_splits(catalog) if name in trained_on]
        trained_on = tuple(name for name in trained_on if name not in held_out_by_name)
    # If no target is named, every domain that is no source may yet become one.
    in_use = {*trained_on, *held_out} if targets else set(catalog.domains)

    images, scale = _examine_at_measured_depths(catalog, pixel_range)
    identical, near_copies = _sets_of_copies(images)
    in_scenes = _rows_in_scenes(images, near_copies)
    harmful = list(_harmful(catalog, near_copies, in_use, held_out, in_scenes))
    possible_targets = held_out or catalog.domains
    return AuditFindings(
        held_out_by_name=held_out_by_name,
        source_class_counts=class_counts(catalog, trained_on),
        unreadable={row: image.reason for row, image in enumerate(images) if not image.is_readable},
        level_problems=list(depths.level_problems(catalog, _levels(images), scale, is_new=True)),
        identical=Copies(identical, list(_harmful(catalog, identical, in_use, held_out))),
        near_copies=Copies(near_copies, harmful),
        shared_groups=list(_shared_groups(catalog, trained_on, possible_targets)),
    )


def _shared_groups(
    catalog: Catalog, sources: Collection[str], targets: Collection[str]
) -> Iterator[SharedGroups]:
    if catalog.group is None:
        return
    in_sources = np.isin(catalog.domains, list(sources))[catalog.domain]
    for target in targets:
        in_target = catalog.domain == catalog.find_domain(target)
        groups = catalog.group[in_target]
        others = catalog.group[in_sources & ~in_target]
        is_apart = numbered_apart(groups, others, catalog.domain[in_sources & ~in_target])
        is_shared = shares_group(groups, others[~is_apart])
        outcome: Literal["numbered_apart", "left_out", "stops"] = "left_out"
        if is_much(is_shared, catalog.label[in_target]):
            outcome = "stops"
        elif not is_shared.any():
            is_shared = shares_group(groups, others)
            outcome = "numbered_apart"
        if is_shared.any():
            yield SharedGroups(target, int(is_shared.sum()), str(groups[is_shared][0]), outcome)


def _rows_in_scenes(images: list[_Examined], sets: list[list[int]]) -> set[int]:
    rows = np.array([row for members in sets for row in members], int)
    numbers = np.arange(len(sets)).repeat([len(members) for members in sets]) if sets else rows
    thumbnails = np.array([images[row].thumbnail for row in rows])
    return set(rows[scenes.is_of_scene(numbers, thumbnails)].tolist())


def _examine_at_measured_depths(
    catalog: Catalog, pixel_range: decode.PixelRange | None
) -> tuple[list[_Examined], decode.Scale]:
    """As a new run would see the images. Unusual bit depths take a second pass."""
    assumed = decode.Scale(pixel_range)
    images = _examine_all(catalog, assumed)
    measured = decode.Scale(pixel_range, depths.measure_depths(catalog, _levels(images)))
    if measured.key != assumed.key and not pixel_range:
        images = _examine_all(catalog, measured)
    return images, measured


def _levels(images: list[_Examined]) -> np.ndarray:
    return np.array([image.levels for image in images])


def _examine_all(catalog: Catalog, scale: decode.Scale) -> list[_Examined]:
    images = map_rows(partial(_examine_image, catalog, scale), np.arange(len(catalog)))
    return list(track(images, "Checking images", len(catalog)))


def _examine_image(catalog: Catalog, scale: decode.Scale, row: int) -> _Examined:
    try:
        image, levels = decode.decode_with_levels(catalog.files.read(row), scale)
        digest = hashlib.md5(repr(image.size).encode(), usedforsecurity=False)
        for top in range(0, image.height, STRIP_ROWS):
            strip = 0, top, image.width, min(top + STRIP_ROWS, image.height)
            digest.update(image.crop(strip).tobytes())
        return _Examined(True, None, digest.hexdigest(), levels, copies.thumbnail(image))
    except (decode.UndecodableError, OSError, MemoryError) as error:
        reason = None if isinstance(error, MemoryError) else decode.reason(error)
        return _Examined(False, reason, "", decode.Levels(), np.zeros(copies.SHAPE, np.uint8))


def _sets_of_copies(images: list[_Examined]) -> tuple[list[list[int]], list[list[int]]]:
    """The sets of identical images, and the sets of near copies that are not all identical."""
    rows = [row for row, image in enumerate(images) if image.is_readable]
    if not rows:
        return [], []
    identical = _sharing_a_key(rows, [images[row].pixel_digest for row in rows])
    set_numbers = copies.copy_sets(np.array([images[row].thumbnail for row in rows]))
    near_copies = [
        members
        for members in _sharing_a_key(rows, set_numbers.tolist())
        if len({images[row].pixel_digest for row in members}) > 1
    ]
    return identical, near_copies


def _sharing_a_key(rows: list[int], keys: list[str] | list[int]) -> list[list[int]]:
    by_key = defaultdict(list)
    for row, key in zip(rows, keys, strict=True):
        by_key[key].append(row)
    return [members for members in by_key.values() if len(members) > 1]


def _harmful(
    catalog: Catalog,
    sets: list[list[int]],
    in_use: Collection[str],
    targets: Collection[str],
    in_scenes: Collection[int] = (),
) -> Iterator[HarmfulCopies]:
    def domain_of(row: int) -> str:
        return catalog.domains[catalog.domain[row]]

    for members in sets:
        rows = [row for row in members if domain_of(row) in in_use]
        if len(rows) < 2:
            continue
        source_rows = [row for row in rows if domain_of(row) not in targets]
        in_sources = sorted(set(map(domain_of, source_rows)))
        in_targets = sorted({domain_of(row) for row in rows if domain_of(row) in targets})
        splits = []
        if catalog.split is not None:
            splits = sorted(set(catalog.split[source_rows].tolist()) - {""})

        harms: list[Harm] = []
        if rows[0] in in_scenes:
            harms.append("scene")
        elif in_sources and in_targets:
            harms.append("source_and_target")
        elif len(splits) > 1:
            harms.append("across_splits")
        else:
            harms.append("repeated")
        if len(set(catalog.label[rows].tolist()) - {UNLABELLED}) > 1:
            harms.append("different_labels")
        for harm in harms:
            yield HarmfulCopies(harm, rows, in_sources, in_targets, splits)
