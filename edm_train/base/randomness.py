"""Separate random streams, each a pure function of a seed and a position.

Nothing needs saving to resume a run, and a change to one stream never shifts another.
"""

import zlib

import numpy as np


def stream(seed: int, *position: int | str) -> np.random.Generator:
    """The generator for, say, `stream(seed, "batches", step)`."""
    key = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in position]
    # Steps of preparation are negative, and NumPy takes no negative key.
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[k % 2**32 for k in key]))


def derived_seed(seed: int, *position: int | str) -> int:
    """A seed for code that keeps its own generator, such as torch's."""
    return int(stream(seed, *position).integers(2**63))
