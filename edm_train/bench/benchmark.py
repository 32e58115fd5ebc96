"""`bench`: both steps, in turns, after a warm-up."""

import functools
import math
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import betainc

from edm_train.augment import find_augmentation
from edm_train.augment.edm import EDM
from edm_train.augment.styles import Style, StyleSampler
from edm_train.bench.baseline import Baseline
from edm_train.bench.clock import (
    PhaseClock,
    children_paused,
    forget_peak,
    mean_ms,
    median_ms,
    peak_memory_mb,
)
from edm_train.config import Config
from edm_train.console import note, track
from edm_train.data.discover import open_catalog
from edm_train.devices import describe, resolve_device
from edm_train.errors import InputError
from edm_train.training.processes import Processes
from edm_train.training.step import Learner
from edm_train.training.trainer import prepare_data, resolve

PHASES = "input", "edm", "model", "optimiser"
WARM_UP_STEPS = {"cpu": 2, "cuda": 10}
ROUNDS, ROUND_MS = 5, 1_000
MOST_REJECTIONS = 1e6
PAPER_BATCH = 96, 3, 224, 224
MANY_DOMAINS = 64


@dataclass(frozen=True)
class Benchmark:
    """Step times are medians over the rounds of each round's mean."""

    step_ms: float
    baseline_step_ms: float
    speedup: float
    rounds_ms: list[tuple[float, float]]
    """Ours and the baseline's, in each round."""
    steps_per_round: int
    phases_ms: dict[str, float]
    """From a further round that waits for the device after each phase."""
    input_share: float
    peak_memory_mb: float
    baseline_peak_memory_mb: float
    edm_transform_ms: float
    """On a batch of the paper's size, whatever the configuration."""
    batch_copy_ms: float
    style_draw_ms: float
    """For 64 domains."""
    hardware: str
    torch_version: str
    config: Config
    compiled: tuple[str, ...] = ()
    """What really ran compiled, as in a run's result."""


def bench(config: Config, rounds: int = ROUNDS) -> Benchmark:
    require_rounds(rounds)
    if config.frozen:
        raise InputError("A frozen run's time goes into extraction: use `bench_extraction`.")
    device, catalog = resolve_device(config.device), open_catalog(config.data, config.read_options)
    config, task = resolve(config, catalog, Processes())
    _require_feasible_rejection(config, len(task.sources))
    data = prepare_data(config, task, catalog)
    learner = Learner(config, task, data.sources, device)

    # The baseline gets its own process, so that it shares neither our allocator nor our memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        note("Warming up")
        parts, preprocessing = data.sources.train, data.store.preprocessing
        other.submit(_start_baseline, config, task, parts, preprocessing, device).result()
        warm_up, process = WARM_UP_STEPS[device.type], other.submit(os.getpid).result()

        def our_ms(steps: range) -> float:
            with children_paused(process):
                return mean_ms(learner.step, steps, device)

        other.submit(_time_baseline, range(warm_up)).result()
        *_, rough_ms = (our_ms(range(i, i + 1)) for i in range(warm_up))
        other.submit(forget_peak, device).result()
        forget_peak(device)
        length = max(min(math.ceil(ROUND_MS / rough_ms), config.steps // rounds), 1)
        spans = [range(warm_up + i * length, warm_up + (i + 1) * length) for i in range(rounds + 1)]
        times = [
            (our_ms(span), other.submit(_time_baseline, span).result())
            for span in track(spans[:-1], "Timing", rounds)
        ]
        baseline_memory = other.submit(_stop_baseline).result()

    learner.phase = clock = PhaseClock(device)
    mean_ms(learner.step, spans[-1], device)
    phases = {name: clock.totals_ms[name] / length for name in PHASES}
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    return Benchmark(
        step_ms=ours,
        baseline_step_ms=theirs,
        speedup=theirs / ours,
        rounds_ms=times,
        steps_per_round=length,
        phases_ms=phases,
        input_share=phases["input"] / sum(phases.values()),
        peak_memory_mb=peak_memory_mb(device),
        baseline_peak_memory_mb=baseline_memory,
        **_time_edm(device),
        hardware=describe(device),
        torch_version=torch.__version__,
        config=config,
        compiled=learner.compiled,
    )


def require_rounds(rounds: int) -> None:
    if rounds < 1:
        raise InputError(f"--rounds must be at least 1, not {rounds}.")


def _time_edm(device: torch.device) -> dict[str, float]:
    images = torch.randn(PAPER_BATCH, device=device)
    domains = torch.arange(len(images), device=device) % 3
    transform = functools.partial(EDM(3).to(device), images, domains)
    rng = np.random.default_rng(0)
    sources = Style(*rng.uniform(0.5, 1.5, (2, MANY_DOMAINS, 3)))
    draw = functools.partial(StyleSampler().draw, sources, rng)
    return {
        "edm_transform_ms": median_ms(transform, 15, device),
        "batch_copy_ms": median_ms(images.clone, 15, device),
        "style_draw_ms": median_ms(draw, 100, device),
    }


def _require_feasible_rejection(config: Config, sources: int) -> None:
    if "alpha_extra" in find_augmentation(config.augment).settings:
        chance = betainc((sources - 1) * config.alpha_extra, config.alpha_extra, 1 - config.eta)
        if chance * MOST_REJECTIONS < sources:
            raise InputError(
                f"With {sources} sources the baseline's rejection sampling needs millions of draws "
                "a step. Benchmark fewer sources, a lower --eta, or --augment inter."
            )


_baselines: list[Baseline] = []


def _start_baseline(*arguments: Any) -> None:
    _baselines.append(Baseline(*arguments))


def _time_baseline(steps: range) -> float:
    return mean_ms(_baselines[0].step, steps, _baselines[0].device)


def _stop_baseline() -> float:
    return peak_memory_mb(_baselines.pop().device)
