"""A run's data: its images, decoded and split so that none is scored after being trained on."""

import hashlib
from dataclasses import dataclass, field

import numpy as np

from edm_train.base.files import to_json
from edm_train.config.formats import Rules
from edm_train.data.image_table import SOURCE_USES, TRAINED_USES, ImageTable, Use, concatenated
from edm_train.data.images.copies import copy_sets, merge_sets, roboflow_keys
from edm_train.data.images.scenes import is_of_scene
from edm_train.data.images.store import ImageStore, hex_digests
from edm_train.data.overlap import MUCH, shares_group
from edm_train.data.partition import Part, Task, fingerprint, groups_of, stacked
from edm_train.data.uses import (
    Target,
    as_targets,
    readable_part,
    stored_table_of,
    taught_part,
    uses_of,
    with_earlier,
)


@dataclass(frozen=True)
class Sources:
    """All that training and selection are given. It holds no target label but the taught ones."""

    store: ImageStore
    train: list[Part]
    """One part for each source."""
    val: list[Part]
    taught: Part
    """The target images that are trained on. There may be none."""
    clusters: np.ndarray
    """Per row of the store: a number that images share if they must stay in one fold."""
    targets: tuple[np.ndarray, ...] = ()
    """Each target's rows without their labels, only for an augmentation that aims at them."""
    rules: Rules = field(default_factory=Rules)

    @property
    def training_parts(self) -> list[Part]:
        """What a batch draws from. The taught images count as one more domain."""
        return [*self.train, self.taught] if len(self.taught) else self.train


@dataclass(frozen=True)
class RunData:
    """A run's table of images, and where in the stores those images are."""

    task: Task
    table: ImageTable
    sources: Sources
    targets: list[Target]
    fingerprints: dict[str, str]
    """Per domain: a digest of its images, labels and split."""
    target_store: ImageStore
    """Holds `targets`. It is `store`, unless the target is a folder that the run did not have."""
    caveats: tuple[str, ...] = ()

    @property
    def store(self) -> ImageStore:
        return self.sources.store

    @property
    def test(self) -> list[Part]:
        return [target.test for target in self.targets]

    @property
    def parts(self) -> list[Part]:
        """Every image that is trained on or scored."""
        return [*self.sources.training_parts, *self.sources.val, *self.test]

    def copy_fingerprint(self) -> str:
        """Of the whole data set, with any split or class split in use, whatever the targets."""
        catalog = self.store.catalog
        task = self.task
        given = to_json([None if task.split == "random" else catalog.split, task.class_split])
        columns = np.stack([catalog.domain, catalog.label]).astype("<i8")
        whole = self.store.digests.tobytes() + columns.tobytes() + given.encode()
        return hashlib.sha256(whole).hexdigest()[:16]


def split_data(
    task: Task,
    store: ImageStore,
    earlier: ImageTable | None = None,
    recorded: ImageTable | None = None,
    rules: Rules = Rules(),  # noqa: B008
) -> RunData:
    """Split the sources, whatever the targets hold, and then see which target images are new.

    What an `earlier` run trained on is trained on again, and never validated on or scored. A run
    that resumes on the same images takes the split that it `recorded`.
    """
    catalog = store.catalog
    taught = taught_part(task, store)
    wholes = [task.source_part(catalog, name) for name in task.sources]
    rows, _ = stacked([*wholes, taught])
    rows = np.setdiff1d(rows, list(store.unreadable))
    uses = np.full(len(catalog), "", "U6")
    clusters = np.arange(len(catalog))
    unchanged = recorded and _same_images(recorded, task, store, wholes, rows)
    if unchanged:
        uses[rows] = unchanged.use
        clusters[rows] = unchanged.require("cluster")
    elif rules.separates_copies:
        before = uses.copy()
        before[rows] = _earlier_uses(earlier, store, rows, rules) if earlier else ""
        before[taught.rows] = "train"
        uses[rows], clusters = _split_without_leaks(task, store, wholes, rows, before, rules)
    else:
        uses[rows] = task.uses(catalog, wholes, clusters, uses)[rows]

    train = [whole.take(uses[whole.rows] == "train", "train") for whole in wholes]
    val = [whole.take(uses[whole.rows] == "val", "val") for whole in wholes]
    copies = [whole.take(uses[whole.rows] == "copy", "copy") for whole in wholes]
    parts = [*train, *val, *copies, taught]
    in_catalog_order = stacked(parts)[0].argsort()
    table = stored_table_of(store, parts, task, clusters).take(in_catalog_order)
    if earlier:
        table = with_earlier(table, earlier)

    for name in task.targets:
        readable_part(task, store, name)  # Raises if a target has no image.
    targets = as_targets(table, task, store, task.targets, rules)
    parts = [*(target.test for target in targets), *(target.copies for target in targets)]
    table = concatenated([table, stored_table_of(store, parts, task, clusters)])

    by_domain = [*zip(train, val, strict=True), *((target.whole,) for target in targets)]
    return RunData(
        task=task,
        table=table,
        sources=Sources(store, train, val, taught, clusters, rules=rules),
        targets=targets,
        fingerprints={parts[0].domain: fingerprint(parts, store.digests) for parts in by_domain},
        target_store=store,
    )


