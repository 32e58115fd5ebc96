"""Choices of sources that train well enough, but give figures that mislead."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from edm_train.data.catalog import UNLABELLED, Catalog
from edm_train.data.spelling import split_named

HEAVY_IMBALANCE = 10


def imbalance_warning(counts: Mapping[str, int]) -> str | None:
    """For the sources' images per class, if one class has many times as many as another."""
    present = {name: count for name, count in counts.items() if count}
    if not present or max(present.values()) < HEAVY_IMBALANCE * min(present.values()):
        return None
    most, fewest = max(present, key=present.__getitem__), min(present, key=present.__getitem__)
    return (
        f"The classes are heavily imbalanced: the sources have {present[most]:,} images of {most} "
        f"and {present[fewest]:,} of {fewest}, so accuracy can hide a class that is never right. "
        "`fit --balance` evens them out."
    )


def class_counts(catalog: Catalog, domains: Sequence[str]) -> dict[str, int]:
    labels = catalog.label[np.isin(catalog.domain, [*map(catalog.find_domain, domains)])]
    counts = np.bincount(labels[labels != UNLABELLED], minlength=len(catalog.classes))
    return dict(zip(catalog.classes, counts.tolist(), strict=True))


def split_like_sources(catalog: Catalog, sources: Sequence[str]) -> Iterator[str]:
    """They stay domains, since VisDA's are named train and validation."""
    splits = [name for name in catalog.domains if split_named(name)]
    held_out = [name for name in sources if split_named(name) in ("val", "test")]
    if len(splits) > 1 and held_out:
        yield (
            f"The domains {', '.join(splits)} look like splits of one data set, and `fit` trains "
            f"on {' and '.join(held_out)} as on any source. To keep them out, give "
            f"--target {' '.join(held_out)}."
        )
