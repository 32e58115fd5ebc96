"""Measuring time and memory on a device that works asynchronously."""

import re
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch


def now_ms(device: torch.device) -> float:
    """The time at which the device has finished what it was given."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return 1e3 * time.perf_counter()


def mean_ms(step: Callable[[int], object], indices: range, device: torch.device) -> float:
    start = now_ms(device)
    for index in indices:
        step(index)
    return (now_ms(device) - start) / len(indices)


def median_ms(action: Callable[[], object], repeats: int, device: torch.device) -> float:
    action()
    return statistics.median(mean_ms(lambda _: action(), range(1), device) for _ in range(repeats))


def peak_memory_mb(device: torch.device) -> float:
    """Allocated on a GPU; otherwise this process's resident memory, mapped files included."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e6
    # On Linux, getrusage would count the memory of the process that started this one.
    if sys.platform == "linux":
        (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return 1024 * int(peak) / 1e6
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def forget_peak(device: torch.device) -> None:
    """After a warm-up, in which cuDNN tries kernels with workspaces of any size."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)


@contextmanager
def children_paused(process: int) -> Iterator[None]:
    """Stop a process's loaders, which would otherwise work ahead while another is timed."""
    children = psutil.Process(process).children()
    try:
        for child in children:
            child.suspend()
        yield
    finally:
        for child in children:
            child.resume()


class PhaseClock:
    """Totals per named phase. Time in a nested phase counts for that one alone."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.totals_ms: dict[str, float] = defaultdict(float)
        self._open: list[str] = []

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        self._open.append(name)
        start = now_ms(self.device)
        yield
        elapsed = now_ms(self.device) - start
        self.totals_ms[self._open.pop()] += elapsed
        if self._open:
            self.totals_ms[self._open[-1]] -= elapsed
