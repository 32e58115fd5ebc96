"""An audit's findings as sentences and a table."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from edm_train.base.display import Result
from edm_train.base.words import counted, some
from edm_train.data.audit.findings import AuditFindings, Copies, HarmfulCopies
from edm_train.data.catalog import UNLABELLED, Catalog
from edm_train.data.domains import imbalance_warning

OUT_OF_MEMORY = "decoding it ran out of memory. Shrink the image, or allow more memory"

SHARED_GROUP_SENTENCES = {
    "numbered_apart": "Each domain counts from the start, so they are taken for different groups.",
    "left_out": "A target's score leaves those images out.",
    "stops": (
        "That is too much to leave out of a target, so `fit` would stop. If each site names its "
        "groups by itself, put the site's name into the values of `group_column`."
    ),
}

ProblemCode = Literal[
    "listing",
    "held_out_by_name",
    "unreadable",
    "bit_depth",
    "class_imbalance",
    "identical",
    "near_copies",
    "shared_groups",
]
"""`listing` is anything that was noticed in the folders and tables, before an image was read."""


@dataclass(frozen=True)
class Doubt:
    """A label that a model disputes."""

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
    problem_codes: list[ProblemCode]
    """The kind of each of `problems`, in the same order."""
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
        splits = [
            ", ".join(f"{split} {count:,}" for split, count in counts.items()) or "none"
            for counts in self.splits.values()
        ]
        return pd.DataFrame(
            {
                "domain": [*self.domains],
                "images": [*self.domains.values()],
                "classes": [count or "unlabelled" for count in self.classes_by_domain.values()],
                "own split": splits,
            }
        )


def describe(catalog: Catalog, findings: AuditFindings) -> Audit:
    # By name, since a manifest may list one file in several rows.
    unreadable = {
        catalog.names[row]: reason or OUT_OF_MEMORY for row, reason in findings.unreadable.items()
    }
    problems = list(_problems(catalog, findings, unreadable))
    rows_of = {name: catalog.domain == index for index, name in enumerate(catalog.domains)}
    return Audit(
        location=catalog.location,
        layout=catalog.layout,
        benchmark=catalog.benchmark,
        images=len(catalog),
        classes=list(catalog.classes),
        domains=catalog.counts(),
        classes_by_domain={
            name: len(set(catalog.label[rows]) - {UNLABELLED}) for name, rows in rows_of.items()
        },
        splits={name: _split_counts(catalog, rows) for name, rows in rows_of.items()},
        problems=[sentence for _, sentence in problems],
        problem_codes=[code for code, _ in problems],
        unreadable=list(unreadable),
        identical=[_names(catalog, rows) for rows in findings.identical.sets],
        near_copies=[_names(catalog, rows) for rows in findings.near_copies.sets],
    )


def _names(catalog: Catalog, rows: list[int]) -> list[str]:
    return [catalog.names[row] for row in rows]


def _split_counts(catalog: Catalog, rows: np.ndarray) -> dict[str, int]:
    splits = [] if catalog.split is None else catalog.split[rows].tolist()
    return {split: splits.count(split) for split in ("train", "val", "test") if split in splits}


def _problems(
    catalog: Catalog, findings: AuditFindings, unreadable: dict[str, str]
) -> Iterator[tuple[ProblemCode, str]]:
    for problem in catalog.problems:
        yield "listing", problem
    if findings.held_out_by_name:
        names = some(findings.held_out_by_name)
        yield "held_out_by_name", f"`fit` will not train on {names}, unless named in `sources`."
    for name, reason in unreadable.items():
        yield "unreadable", f"Cannot read {name}: {reason}."
    for level_problem in findings.level_problems:
        yield "bit_depth", level_problem.message
    if warning := imbalance_warning(findings.source_class_counts):
        yield "class_imbalance", warning
    for sentence in _about_copies(catalog, "identical images", findings.identical):
        yield "identical", sentence
    for sentence in _about_copies(catalog, "near copies", findings.near_copies):
        yield "near_copies", sentence
    for outcome, consequence in SHARED_GROUP_SENTENCES.items():
        places = [
            f"{counted(shared.images, 'image')} of {shared.target} (as in '{shared.example}')"
            for shared in findings.shared_groups
            if shared.outcome == outcome
        ]
        if places:
            yield "shared_groups", f"A source has the groups of {some(places)}. {consequence}"


def _about_copies(catalog: Catalog, kind: str, copies: Copies) -> Iterator[str]:
    """One sentence for all the sets that matter in the same way and place."""
    examples = defaultdict(list)
    for harmful in copies.harmful:
        examples[_place(harmful)].append(some(_names(catalog, harmful.rows), separator=" = "))
    for place, sets in sorted(examples.items()):
        yield f"{counted(len(sets), 'set')} of {kind} {place}: {some(sets, 3, '; ')}."


def _place(copies: HarmfulCopies) -> str:
    sources = " and ".join(copies.sources)
    targets = " and ".join(copies.targets)
    match copies.harm:
        case "source_and_target":
            return f"in the source {sources} and the target {targets}, whose score leaves them out"
        case "across_splits":
            return f"across the {' and '.join(copies.splits)} splits"
        case "repeated":
            return f"in {sources or targets}"
        case "scene":
            return "that are so large that they count as different pictures of one scene"
        case "different_labels":
            return "with different labels"
