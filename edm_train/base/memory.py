"""Keeping freed memory for reuse, in a process that is our own."""

import ctypes
import platform

# Parameter numbers from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
LARGEST_KEPT = 32 * 2**20
"""Larger blocks leave holes that nothing else fits, which cost gigabytes at 224 px."""


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, so each step would fault them in again.

    This cannot be undone, so only a process that is our own may ask for it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