def _earlier_uses(
    earlier: ImageTable, store: ImageStore, rows: np.ndarray, rules: Rules
) -> np.ndarray:
    """`uses_of`, but a copy of a trained image, or one of its group, counts as trained on."""
    uses = uses_of(earlier, store, rows, rules)
    if rules.inherits_trained_groups:
        copies = np.flatnonzero(uses == "copy")
        trained = earlier.take(earlier.has_use(*TRAINED_USES))
        uses[copies[uses_of(trained, store, rows[copies], rules) != "test"]] = "train"
        # Even a former validation image, if it has since joined such a group.
        uses[shares_group(groups_of(store.catalog)[rows], trained.require("group"))] = "train"
    return uses


def _split_without_leaks(
    task: Task,
    store: ImageStore,
    sources: list[Part],
    rows: np.ndarray,
    before: np.ndarray,
    rules: Rules,
) -> tuple[np.ndarray, np.ndarray]:
    """The use of each of `rows`, and each store row's cluster: its copies and its group."""
    catalog = store.catalog
    groups = groups_of(catalog)
    copies = merge_sets(np.arange(len(catalog)), rows, hex_digests(store)[rows])
    together = copies
    if task.near_copies:
        sets = copy_sets(store.thumbnails[rows])
        in_scene = np.zeros(len(rows), bool)
        if rules.knows_scenes:
            in_scene = is_of_scene(sets, store.thumbnails[rows])
        copies = merge_sets(copies, rows[~in_scene], sets[~in_scene])
        copies = merge_sets(copies, rows, roboflow_keys(catalog, rows))
        # A scene stays on one side like a group, unless the other side would then lack its class.
        is_joined = in_scene & ~_fills_a_class(sets, catalog.domain[rows], catalog.label[rows])
        together = merge_sets(copies, rows[is_joined], sets[is_joined])
    grouped = rows[groups[rows] != ""]
    clusters = merge_sets(together, grouped, groups[grouped])
    uses = task.uses(catalog, sources, clusters, before)[rows]

    # Validation keeps one copy of a picture in each domain. Counting it several times would make
    # every confidence interval too narrow.
    val = np.flatnonzero(uses == "val")
    uses[val] = "copy"
    identity = [copies, catalog.domain]
    if rules.knows_scenes:  # Look-alikes with different labels are different pictures.
        identity.append(catalog.label)
    _, first = np.unique(np.stack(identity, axis=1)[rows[val]], axis=0, return_index=True)
    uses[val[first]] = "val"
    return uses, clusters


def _fills_a_class(sets: np.ndarray, domains: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each image, whether its set holds much of some class in some domain."""

    def equals(*columns: np.ndarray) -> np.ndarray:
        """For each image, how many have the same values."""
        _, kind, counts = np.unique(columns, axis=1, return_inverse=True, return_counts=True)
        return counts[kind.ravel()]

    is_filled = equals(sets, domains, labels) > MUCH * equals(domains, labels)
    return np.isin(sets, sets[is_filled])


def _same_images(
    table: ImageTable, task: Task, store: ImageStore, sources: list[Part], rows: np.ndarray
) -> ImageTable | None:
    """The table of `rows`, if they are still its images and any split of the data's own agrees."""
    recorded = table.take(np.isin(table.domain, task.training_domains) & (table.use != "earlier"))
    if not np.array_equal(recorded.require("digest"), hex_digests(store)[rows]):
        return None
    given = task.given_uses(store.catalog, sources)[rows]
    agrees = (given == "") | (given == recorded.use) | (recorded.use == "copy")
    return recorded if agrees.all() else None


def recorded_sources(table: ImageTable, task: Task, store: ImageStore) -> Sources:
    """Those of the table's source images that a store holds, whatever their names are now."""
    row_of = {digest: row for row, digest in enumerate(hex_digests(store).tolist())}
    is_present = np.isin(table.require("digest"), list(row_of))
    kept = table.take(table.has_use(*SOURCE_USES) & is_present)
    rows = np.array([row_of[digest] for digest in kept.require("digest").tolist()], int)

    def part(domain: str, use: Use) -> Part:
        chosen = (kept.domain == domain) & (kept.use == use)
        return Part(domain, use, rows[chosen], kept.label[chosen], kept.unknown[chosen])

    return Sources(
        store,
        train=[part(domain, "train") for domain in task.sources],
        val=[part(domain, "val") for domain in task.sources],
        taught=taught_part(task, store),
        clusters=merge_sets(np.arange(len(store.catalog)), rows, kept.require("cluster")),
    )
