"""`bench`: our work timed beside a plain version of it, and against the machine's limit."""

import functools
import json
import math
import multiprocessing
import statistics
import sys
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pandas import DataFrame
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from edm_train.base.console import track
from edm_train.base.devices import describe
from edm_train.base.display import Result, with_formats
from edm_train.base.errors import InputError
from edm_train.base.precision import Arithmetic
from edm_train.config import Config
from edm_train.networks.extraction import Extractor, Images
from edm_train.networks.kernels import machine_gflops
from edm_train.training.plain import Plain, Workload
from edm_train.training.step import Learner, method_context

WARM_UP_STEPS = {"cpu": 2, "cuda": 10}
"""Not timed. A GPU also compiles, and records CUDA graphs, in its first steps. Set by hand."""
ROUND_MS = 1_000
"""About how long our turn in a round lasts. Set by hand."""


@dataclass(frozen=True, repr=False)
class Speeds(Result):
    """Times are medians over the rounds. A share is of the machine's matrix-product rate."""

    speedup: float
    rounds_ms: list[tuple[float, float]]
    """Ours and the baseline's, in each round."""
    machine_gflops: float
    """Measured on large matrices, in the precision that our work uses."""
    share: float
    baseline_share: float
    peak_memory_mb: float
    baseline_peak_memory_mb: float
    precision: Arithmetic
    """Of our work. The plain version's is torch's float32, with TF32 where that is its default."""
    hardware: str
    torch_version: str
    config: Config

    def __str__(self) -> str:
        work = "Extraction" if self.config.frozen else "A training step"
        return (
            f"{work} runs at {self.share:.0%} of this machine's {self.machine_gflops:,.0f} "
            f"GFLOP/s, and {self.speedup:.2f} times as fast as plain PyTorch: "
            f"{self.config.backbone} at {self.config.image_size} px in {self.precision}, "
            f"on {self.hardware}."
        )

    def table(self) -> DataFrame:
        times = np.array(self.rounds_ms)
        unit = "ms an image" if self.config.frozen else "ms a step"
        numbers = {unit: np.median(times, 0), "least": times.min(0), "most": times.max(0)}
        numbers["peak MB"] = np.array([self.peak_memory_mb, self.baseline_peak_memory_mb])
        shares = {"share of the limit": [self.share, self.baseline_share]}
        formats = dict.fromkeys(numbers, "{:,.1f}") | dict.fromkeys(shares, "{:.0%}")
        return with_formats(DataFrame({"": ["ours", "plain"]} | numbers | shares), formats)


@dataclass(frozen=True, repr=False)
class ExtractionBenchmark(Speeds):
    image_ms: float
    """From an image's file to its features in the cache."""
    baseline_image_ms: float
    images_per_round: int


@dataclass(frozen=True, repr=False)
class StepBenchmark(Speeds):
    step_ms: float
    baseline_step_ms: float
    steps_per_round: int
    phases_ms: dict[str, float]
    """From a further round that waits for the device after each phase."""
    input_share: float
    compiled: tuple[str, ...]

    def __str__(self) -> str:
        compiled = ", ".join(self.compiled) or "nothing"
        return f"{super().__str__()}\nInput takes {self.input_share:.1%}. Compiled: {compiled}."


def bench(config: Config, rounds: int = 5) -> StepBenchmark | ExtractionBenchmark:
    """Time a training step or, for a frozen encoder, extraction."""
    if rounds < 1:
        raise InputError(f"`rounds` must be at least 1, not {rounds}.")
    workload = Workload.of(config)
    if workload.config.frozen:
        return _bench_extraction(workload, rounds)
    return _bench_step(workload, rounds)


def _bench_extraction(workload: Workload, rounds: int) -> ExtractionBenchmark:
    context = method_context(workload.config, workload.data.task, workload.device, workload.start)
    extractor = Extractor(context.architecture, workload.device)
    rows = workload.rows_to_extract()

    def extract(index: int) -> None:
        # As `fit` does, but under a new name each time, so that the cache has none of them.
        extractor.cached(Images.of(workload.data.store, rows), variant=uuid.uuid4())

    speeds, _ = _compare(extract, workload, extractor.precision, rounds, units=len(rows))
    ours, plain = _medians(speeds.rounds_ms)
    return ExtractionBenchmark(
        **vars(speeds), image_ms=ours, baseline_image_ms=plain, images_per_round=len(rows)
    )


