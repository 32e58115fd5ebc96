"""What a run's table says of any images, wherever they lie now. No seen image is ever scored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edm_train.base.errors import InputError
from edm_train.data.image_table import SEEN_USES, TRAINED_USES, ImageTable, concatenated
from edm_train.data.images.copies import has_copy
from edm_train.data.images.store import ImageStore, hex_digests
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


def uses_of(table: ImageTable, store: ImageStore, rows: np.ndarray) -> np.ndarray:
    """What each of a store's `rows` is to the run, whatever its name and domain are now.

    "train" if it was trained on, "val" if it is a validation image, "copy" if it is a copy of
    either or shares its group, and "test" if the run has never seen it.
    """
    digests = hex_digests(store)[rows]
    known = table.require("digest")
    seen = table.take(table.has_use(*SEEN_USES))
    uses = np.full(len(rows), "test", "U5")  # Each rule below overrules those before it.

    is_new = ~np.isin(digests, known) & ~np.isin(rows, list(store.unreadable))
    is_near_copy = has_copy(store.thumbnails[rows[is_new]], seen.require("thumbnail"))
    uses[np.flatnonzero(is_new)[is_near_copy]] = "copy"

    seen_groups = seen.require("group")
    uses[np.isin(groups_of(store.catalog)[rows], seen_groups[seen_groups != ""])] = "copy"
    uses[np.isin(digests, known[table.use != "test"])] = "copy"

    # A validation image counts once in a domain, however often it lies there.
    validation = np.flatnonzero(np.isin(digests, known[table.use == "val"]))
    domains = store.catalog.domain[rows[validation]].astype(str)
    _, first = np.unique(np.char.add(digests[validation], domains), return_index=True)
    uses[validation[first]] = "val"

    uses[np.isin(digests, known[table.has_use(*TRAINED_USES)])] = "train"
    return uses


@dataclass(frozen=True)
class Target:
    """A domain that is no source, without its unreadable and its taught images."""

    whole: Part
    test: Part
    """The images that the run has never seen. Nothing else may be scored."""
    copies: Part


def as_targets(
    table: ImageTable, task: Task, store: ImageStore, domains: Sequence[str]
) -> list[Target]:
    """Every score of a target, in every command, is of a `test` part that was made here."""
    left_out = [*store.unreadable, *taught_part(task, store).rows]
    wholes = [task.test_part(store.catalog, name).without(left_out) for name in domains]
    rows, _ = stacked(wholes)
    is_unseen = np.zeros(len(store.catalog), bool)
    is_unseen[rows] = uses_of(table, store, rows) == "test"
    return [
        Target(
            whole=whole,
            test=whole.take(is_unseen[whole.rows]),
            copies=whole.take(~is_unseen[whole.rows], "copy"),
        )
        for whole in wholes
    ]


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
