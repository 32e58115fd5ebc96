"""What a run's table says of any images, wherever they lie now. No seen image is ever scored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edm_train.base.errors import InputError, warn
from edm_train.base.words import counted
from edm_train.config.formats import Rules
from edm_train.data.image_table import (
    SEEN_USES,
    SOURCE_USES,
    TRAINED_USES,
    ImageTable,
    class_numbers,
    concatenated,
)
from edm_train.data.images.copies import copy_sets, has_copy, merge_sets
from edm_train.data.images.scenes import LookAlikes, look_alikes
from edm_train.data.images.store import ImageStore, hex_digests
from edm_train.data.overlap import is_much, numbered_apart, shares_group
from edm_train.data.partition import LABELLED_TARGET, Part, Task, groups_of, stacked


def table_of(store: ImageStore, parts: Sequence[Part], classes: Sequence[str]) -> ImageTable:
    """The images of these parts, one part after another."""
    sizes = [len(part) for part in parts]
    rows, labels = stacked(parts)
    return ImageTable(
        classes=tuple(classes),
        domain=np.array([part.domain for part in parts], str).repeat(sizes),
        use=np.array([part.use for part in parts], str).repeat(sizes),
        label=labels,
        unknown=np.concatenate([np.zeros(0, bool), *(part.unknown for part in parts)]),
        path=np.array([store.catalog.names[row] for row in rows.tolist()], str),
        digest=hex_digests(store)[rows],
        group=groups_of(store.catalog)[rows],
    )


def stored_table_of(
    store: ImageStore, parts: Sequence[Part], task: Task, clusters: np.ndarray
) -> ImageTable:
    """`table_of`, with what a run keeps in order to know its images' copies later."""
    table = table_of(store, parts, task.classes)
    rows, _ = stacked(parts)
    keeps_thumbnail = table.has_use(*SEEN_USES) & task.near_copies
    thumbnails = store.thumbnails[rows] * keeps_thumbnail[:, None, None]
    return replace(table, cluster=clusters[rows], thumbnail=thumbnails)


def with_earlier(table: ImageTable, earlier: ImageTable) -> ImageTable:
    """With the images that only an earlier run has seen, since its weights live on."""
    seen_here = table.take(table.has_use(*SEEN_USES))
    is_gone = ~np.isin(earlier.require("digest"), seen_here.require("digest"))
    # An image may be here without its group, as is a taught one that only the run's folder still
    # holds. Its earlier row is then all that keeps the rest of that group from being scored.
    group_is_gone = ~np.isin(earlier.require("group"), [*seen_here.require("group"), ""])
    kept = earlier.take(
        (earlier.has_use(*SEEN_USES) & is_gone) | (earlier.has_use(*TRAINED_USES) & group_is_gone)
    )
    return concatenated([table, replace(kept, use=np.full(len(kept), "earlier"))])


def uses_of(
    table: ImageTable,
    store: ImageStore,
    rows: np.ndarray,
    rules: Rules = Rules(),  # noqa: B008
) -> np.ndarray:
    """What each of a store's `rows` is to the run, whatever its name and domain are now.

    "train" if it was trained on, "val" if it is a validation image, "copy" if it is a copy of
    either or shares its group, and "test" if the run has never seen it.
    """
    seen_groups = table.require("group")[table.has_use(*SEEN_USES)]
    in_seen_group = shares_group(groups_of(store.catalog)[rows], seen_groups)
    is_near_copy = _look_alikes(table, store, rows, rules).is_copy
    return _uses(table, store, rows, is_near_copy | in_seen_group)


def _is_new(table: ImageTable, store: ImageStore, rows: np.ndarray) -> np.ndarray:
    """Which rows are readable images of which the table has no record."""
    is_recorded = np.isin(hex_digests(store)[rows], table.require("digest"))
    return ~is_recorded & ~np.isin(rows, list(store.unreadable))