def _bench_step(workload: Workload, rounds: int) -> StepBenchmark:
    data = workload.data
    learner = Learner(
        workload.config, data.task, data.sources, workload.device, start=workload.start
    )
    speeds, steps = _compare(learner.step, workload, learner.arithmetic, rounds, units=1)
    ours, plain = _medians(speeds.rounds_ms)
    phases = _phases_ms(learner, steps)
    return StepBenchmark(
        **vars(speeds),
        step_ms=ours,
        baseline_step_ms=plain,
        steps_per_round=steps,
        phases_ms=phases,
        input_share=phases["input"] / sum(phases.values()),
        compiled=learner.compiled,
    )


def _compare(
    work: Callable[[int], object],
    workload: Workload,
    precision: Arithmetic,
    rounds: int,
    units: int,
) -> tuple[Speeds, int]:
    """Time `work` and the plain version in turns. Also returns the number of calls in a turn.

    A call handles `units` images or steps, and the times are for one of them.
    """
    config = workload.config
    device = workload.device
    settings = config.model_dump_json()
    warm_up = 1 if config.frozen else WARM_UP_STEPS[device.type]
    times = []
    rates = []
    # The baseline gets its own process, so that it shares neither our allocator nor our memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        other.submit(_plain_ms, settings, range(warm_up)).result()
        for index in range(warm_up):
            rough_ms = _mean_ms(work, range(index, index + 1), device)
        calls = max(min(math.ceil(ROUND_MS / rough_ms), config.steps // rounds), 1)
        for first in track(range(warm_up, warm_up + rounds * calls, calls), "Timing", rounds):
            indices = range(first, first + calls)
            our_ms = _mean_ms(work, indices, device)
            plain_ms = other.submit(_plain_ms, settings, indices).result()
            times.append((our_ms / units, plain_ms / units))
            rates.append(machine_gflops(device, precision))
        plain_memory = other.submit(_peak_memory_mb, device).result()
        flops = other.submit(_plain_flops, settings).result() / units
    limit_ms = flops / max(rates) / 1e6
    ours, plain = _medians(times)
    speeds = Speeds(
        speedup=plain / ours,
        rounds_ms=times,
        machine_gflops=max(rates),
        share=limit_ms / ours,
        baseline_share=limit_ms / plain,
        peak_memory_mb=_peak_memory_mb(device),
        baseline_peak_memory_mb=plain_memory,
        precision=precision,
        hardware=describe(device),
        torch_version=torch.__version__,
        config=config,
    )
    return speeds, calls


def _medians(rounds_ms: list[tuple[float, float]]) -> tuple[float, float]:
    ours, plain = zip(*rounds_ms, strict=True)
    return statistics.median(ours), statistics.median(plain)


def _now_ms(device: torch.device) -> float:
    """The time, once the device has finished its work.

    On one CPU thread this is processor time, which other programs on the machine do not add to.
    """
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    is_one_thread = device.type == "cpu" and torch.get_num_threads() == 1
    return 1e3 * (time.process_time() if is_one_thread else time.perf_counter())


def _mean_ms(work: Callable[[int], object], indices: range, device: torch.device) -> float:
    start = _now_ms(device)
    for index in indices:
        work(index)
    return max(_now_ms(device) - start, 1e-6) / len(indices)


def _phases_ms(learner: Learner, steps: int) -> dict[str, float]:
    totals: Counter[str] = Counter()

    @contextmanager
    def phase(name: str) -> Iterator[None]:
        start = _now_ms(learner.device)
        before = totals.total()
        yield
        nested = totals.total() - before
        totals[name] += _now_ms(learner.device) - start - nested  # type: ignore[assignment]

    learner.phase = phase
    _mean_ms(learner.step, range(steps), learner.device)
    return {name: totals[name] / steps for name in ("input", "edm", "model", "optimiser")}


def _peak_memory_mb(device: torch.device) -> float:
    """Allocated on a GPU; otherwise resident, mapped files included, and known only on Linux."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e6
    if sys.platform != "linux":
        return math.nan
    status = Path("/proc/self/status").read_text()
    kibibytes = int(status.split("VmHWM:")[1].split()[0])
    return 1024 * kibibytes / 1e6


@functools.cache
def _plain(settings: str) -> Plain:
    """In the baseline's process, which builds it at its first task and keeps it for the rest."""
    warnings.simplefilter("ignore")  # The first process has given them.
    return Plain(Workload.of(Config(**json.loads(settings))))


def _plain_ms(settings: str, indices: range) -> float:
    return _mean_ms(_plain(settings).work, indices, _plain(settings).device)


def _plain_flops(settings: str) -> int:
    """Of matrix products and convolutions. Attention is unfused, so that its products count too."""
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        _plain(settings).work(0)
    return counter.get_total_flops()
