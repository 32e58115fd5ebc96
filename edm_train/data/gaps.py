"""What a catalog lacks, against its own other domains and against a published benchmark."""

from collections.abc import Iterator

import numpy as np

from edm_train.data.benchmarks import Benchmark
from edm_train.data.catalog import UNLABELLED, Catalog
from edm_train.data.spelling import counted, plain, some


def class_gaps(catalog: Catalog) -> Iterator[str]:
    """Classes that a labelled domain lacks, or one of its splits."""
    labelled = catalog.label != UNLABELLED
    held = np.zeros((len(catalog.domains), len(catalog.classes)), bool)
    held[catalog.domain[labelled], catalog.label[labelled]] = True
    is_shared = held.sum(axis=0) > 1

    def named(mask: np.ndarray) -> str:
        return some([catalog.classes[index] for index in np.flatnonzero(mask)], limit=20)

    for index in np.flatnonzero(held.any(axis=1)):
        domain, own, rows = catalog.domains[index], held[index], catalog.domain == index
        if not own.all():
            yield f"{domain} has no image of {named(~own)}."
            if not (own & is_shared).any():
                yield f"{domain} shares no class with another domain. Is it a stray folder?"
        if unlabelled := np.count_nonzero(rows & ~labelled):
            yield f"{domain} has {counted(int(unlabelled), 'image')} without a label."
        if catalog.split is None:
            continue
        splits, labels = catalog.split[rows & labelled], catalog.label[rows & labelled]
        for split in filter(None, np.unique(splits)):
            lacking = own & (np.bincount(labels[splits == split], minlength=len(own)) == 0)
            if lacking.any():
                yield f"The {split} split of {domain} has no image of {named(lacking)}."


def departures(catalog: Catalog, benchmark: Benchmark) -> Iterator[str]:
    """How the data differs from the benchmark that it resembles."""
    title, counts, classes = benchmark.title, catalog.counts(), catalog.classes
    for domain, count in counts.items():
        published = benchmark.counts.get(benchmark.domain_named(domain) or "")
        if published is None:
            yield f"{domain} is not a domain of {title}."
        elif count != published:
            yield f"{domain} has {counted(count, 'image')}; published {title} has {published:,}."
    found = set(map(benchmark.domain_named, counts))
    if absent := [domain for domain in benchmark.domains if domain not in found]:
        yield f"Published {title} also has the domain {some(absent)}."
    ours, theirs = ({plain(name): name for name in names} for names in (classes, benchmark.classes))
    if extra := [name for key, name in ours.items() if key not in theirs]:
        yield f"Not a class of {title}: {some(extra)}."
    if absent := [name for key, name in theirs.items() if key not in ours]:
        yield f"Published {title} also has the class {some(absent)}."
