"""A catalog's domains: which a run trains on and which it holds out, and what they lack."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from edm_train.base.errors import InputError, warn
from edm_train.base.randomness import stream
from edm_train.base.words import counted, some
from edm_train.data.benchmarks import Benchmark
from edm_train.data.catalog import UNLABELLED, Catalog
from edm_train.data.spelling import is_pattern, matching, plain, unsigned

Names = tuple[str, ...]
HEAVY_IMBALANCE = 10
"""A warning is given if one class has this many times as many images as another. Set by hand."""
HELD_OUT = r"(test(ing)?|val(id|idation)?|crossval|dev|eval(uation)?|h[eo]ldout)"
HELD_OUT_NAME = re.compile(rf"{HELD_OUT}(set|data|images|imgs|split)?\d*")


def named_domains(catalog: Catalog, words: Iterable[str], skipped: Collection[str] = ()) -> Names:
    """The domains that `words` name. A word may be a pattern, or a list with commas.

    Patterns pass over the domains in `skipped`.
    """
    found: list[str] = []
    for word in words:
        names = [word] if word in catalog.domains else word.split(",")
        for name in names:
            if is_pattern(name) and not catalog.has_domain(name):
                found += [d for d in matching(name, catalog.domains) if d not in skipped]
            else:
                found.append(catalog.domains[catalog.find_domain(name)])
    return tuple(dict.fromkeys(found))


def named_roles(
    catalog: Catalog, sources: Collection[str], targets: Collection[str]
) -> tuple[Names, Names]:
    """The domains that `sources` allows, in the catalog's order, and those of `targets`."""
    held_out = named_domains(catalog, targets)
    allowed = named_domains(catalog, sources, held_out)
    if both := [name for name in allowed if name in held_out]:
        raise InputError(f"{both[0]} is in both `sources` and `target`. Leave it out of one.")
    if sources and not allowed:
        raise InputError(f"`sources` matches only targets: {some(held_out)}. Name other domains.")
    others = (name for name in catalog.domains if name not in held_out)
    return tuple(name for name in others if name in allowed or not sources), held_out


def held_out_splits(catalog: Catalog) -> Names:
    """Domains named as a test or validation set is: `test`, or `seg_test` beside `seg_train`."""
    names = {unsigned(name): name for name in catalog.domains}
    if len(names) < 2:
        return ()

    def is_held_out(key: str) -> bool:
        training_key = re.sub(HELD_OUT, "train", key)
        has_training_twin = training_key != key and training_key in names
        return has_training_twin or bool(HELD_OUT_NAME.fullmatch(key))

    return tuple(name for key, name in names.items() if is_held_out(key))


def choose_domains(
    catalog: Catalog,
    sources: Collection[str],
    targets: Collection[str] = (),
    holdout: int = 0,
    max_sources: int | None = None,
    seed: int = 0,
    keep_splits: bool = False,
) -> tuple[Names, Names]:
    """The sources and targets. A test set is a source only if named, or with `keep_splits`."""
    chosen, held_out = named_roles(catalog, sources, targets)
    splits = tuple(name for name in held_out_splits(catalog) if name in chosen)
    if splits and not (sources or keep_splits):
        chosen = tuple(name for name in chosen if name not in splits)
        held_out = held_out or splits
        warn(
            f"Did not train on {' and '.join(splits)}, named as held-out data. "
            "To do so, list every domain to train on as `sources`."
        )
    if not chosen:
        raise InputError("Every domain is held out, so none is left to train on. Name `sources`.")
    if holdout:
        if holdout >= len(chosen):
            raise InputError(
                f"`holdout_domains={holdout}` leaves nothing to train on: there is a choice of "
                f"only {counted(len(chosen), 'domain')}. Hold out fewer."
            )
        drawn = at_random(chosen, holdout, seed, "held-out domains")
        chosen = tuple(name for name in chosen if name not in drawn)
        held_out += drawn
    if max_sources:
        chosen = at_random(chosen, max_sources, seed, "sources")
    return chosen, held_out


