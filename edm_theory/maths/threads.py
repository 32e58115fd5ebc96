"""Spreading independent repeats over the cores."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import islice
from typing import TypeVar

import scipy.linalg  # noqa: F401 (loads SciPy's own BLAS, so that `blas` finds it)
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

MOST_THREADS = 4
"""Each holds a repeat's cost matrices, so this also bounds memory."""


@cache
def blas() -> ThreadpoolController:
    """NumPy's and SciPy's pools. On small matrices one thread is far quicker than several."""
    return ThreadpoolController().select(user_api="blas")


def threaded(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, on the threads that BLAS was allowed. POT and NumPy release the GIL.

    Items are taken between rounds, so that a network which makes them has the cores to itself.
    """
    count = min(max((pool["num_threads"] for pool in blas().info()), default=1), MOST_THREADS)
    remaining = iter(items)
    with ThreadPoolExecutor(count) as pool:
        while some := list(islice(remaining, count)):
            with blas().limit(limits=1):
                results = list(pool.map(function, some))
            yield from results
