"""Which images train, which select and which test."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from edm_train.base.errors import InputError
from edm_train.base.randomness import stream
from edm_train.base.words import some
from edm_train.config import Config
from edm_train.config.formats import Rules
from edm_train.data.catalog import UNLABELLED, Catalog
from edm_train.data.domains import choose_domains, named_domains
from edm_train.data.image_table import Use
from edm_train.data.openset import ClassSplit, class_split_for
from edm_train.data.spelling import unsigned

LABELLED_TARGET = "labelled target images"


@dataclass(frozen=True, eq=False)
class Part:
    """One domain's images that have one use."""

    domain: str
    use: Use
    rows: np.ndarray
    """Into the catalog."""
    labels: np.ndarray
    """Into the task's classes; UNLABELLED for an image that has no label, or an unknown one."""
    unknown: np.ndarray
    """True for an image labelled with a class that no source has."""

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, which: np.ndarray, use: Use | None = None) -> "Part":
        return Part(
            self.domain, use or self.use, self.rows[which], self.labels[which], self.unknown[which]
        )

    def without(self, rows: Collection[int]) -> "Part":
        return self.take(~np.isin(self.rows, list(rows)))


@dataclass(frozen=True)
class Task:
    """A run's classes, domains and way of splitting them."""

    classes: tuple[str, ...]
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    split: Literal["random", "official", "manifest"]
    split_seed: int
    val_fraction: float
    class_split: ClassSplit | None = None
    target_labels: dict[str, str] = field(default_factory=dict)
    """The class of each target image that is trained on, by the digest of its file."""
    near_copies: bool = True
    set_aside: dict[str, str] = field(default_factory=dict)
    """Likewise, the answers that are not trained on. Teaching does not ask for those again."""
    none_class: int | None = None
    """The last class, if it was taught by images of none of the others. It is never an answer: an
    image that it wins is called unknown."""

    @property
    def training_domains(self) -> tuple[str, ...]:
        return (*self.sources, LABELLED_TARGET) if self.target_labels else self.sources

    def source_part(self, catalog: Catalog, domain: str) -> Part:
        """The images of a source that are there to be split."""
        kept = self.class_split.sources[self.sources.index(domain)] if self.class_split else None
        whole = self._part(catalog, domain, kept)
        return whole.take((whole.labels != UNLABELLED) & (self._given(catalog, whole) != "test"))

    def given_uses(self, catalog: Catalog, sources: Sequence[Part]) -> np.ndarray:
        """Per row: "train" or "val" where the data's own split decides that, and else ""."""
        given = np.full(len(catalog), "", "U5")
        for part in sources:
            # A source with no validation part, as in DomainNet's lists, is split at random.
            splits = self._given(catalog, part)
            if "val" in splits:
                given[part.rows] = splits
        return given

    def uses(
        self, catalog: Catalog, sources: Sequence[Part], clusters: np.ndarray, before: np.ndarray
    ) -> np.ndarray:
        """Per row of a source: "train", "val", or "copy" if it can be neither.

        Rows with the same number in `clusters` must stay in one split. `before` is what an earlier
        run made of each row (see `uses_of`).
        """
        # An earlier run or the data's own split settles some clusters. Each line overrules those
        # before it, so a cluster with any image that must be trained on is trained on.
        given = self.given_uses(catalog, sources)
        cluster_use = np.full(len(catalog), "", "U5")
        cluster_use[clusters[before == "copy"]] = "train"
        cluster_use[clusters[(before == "val") | (given == "val")]] = "val"
        cluster_use[clusters[(before == "train") | (given == "train")]] = "train"

        # Every other cluster goes where one of its images is drawn to go. That image is of the
        # cluster's rarest class, so that rare classes still reach both splits.
        rows, labels = stacked(sources)
        class_sizes = np.bincount(labels)[labels]
        rarest_first = rows[class_sizes.argsort(kind="stable")]
        _, first_of_cluster = np.unique(clusters[rarest_first], return_index=True)
        is_drawn = np.zeros(len(catalog), bool)
        is_drawn[rarest_first[first_of_cluster]] = True
        is_drawn &= cluster_use[clusters] == ""
        for part in sources:
            drawn = part.take(is_drawn[part.rows])
            cluster_use[clusters[drawn.rows]] = np.where(self._held_out(drawn), "val", "train")

        # An image that the data gives for validation is never trained on, even if its cluster is.
        uses = cluster_use[clusters]
        return np.where((given == "val") & (uses == "train"), "copy", uses)

    def _held_out(self, part: Part) -> np.ndarray:
        """A stratified split. A class of two images or more has some in each split."""
        held_out = np.zeros(len(part), bool)
        for label in np.unique(part.labels):
            members = np.flatnonzero(part.labels == label)
            count = min(max(round(self.val_fraction * len(members)), 1), len(members) - 1)
            rng = stream(self.split_seed, "split", unsigned(part.domain), self.classes[label])
            held_out[members[shuffled(len(members), rng)[:count]]] = True
        return held_out

    def _given(self, catalog: Catalog, part: Part) -> np.ndarray:
        if self.split == "random" or catalog.split is None:
            return np.full(len(part), "")
        return catalog.split[part.rows]

    def test_part(self, catalog: Catalog, domain: str) -> Part:
        """A whole domain, as a target."""
        split = self.class_split
        return self._part(catalog, domain, (*split.known, *split.unknown) if split else None)

    def _part(self, catalog: Catalog, domain: str, kept: Collection[str] | None) -> Part:
        rows = np.flatnonzero(catalog.domain == catalog.find_domain(domain))
        # Each lookup ends with the entry that UNLABELLED, being −1, selects.
        if kept is not None:
            is_kept = np.array([*(name in kept for name in catalog.classes), True])
            rows = rows[is_kept[catalog.label[rows]]]
        numbers = {name: number for number, name in enumerate(self.classes)}
        task_labels = [numbers.get(name, UNLABELLED) for name in catalog.classes]
        labels = np.array([*task_labels, UNLABELLED])[catalog.label[rows]]
        unknown = (labels == UNLABELLED) & (catalog.label[rows] != UNLABELLED)
        return Part(domain, "test", rows, labels, unknown)