def _look_alikes(
    table: ImageTable, store: ImageStore, rows: np.ndarray, rules: Rules
) -> LookAlikes:
    """How the new images among `rows` resemble those that the run has seen."""
    seen = table.take(table.has_use(*SEEN_USES))
    known = seen.require("thumbnail")
    is_new = _is_new(table, store, rows)
    thumbnails = store.thumbnails[rows[is_new]]
    is_copy = np.zeros(len(rows), bool)
    is_of_scene = np.zeros(len(rows), bool)
    if rules.knows_scenes:
        catalog = store.catalog
        names = np.array([*catalog.classes, ""])[catalog.label[rows[is_new]]]
        every_class = list(dict.fromkeys([*seen.classes, *catalog.classes]))
        labels = class_numbers(names, every_class)
        is_copy[is_new], is_of_scene[is_new] = look_alikes(thumbnails, labels, known, seen.label)
    else:
        is_copy[is_new] = has_copy(thumbnails, known)
    return LookAlikes(is_copy, is_of_scene)


def _uses(
    table: ImageTable, store: ImageStore, rows: np.ndarray, is_related: np.ndarray
) -> np.ndarray:
    """`uses_of`, given which rows are near copies of seen images or share their groups."""
    digests = hex_digests(store)[rows]
    known = table.require("digest")
    uses = np.full(len(rows), "test", "U5")  # Each rule below overrules those before it.
    uses[is_related] = "copy"
    uses[np.isin(digests, known[table.use != "test"])] = "copy"

    # A validation image counts once in a domain, however often it lies there.
    validation = np.flatnonzero(np.isin(digests, known[table.use == "val"]))
    domains = store.catalog.domain[rows[validation]].astype(str)
    _, first = np.unique(np.char.add(digests[validation], domains), return_index=True)
    uses[validation[first]] = "val"

    uses[np.isin(digests, known[table.has_use(*TRAINED_USES)])] = "train"
    return uses


def independent_sets(store: ImageStore, rows: np.ndarray, near_copies: bool) -> np.ndarray:
    """A number for each row, which it shares with its copies, its burst of shots and its group.

    Such a set is one piece of evidence, however many images it has.
    """
    sets = surely_related(hex_digests(store)[rows], groups_of(store.catalog)[rows])
    if near_copies:
        sets = merge_sets(sets, np.arange(len(rows)), copy_sets(store.thumbnails[rows]))
    return sets