def at_random(names: Sequence[str], count: int, seed: int, purpose: str) -> Names:
    """`count` of the names, in their own order. A larger sample contains a smaller one."""

    def ticket(name: str) -> int:
        # NumPy promises raw bits, unlike shuffles, never to change: checkpoints rely on that.
        return int(stream(seed, purpose, unsigned(name)).bit_generator.random_raw())

    drawn = set(sorted(names, key=ticket)[:count])
    return tuple(name for name in names if name in drawn)


def imbalance_warning(counts: Mapping[str, int]) -> str | None:
    """For the sources' images per class, if one class has many times as many as another."""
    present = {name: count for name, count in counts.items() if count}
    if not present or max(present.values()) < HEAVY_IMBALANCE * min(present.values()):
        return None
    most = max(present, key=present.__getitem__)
    fewest = min(present, key=present.__getitem__)
    return (
        f"The classes are heavily imbalanced: the sources have {present[most]:,} images of {most} "
        f"and {present[fewest]:,} of {fewest}, so accuracy can hide a class that is never right. "
        "Train with `balance` to even them out."
    )


def class_counts(catalog: Catalog, domains: Sequence[str]) -> dict[str, int]:
    labels = catalog.label[np.isin(catalog.domain, [*map(catalog.find_domain, domains)])]
    counts = np.bincount(labels[labels != UNLABELLED], minlength=len(catalog.classes))
    return dict(zip(catalog.classes, counts.tolist(), strict=True))


def class_gaps(catalog: Catalog) -> Iterator[str]:
    """Classes that a labelled domain lacks, or one of its splits."""
    labelled = catalog.label != UNLABELLED
    has_class = np.zeros((len(catalog.domains), len(catalog.classes)), bool)
    has_class[catalog.domain[labelled], catalog.label[labelled]] = True
    is_shared = has_class.sum(axis=0) > 1

    def named(mask: np.ndarray) -> str:
        return some([catalog.classes[index] for index in np.flatnonzero(mask)], limit=20)

    for index in np.flatnonzero(has_class.any(axis=1)):
        domain = catalog.domains[index]
        present = has_class[index]
        rows = catalog.domain == index
        if not present.all():
            yield f"{domain} has no image of {named(~present)}."
            if not (present & is_shared).any():
                yield f"{domain} shares no class with another domain. Is it a stray folder?"
        if unlabelled := np.count_nonzero(rows & ~labelled):
            yield f"{domain} has {counted(int(unlabelled), 'image')} without a label."
        if catalog.split is None:
            continue
        splits = catalog.split[rows & labelled]
        labels = catalog.label[rows & labelled]
        for split in filter(None, np.unique(splits)):
            lacking = present & (np.bincount(labels[splits == split], minlength=len(present)) == 0)
            if lacking.any():
                yield f"The {split} split of {domain} has no image of {named(lacking)}."


def departures(catalog: Catalog, benchmark: Benchmark) -> Iterator[str]:
    """How the data differs from the benchmark that it resembles."""
    title = benchmark.title
    counts = catalog.counts()
    for domain, count in counts.items():
        published = benchmark.counts.get(benchmark.domain_named(domain) or "")
        if published is None:
            yield f"{domain} is not a domain of {title}."
        elif count != published:
            yield f"{domain} has {counted(count, 'image')}; published {title} has {published:,}."
    found = set(map(benchmark.domain_named, counts))
    if absent := [domain for domain in benchmark.domains if domain not in found]:
        yield f"Published {title} also has the domain {some(absent)}."
    ours = {plain(name): name for name in catalog.classes}
    theirs = {plain(name): name for name in benchmark.classes}
    if extra := [name for key, name in ours.items() if key not in theirs]:
        yield f"Not a class of {title}: {some(extra)}."
    if absent := [name for key, name in theirs.items() if key not in ours]:
        yield f"Published {title} also has the class {some(absent)}."
