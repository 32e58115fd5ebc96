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
        rows, labels, unknown = self.rows[which], self.labels[which], self.unknown[which]
        return Part(self.domain, use or self.use, rows, labels, unknown)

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
            # Lists with no validation part, like DomainNet's, give up some training images.
            if "val" in (own := self._given(catalog, part)):
                given[part.rows] = own
        return given

    def uses(
        self, catalog: Catalog, sources: Sequence[Part], clusters: np.ndarray, before: np.ndarray
    ) -> np.ndarray:
        """Per row of a source: "train", "val", or "copy" if it can be neither.

        `clusters` numbers the rows that must stay on one side, and `before` is what an earlier run
        made of each (see `uses_of`).
        """
        given = self.given_uses(catalog, sources)
        use = np.full(len(catalog), "", "U5")  # Of each cluster. Later lines overrule earlier ones.
        use[clusters[before == "copy"]] = "train"
        use[clusters[(before == "val") | (given == "val")]] = "val"
        use[clusters[(before == "train") | (given == "train")]] = "train"

        # The other clusters are drawn like single images, each in the place of its rarest class.
        rows, labels = stacked(sources)
        by_rarity = rows[np.bincount(labels)[labels].argsort(kind="stable")]
        is_drawn = np.zeros(len(catalog), bool)
        is_drawn[by_rarity[np.unique(clusters[by_rarity], return_index=True)[1]]] = True
        is_drawn &= use[clusters] == ""
        for part in sources:
            drawn = part.take(is_drawn[part.rows])
            use[clusters[drawn.rows]] = np.where(self._held_out(drawn), "val", "train")
        return np.where((given == "val") & (use[clusters] == "train"), "copy", use[clusters])

    def _held_out(self, part: Part) -> np.ndarray:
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
        ours = np.array([*(numbers.get(name, UNLABELLED) for name in catalog.classes), UNLABELLED])
        labels = ours[catalog.label[rows]]
        unknown = (labels == UNLABELLED) & (catalog.label[rows] != UNLABELLED)
        return Part(domain, "test", rows, labels, unknown)


def plan_task(catalog: Catalog, config: Config, rules: Rules = Rules()) -> Task:  # noqa: B008
    keep_splits = not rules.holds_out_test_domains
    drawn = config.holdout_domains or 0, config.max_sources, config.split_seed
    sources, targets = choose_domains(catalog, config.sources, config.target, *drawn, keep_splits)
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
    split = _split_rule(catalog, config), config.split_seed, config.val_fraction
    return Task(classes, sources, targets, *split, class_split, near_copies=config.near_copies)


def stacked(parts: Sequence[Part]) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the labels of any number of parts."""
    rows, labels = np.hstack([np.zeros((2, 0), int), *([p.rows, p.labels] for p in parts)])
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
