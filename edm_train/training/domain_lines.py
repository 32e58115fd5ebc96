"""A run's domains as it announces them: one by one, or in sum where there are many."""

from collections.abc import Iterator, Sequence

from edm_train.config import Config
from edm_train.data.partition import Part
from edm_train.data.run_data import RunData
from edm_train.data.spelling import some

MOST_LISTED = 8
MOST_IN_A_BATCH = 16
"""With more sources than this in every batch, the user hears of --domains-per-batch."""


def domain_lines(config: Config, data: RunData) -> Iterator[str]:
    train, val = data.sources.train[: len(data.sources.val)], data.sources.val
    if len(val) > MOST_LISTED:
        sizes = f"{_total(train):,} training, {_total(val):,} validation images"
        yield _in_sum("sources", train, sizes)
    else:
        for own, held in zip(train, val, strict=True):
            yield f"source {own.domain}: {len(own):,} training, {len(held):,} validation images"
    if len(data.test) > MOST_LISTED:
        yield _in_sum("targets", data.test, f"{_total(data.test):,} images")
    else:
        yield from (f"target {part.domain}: {len(part):,} images" for part in data.test)
    count = config.batch_domains(len(data.sources.train))
    step = f"each step takes {count * config.batch_size:,} images, from {count:,} sources"
    if count < len(data.sources.train):
        yield f"{step} drawn at random"
    elif count > MOST_IN_A_BATCH:
        yield f"{step}; --domains-per-batch 4 would take less time and memory"


def _total(parts: Sequence[Part]) -> int:
    return sum(map(len, parts))


def _in_sum(role: str, parts: Sequence[Part], sizes: str) -> str:
    names, least = some([part.domain for part in parts], 2), min(parts, key=len)
    return f"{len(parts):,} {role} ({names}): {sizes}; {least.domain} has fewest, {len(least):,}"