def surely_related(digests: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """`independent_sets` without a look at any pixel: by identical files and groups alone."""
    places = np.arange(len(digests))
    sets = merge_sets(places, places, digests)
    if groups is None:
        return sets
    grouped = np.flatnonzero(groups != "")
    return merge_sets(sets, grouped, groups[grouped])


@dataclass(frozen=True)
class Target:
    """A domain that is no source, without its unreadable and its taught images."""

    whole: Part
    test: Part
    """The images that the run has never seen. Nothing else may be scored."""
    copies: Part


def as_targets(
    table: ImageTable,
    task: Task,
    store: ImageStore,
    domains: Sequence[str],
    rules: Rules = Rules(),  # noqa: B008
) -> list[Target]:
    """Every score of a target, in every command, is of a `test` part that was made here.

    It stops where so much would be left out that the rest may no longer stand for the target.
    """
    left_out = [*store.unreadable, *taught_part(task, store).rows]
    wholes = [task.test_part(store.catalog, name).without(left_out) for name in domains]
    rows, _ = stacked(wholes)
    masks = np.zeros((5, len(store.catalog)), bool)
    is_new, is_near_copy, is_of_scene, in_seen_group, is_unseen = masks
    is_new[rows] = _is_new(table, store, rows)
    is_near_copy[rows], is_of_scene[rows] = _look_alikes(table, store, rows, rules)
    seen = replace(table, thumbnail=None).take(table.has_use(*SEEN_USES))
    for whole in wholes:
        groups = groups_of(store.catalog)[whole.rows]
        binding = seen
        if rules.questions_overlap:
            _check_look_alikes(whole, store, is_near_copy[whole.rows], is_of_scene[whole.rows])
        if rules.questions_overlap and (groups != "").any():
            binding = _with_binding_groups(seen, whole, groups, is_new[whole.rows])
        in_seen_group[whole.rows] = shares_group(groups, binding.require("group"))
    is_unseen[rows] = _uses(table, store, rows, (is_near_copy | in_seen_group)[rows]) == "test"
    return [
        Target(
            whole=whole,
            test=whole.take(is_unseen[whole.rows]),
            copies=whole.take(~is_unseen[whole.rows], "copy"),
        )
        for whole in wholes
    ]


def _check_look_alikes(
    target: Part, store: ImageStore, is_copy: np.ndarray, is_of_scene: np.ndarray
) -> None:
    if is_much(is_copy, target.labels):
        example = store.catalog.names[target.rows[is_copy][0]]
        raise InputError(
            f"{is_copy.sum():,} of the {len(target):,} images of {target.domain}, such as "
            f"{example}, are nearly the same as images that the run has seen. Leaving them out "
            "would take much of the target or most of a class. If they are copies, remove them: "
            "`edm-train check` lists them. If they are new pictures of known scenes, as from "
            "fixed cameras, fit with `near_copies=False`."
        )
    if is_of_scene.any():
        warn(
            f"Kept {counted(int(is_of_scene.sum()), 'image')} of {target.domain} as new pictures "
            "of scenes that the run has seen, as from fixed cameras. If they are altered copies "
            "of its images, remove them: `edm-train check` lists them."
        )


def _with_binding_groups(
    seen: ImageTable, target: Part, groups: np.ndarray, is_new: np.ndarray
) -> ImageTable:
    """The seen images whose groups are the target's if they have the same name."""
    is_apart = numbered_apart(groups, seen.require("group"), seen.domain)
    is_apart &= ~np.isin(seen.domain, [target.domain, LABELLED_TARGET])
    binding = seen.take(~is_apart)

    # Teaching takes its images from the target, so sharing their groups is no surprise.
    of_sources = binding.take(binding.has_use(*SOURCE_USES))
    is_shared = is_new & shares_group(groups, of_sources.require("group"))
    is_shared &= ~np.isin(groups, binding.require("group")[binding.domain == LABELLED_TARGET])
    if is_much(is_shared, target.labels):
        raise InputError(
            f"{is_shared.sum():,} of the {len(target):,} images of {target.domain} are in groups "
            f"that a source has too, such as '{groups[is_shared][0]}'. Leaving them out would "
            "take much of the target or most of a class. If each site names its groups by itself, "
            "put the site's name into the values of `group_column`. If they are the same groups, "
            "keep each in one domain."
        )
    if (is_new & shares_group(groups, seen.require("group")[is_apart])).any():
        warn(
            f"{target.domain} and a source each count their groups from the start, so the same "
            "number is taken for different groups. If it is the same one, the score is flattered: "
            "keep each group in one domain."
        )
    return binding


def readable_part(task: Task, store: ImageStore, domain: str) -> Part:
    """A whole domain's readable images. There must be some."""
    part = task.test_part(store.catalog, domain).without(store.unreadable)
    if not len(part):
        raise InputError(f"The domain {domain} has no readable image of the run's classes.")
    return part


def taught_part(task: Task, store: ImageStore) -> Part:
    """The images that have one of the task's target labels, in whichever domain they lie."""
    digests = hex_digests(store) if task.target_labels else np.array([], str)
    rows = np.flatnonzero(np.isin(digests, list(task.target_labels)))
    labels = np.array([task.classes.index(task.target_labels[key]) for key in digests[rows]], int)
    return Part(LABELLED_TARGET, "taught", rows, labels, np.zeros(len(rows), bool))