def plan_task(catalog: Catalog, config: Config, rules: Rules = Rules()) -> Task:  # noqa: B008
    sources, targets = choose_domains(
        catalog,
        config.sources,
        config.target,
        holdout=config.holdout_domains or 0,
        max_sources=config.max_sources,
        seed=config.split_seed,
        keep_splits=not rules.holds_out_test_domains,
    )
    if config.source_order:
        ordered = named_domains(catalog, config.source_order)
        if sorted(ordered) != sorted(sources):
            raise InputError(f"`source_order` must list exactly the sources: {some(sources, 20)}.")
        sources = ordered

    # From the sources alone, so that not even the head's width depends on target labels.
    labels = catalog.label[np.isin(catalog.domain, [catalog.find_domain(s) for s in sources])]
    classes = tuple(catalog.classes[label] for label in np.unique(labels[labels != UNLABELLED]))
    class_split = None
    if config.setting == "open":
        class_split = class_split_for(catalog, sources, config.class_split, config.benchmark)
        classes = tuple(name for name in classes if any(name in s for s in class_split.sources))
    if len(classes) < 2:
        raise InputError(
            f"Training needs at least two classes, but the sources have {len(classes)}. "
            "`edm-train check` shows what was found."
        )
    return Task(
        classes=classes,
        sources=sources,
        targets=targets,
        split=_split_rule(catalog, config),
        split_seed=config.split_seed,
        val_fraction=config.val_fraction,
        class_split=class_split,
        near_copies=config.near_copies,
    )


def stacked(parts: Sequence[Part]) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the labels of any number of parts."""
    empty = np.zeros(0, int)
    rows = np.concatenate([empty, *(part.rows for part in parts)])
    labels = np.concatenate([empty, *(part.labels for part in parts)])
    return rows, labels


def shuffled(count: int, rng: np.random.Generator) -> np.ndarray:
    # NumPy promises raw bits, unlike shuffles, never to change: stored runs rely on that.
    return rng.bit_generator.random_raw(count).argsort()


def groups_of(catalog: Catalog) -> np.ndarray:
    return np.full(len(catalog), "") if catalog.group is None else catalog.group


def fingerprint(parts: Sequence[Part], digests: np.ndarray) -> str:
    """Changes with any image, label or split of `parts`, but not when the files move."""
    digest = hashlib.sha256()
    for part in parts:
        labels = np.stack([part.labels, part.unknown]).astype("<i8")
        digest.update(part.use.encode() + labels.tobytes() + digests[part.rows].tobytes())
    return digest.hexdigest()[:16]


def _split_rule(catalog: Catalog, config: Config) -> Literal["random", "official", "manifest"]:
    if catalog.split is None and config.split == "official":
        raise InputError(
            f"{catalog.location} has no split lists or train and val folders. "
            'Leave out `split="official"` to split at random.'
        )
    if catalog.split is None or config.split == "random":
        return "random"
    if catalog.split_is_binding:
        return "manifest"
    return "official" if config.split == "official" or config.setting == "open" else "random"
