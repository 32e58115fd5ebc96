"""Whether a file of labels from version 0.2 or 0.1, which stored no samples, is a random sample.

The file holds only paths and labels, and people sort it and delete rows from it. So we compute
every order that those versions could have used, for this model or another, and look for one that
starts with the file's images. That order also tells us which rows the file lacks.

Every mask and every array of keys here has one entry for each of the target's rows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edm_theory.site.sample.order import (
    FIRST_UNRESERVED_KEY,
    ORDERS,
    REPEAT_IDENTITY,
    identities_of,
    order_of_model,
    sort_keys,
    taught_identities,
)
from edm_train.base.randomness import stream
from edm_train.features.subject import Subject

SEEDS = range(100)
"""All that those versions took."""
MOST_DELETED_SHARE = 0.5
"""A sample that lacks more of its rows than this is not recognised. Set by hand."""
MOST_COINCIDENCE = 1e-5
"""How unlikely a match must be by chance. 1,224 draws are tried, so by the union bound
an unrelated file passes for a sample about once in a hundred times at most."""


@dataclass(frozen=True)
class Draw:
    """One order in which `label` may have listed the target's images."""

    keys: np.ndarray
    """Sorting the target's rows by these gives the order."""
    is_for_this_model: bool
    first_taught_key: float = math.inf
    """In another model's order: where the first image comes that this model was taught. From
    there on, the images that remain are no longer a random sample."""


def recognise(
    subject: Subject, target: str, is_listed: np.ndarray, is_prelabelled: np.ndarray
) -> Draw | None:
    """The draw that starts with the listed rows, give or take some that were deleted.

    For each draw, take the shortest start of it that holds every listed row. The draw with the
    shortest start is accepted, provided that so close a fit is no coincidence.

    `is_prelabelled` marks the rows that the data set itself labels. `label` skips them, so a file
    is not expected to list them.
    """
    distinct = _with_copies_marked(identities_of(subject, subject.rows(target)), is_listed)
    could_be_listed = is_listed | (~is_prelabelled & (distinct != REPEAT_IDENTITY))
    listed_count = int(is_listed.sum())
    candidate_count = int(could_be_listed.sum())

    closest = None
    shortest_start = candidate_count + 1
    for number, draw in enumerate(_possible_draws(subject, target, is_listed, is_prelabelled)):
        last_listed_key = draw.keys[is_listed].max()
        start = int(np.sum(draw.keys[could_be_listed] <= last_listed_key))
        if start < shortest_start:
            closest = draw
            shortest_start = start
        if start == listed_count and number == 0:
            return closest  # The default order was not searched for, so it is no coincidence.
        if start == listed_count:
            break
    return closest if is_no_coincidence(listed_count, shortest_start, candidate_count) else None


def is_no_coincidence(listed: int, start: int, candidates: int) -> bool:
    """Whether `listed` rows that all lie among an order's first `start` were taken from it."""
    if start - listed > MOST_DELETED_SHARE * start:
        return False
    # The hypergeometric probability that rows picked without regard to an order all lie that early.
    return math.comb(start, listed) / math.comb(candidates, listed) < MOST_COINCIDENCE


def _possible_draws(
    subject: Subject, target: str, is_listed: np.ndarray, is_prelabelled: np.ndarray
) -> Iterator[Draw]:
    """This model's order with every seed, every model's order with seed 0, and the old orders."""
    identities = identities_of(subject, subject.rows(target))
    distinct = _with_copies_marked(identities, is_listed)

    this_order = order_of_model(subject)
    for seed in SEEDS:
        yield Draw(sort_keys(distinct, this_order, seed), is_for_this_model=True)

    taught = taught_identities(subject)
    for order in ORDERS:
        taught_keys = sort_keys(taught, order, seed=0)
        # A taught model's order already allows for teaching outside the reserved third.
        taught_keys = taught_keys[taught_keys < FIRST_UNRESERVED_KEY]
        yield Draw(
            sort_keys(distinct, order, seed=0),
            is_for_this_model=False,
            first_taught_key=min(taught_keys.tolist(), default=math.inf),
        )

    yield from _draws_of_version_0_1(identities, is_prelabelled)


def _with_copies_marked(identities: np.ndarray, is_listed: np.ndarray) -> np.ndarray:
    """Of equal identities one is kept, a listed one if possible. The others are REPEAT_IDENTITY."""
    by_preference = (~is_listed).argsort(kind="stable")
    _, first_of_each = np.unique(identities[by_preference], return_index=True)
    is_kept = np.isin(np.arange(len(identities)), by_preference[first_of_each])
    return np.where(is_kept, identities, REPEAT_IDENTITY)


def _draws_of_version_0_1(identities: np.ndarray, is_prelabelled: np.ndarray) -> Iterator[Draw]:
    """Version 0.1 sorted the unlabelled images by digest, and gave each a random key in turn.

    That order was the same for every model, so it never counts as drawn for this one.
    """
    unlabelled = np.flatnonzero(~is_prelabelled)
    by_digest = unlabelled[identities[unlabelled].argsort(kind="stable")]
    for seed in SEEDS:
        keys = identities.copy()  # Prelabelled images had no key, so their identity serves as one.
        keys[by_digest] = stream(seed, "to label").bit_generator.random_raw(len(by_digest))
        yield Draw(keys, is_for_this_model=False)
