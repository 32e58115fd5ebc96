"""The random order in which a model is checked on a site's images.

Each image has an *identity*, which is 64 bits of the hash of its file. A
numbered *order* and a seed turn each identity into a *key*, and the images are sorted by key. The
model's weights decide the order's number. So moving or renaming files changes nothing, and adding
images leaves the others in the same sequence.

Version 0.2 stored no samples, so its files of labels are recognised by computing these keys again.
Any change to the arithmetic would stop those files from certifying, and its jobs from resuming.
"""

import hashlib

import numpy as np

from edm_theory.site.sample.sets import Sets
from edm_train.base.randomness import stream
from edm_train.data.uses import surely_related
from edm_train.features.subject import Subject

ORDERS = range(1024)
"""Even orders are for models that were never taught, and odd ones for taught models."""
REPEAT_IDENTITY = 0
"""Stands in for the identity of a file that is an exact copy of another."""

# The top two bits of a key sort the images into three blocks. The other 62 shuffle each block.
#
#   00...  every image, or for a taught model only the reserved third
#   01...  for a taught model, the images outside the reserved third
#   10...  exact copies, which are never sampled
BLOCK_BITS = 2
FIRST_UNRESERVED_KEY = 1 << 62
REPEAT_KEY = 1 << 63


def random_order(subject: Subject, target: str, seed: int | str = 0) -> np.ndarray:
    """The target's rows that a sample may hold, in this model's random order."""
    rows = subject.rows(target)
    rows = rows[_sets(subject, target).is_drawable()]
    keys = sort_keys(identities_of(subject, rows), order_of_model(subject), seed)
    return rows[keys.argsort()]


def independent_sets(subject: Subject, target: str) -> np.ndarray:
    """For each of the target's rows, a number that it shares with its copies, burst and group."""
    if subject.origin.passes:
        return subject.origin.passes.independent_sets(target)
    rows = subject.rows(target)
    groups = None if subject.group is None else subject.group[rows]
    return surely_related(identities_of(subject, rows), groups)


def _sets(subject: Subject, target: str) -> Sets:
    rows = subject.rows(target)
    _, numbers = np.unique(independent_sets(subject, target), return_inverse=True)
    is_grouped = np.zeros(len(rows), bool) if subject.group is None else subject.group[rows] != ""
    return Sets(identities_of(subject, rows), numbers, is_grouped)


def sets_of(subject: Subject, target: str, rows: np.ndarray) -> np.ndarray:
    """`independent_sets` for some of the target's rows."""
    return independent_sets(subject, target)[np.searchsorted(subject.rows(target), rows)]


def may_be_checked(subject: Subject, target: str, rows: np.ndarray) -> np.ndarray:
    """Where teaching picked its images, only the reserved third is still a random sample."""
    return (
        is_reserved(subject, rows) if was_taught_on(subject, target) else np.ones(len(rows), bool)
    )


def was_taught_on(subject: Subject, target: str) -> bool:
    passes = subject.origin.passes
    return len(taught_identities(subject)) > 0 and not (
        passes and passes.is_new_to_teaching(target)
    )


def taught_identities(subject: Subject) -> np.ndarray:
    """A run knows them even if it no longer has the images."""
    model = subject.origin.model
    if model is None:
        return identities_of(subject, np.flatnonzero(subject.use == "taught"))
    return np.array([int(digest[:16], 16) for digest in model.task.target_labels], np.uint64)


def is_reserved(subject: Subject, rows: np.ndarray) -> np.ndarray:
    """A random third of any site is kept from teaching, and a taught model is checked on it alone.

    Teaching takes the hardest images, so what it leaves behind would flatter the model.
    """
    identities = identities_of(subject, rows)
    for target in np.unique(subject.domain[rows]).tolist():
        site = subject.rows(target)
        deciding = _sets(subject, target).deciding_identities()
        is_here = np.isin(rows, site)
        identities[is_here] = deciding[np.searchsorted(site, rows[is_here])]
    return in_reserved_third(identities)


def identities_of(subject: Subject, rows: np.ndarray) -> np.ndarray:
    """64 random bits for each row: from its image's digest, or else from its place in the table."""
    if subject.digest is None:
        return stream(0, "rows").bit_generator.random_raw(len(subject.domain))[rows]
    return np.array([int(digest[:16], 16) for digest in subject.digest[rows]], np.uint64)


def order_of_model(subject: Subject) -> int:
    """Which of ORDERS is this model's: a hash of its head, made odd if the model was taught."""
    fingerprint = subject.head.weight if subject.head else subject.require("logits")
    hashed = _hash_64(np.asarray(fingerprint, np.float32).tobytes())
    is_taught = len(taught_identities(subject)) > 0
    return (2 * hashed + is_taught) % len(ORDERS)


def sort_keys(identities: np.ndarray, order: int, seed: int | str) -> np.ndarray:
    """The key of each image, by multiply-shift hashing.

    Multiplying by an odd number, modulo 2⁶⁴, maps the 64-bit numbers one to one onto themselves.
    So uniformly random identities give uniformly random products, and each multiplier sorts them
    differently.
    """
    odd_multiplier = np.uint64(_hash_64(f"{order} {seed}".encode()) | 1)
    products = identities * odd_multiplier  # These overflow on purpose: that is the modulo.
    keys = products >> np.uint64(BLOCK_BITS)
    is_for_taught_model = order % 2 == 1
    if is_for_taught_model:
        keys[~in_reserved_third(identities)] |= np.uint64(FIRST_UNRESERVED_KEY)
    keys[identities == REPEAT_IDENTITY] = REPEAT_KEY
    return keys


def in_reserved_third(identities: np.ndarray) -> np.ndarray:
    return identities % 3 == 0


def _hash_64(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])
