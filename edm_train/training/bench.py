"""`bench`: our work timed beside a plain version of it, and against the machine's limit.

The plain version reads the original files with PIL transforms, and runs the same network and
method in float32, with torch's default memory layout and optimiser.
"""

import functools
import itertools
import json
import math
import multiprocessing
import os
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
from typing import Any

import numpy as np
import torch
from pandas import DataFrame
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode
from torchvision import transforms

from edm_train.augment import SourceImages, find_augmentation
from edm_train.augment.edm import EDM
from edm_train.base.console import track
from edm_train.base.devices import describe, resolve_device
from edm_train.base.display import Result, with_formats
from edm_train.base.errors import InputError
from edm_train.base.precision import Precision
from edm_train.config import Config
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.data.images.store import read_image
from edm_train.data.layouts.discover import open_catalog
from edm_train.data.partition import stacked
from edm_train.data.run_data import RunData
from edm_train.methods import Step
from edm_train.methods.batch import Batch
from edm_train.networks.extraction import Extractor, Images
from edm_train.networks.kernels import machine_gflops
from edm_train.styles import Style, StyleSampler
from edm_train.training.batches import Sampler
from edm_train.training.encoder_choice import with_encoder
from edm_train.training.planning import prepare_data, resolve
from edm_train.training.processes import Processes
from edm_train.training.step import Learner, build_method, build_optimizer, method_context
from edm_train.training.warm_start import with_start

WARM_UP_STEPS = {"cpu": 2, "cuda": 10}
IMAGES_PER_ROUND = {"cpu": 96, "cuda": 1_536}
"""Three of the pieces that extraction decodes, encodes and stores in turn."""
ROUND_MS = 1_000


@dataclass(frozen=True, repr=False)
class Comparison(Result):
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
    precision: Precision
    """Of our work. The plain version's is float32."""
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
        times, unit = np.array(self.rounds_ms), "ms an image" if self.config.frozen else "ms a step"
        numbers = {unit: np.median(times, 0), "least": times.min(0), "most": times.max(0)}
        numbers["peak MB"] = np.array([self.peak_memory_mb, self.baseline_peak_memory_mb])
        shares = {"share of the limit": [self.share, self.baseline_share]}
        formats = dict.fromkeys(numbers, "{:,.1f}") | dict.fromkeys(shares, "{:.0%}")
        return with_formats(DataFrame({"": ["ours", "plain"]} | numbers | shares), formats)


@dataclass(frozen=True, repr=False)
class ExtractionBenchmark(Comparison):
    image_ms: float
    """From an image's file to its features in the cache."""
    baseline_image_ms: float
    images_per_round: int


@dataclass(frozen=True, repr=False)
class Benchmark(Comparison):
    step_ms: float
    baseline_step_ms: float
    steps_per_round: int
    phases_ms: dict[str, float]
    """From a further round that waits for the device after each phase."""
    input_share: float
    edm_transform_ms: float
    """On the paper's batch of 96 images of 224 px, whatever the configuration."""
    batch_copy_ms: float
    style_draw_ms: float
    """For 64 domains."""
    compiled: tuple[str, ...]

    def __str__(self) -> str:
        compiled = ", ".join(self.compiled) or "nothing"
        return f"{super().__str__()}\nInput takes {self.input_share:.1%}. Compiled: {compiled}."


def bench(config: Config, rounds: int = 5) -> Benchmark | ExtractionBenchmark:
    """Time a training step or, for a frozen encoder, extraction."""
    if rounds < 1:
        raise InputError(f"`rounds` must be at least 1, not {rounds}.")
    config, data, device = _prepared(with_start(config))
    precision: Precision
    if config.frozen:
        extractor = Extractor(method_context(config, data.task, device).architecture, device)
        rows = _sample(data, device)

        def extract(index: int) -> None:
            # As `fit` does, but under a new name each time, so that the cache has none of them.
            extractor.cached(Images.of(data.store, rows), variant=uuid.uuid4())

        precision = extractor.precision
        ours, theirs, _, shared = _compare(extract, config, device, precision, rounds, len(rows))
        return ExtractionBenchmark(
            **shared, image_ms=ours, baseline_image_ms=theirs, images_per_round=len(rows)
        )
    learner = Learner(config, data.task, data.sources, device)
    precision = "bfloat16" if learner.method.context.bfloat16 else "float32"
    ours, theirs, length, shared = _compare(learner.step, config, device, precision, rounds, 1)
    phases = _phases_ms(learner, length)
    images, rng = torch.randn(96, 3, 224, 224, device=device), np.random.default_rng(0)
    edm, domains = EDM(3).to(device), torch.arange(96, device=device) % 3
    styles = Style(*rng.uniform(0.5, 1.5, (2, 64, 3)))
    return Benchmark(
        **shared,
        step_ms=ours,
        baseline_step_ms=theirs,
        steps_per_round=length,
        phases_ms=phases,
        input_share=phases["input"] / sum(phases.values()),
        edm_transform_ms=_least_ms(lambda _: edm(images, domains), device),
        batch_copy_ms=_least_ms(lambda _: images.clone(), device),
        style_draw_ms=_least_ms(lambda _: StyleSampler().draw(styles, rng), device),
        compiled=learner.compiled,
    )


def _compare(
    work: Callable[[int], object],
    config: Config,
    device: torch.device,
    precision: Precision,
    rounds: int,
    units: int,
) -> tuple[float, float, int, dict[str, Any]]:
    """Both median times for each of `units`, the calls in a round, and `Comparison`'s fields."""
    settings, warm_up = config.model_dump_json(), 1 if config.frozen else WARM_UP_STEPS[device.type]
    # The baseline gets its own process, so that it shares neither our allocator nor our memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        other.submit(_plain_ms, settings, range(warm_up)).result()
        *_, rough_ms = (_mean_ms(work, range(i, i + 1), device) for i in range(warm_up))
        length = max(min(math.ceil(ROUND_MS / rough_ms), config.steps // rounds), 1)
        times, rates = [], []
        for start in track(range(warm_up, warm_up + rounds * length, length), "Timing", rounds):
            own = _mean_ms(work, span := range(start, start + length), device)
            times.append((own / units, other.submit(_plain_ms, settings, span).result() / units))
            rates.append(machine_gflops(device, precision == "bfloat16"))
        plain_memory = other.submit(_peak_memory_mb, device).result()
        limit_ms = other.submit(_plain_flops, settings).result() / units / max(rates) / 1e6
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    return ours, theirs, length, {
        "speedup": theirs / ours,
        "rounds_ms": times,
        "machine_gflops": max(rates),
        "share": limit_ms / ours,
        "baseline_share": limit_ms / theirs,
        "peak_memory_mb": _peak_memory_mb(device),
        "baseline_peak_memory_mb": plain_memory,
        "precision": precision,
        "hardware": describe(device),
        "torch_version": torch.__version__,
        "config": config,
    }  # fmt: skip


def _prepared(config: Config) -> tuple[Config, RunData, torch.device]:
    catalog = open_catalog(config.data, config.read_options)
    config, task = resolve(config, catalog, Processes())
    device = resolve_device(config.device)
    config, data, _ = with_encoder(config, prepare_data(config, task, catalog), device)
    return config, data, device


def _sample(data: RunData, device: torch.device) -> np.ndarray:
    rows = np.random.default_rng(0).permutation(stacked(data.parts)[0])
    return rows[: IMAGES_PER_ROUND[device.type]]


def _now_ms(device: torch.device) -> float:
    """Once the device has finished. One CPU thread counts processor time, so others' work won't."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    is_one_thread = device.type == "cpu" and torch.get_num_threads() == 1
    return 1e3 * (time.process_time() if is_one_thread else time.perf_counter())


def _mean_ms(work: Callable[[int], object], indices: range, device: torch.device) -> float:
    start = _now_ms(device)
    for index in indices:
        work(index)
    return max(_now_ms(device) - start, 1e-6) / len(indices)


def _least_ms(work: Callable[[int], object], device: torch.device) -> float:
    return min(_mean_ms(work, range(1), device) for _ in range(5))


def _phases_ms(learner: Learner, steps: int) -> dict[str, float]:
    totals: Counter[str] = Counter()

    @contextmanager
    def phase(name: str) -> Iterator[None]:
        start, before = _now_ms(learner.device), totals.total()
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
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e6


def pil_transform(config: Config, preprocessing: Preprocessing) -> Callable[..., Tensor]:
    size = config.image_size
    usual = [
        transforms.RandomResizedCrop(size, scale=(config.crop_area, 1)),
        transforms.RandomApply([transforms.TrivialAugmentWide()], config.trivial_augment),
        transforms.RandomHorizontalFlip(config.flip),
        transforms.ColorJitter(*[config.color_jitter] * 4),
        transforms.RandomGrayscale(config.grayscale),
    ]
    first = usual if config.basic_augment else [lambda image: preprocessing.view(image).copy()]
    normalise = transforms.Normalize(preprocessing.mean, preprocessing.std)
    return transforms.Compose([*first, transforms.ToTensor(), normalise])


class Plain(torch.utils.data.Dataset):
    """The baseline, and the images that its loader reads."""

    def __init__(self, settings: str) -> None:
        warnings.simplefilter("ignore")  # The first process has given them.
        config, data, device = _prepared(Config(**json.loads(settings)))
        self.config, self.data, self.device = config, data, device
        self.transform = pil_transform(config, data.store.preprocessing)
        self.context = method_context(config.replace(precision="float32"), data.task, device)
        if config.frozen:
            return
        torch.backends.cudnn.benchmark = True
        self.method = build_method(config, data.task, self.context).to(device)
        self.optimizer = build_optimizer(config, self.method, fused=None)
        kind = find_augmentation(config.augment, config.plugin)
        self.augmentation = kind(config, SourceImages.of(data.sources, device))
        if self.augmentation.state is not None:
            self.augmentation.state.to(device)
        self.sampler = Sampler(data.sources.training_parts, config, Processes(), device)
        self.draws, versions = itertools.count(), range(1 + kind.recrops)
        rows = (self.sampler.draw(n, 0)[0].tolist() for n in itertools.count() for _ in versions)
        # On a CPU, loader processes would only take the network's cores.
        forks = device.type == "cuda" and sys.platform == "linux"
        workers = min(os.cpu_count() or 1, 12) if forks else 0
        options: Any = {"multiprocessing_context": "fork", "pin_memory": True} if workers else {}
        options |= {"num_workers": workers, "worker_init_fn": self._reopen}
        self.loader = iter(DataLoader(self, batch_sampler=rows, **options))

    def _reopen(self, worker: int) -> None:
        """Forked processes must not share an archive's file position."""
        self.data = _prepared(self.config.replace(device="cpu"))[1]

    def __getitem__(self, row: int) -> Tensor:
        store = self.data.store
        return self.transform(read_image(store.catalog, row, store.preprocessing.scale))

    @functools.cached_property
    def encoder(self) -> nn.Module:
        assert self.context.architecture.encoder is not None
        return self.context.architecture.encoder.module(self.device)

    def work(self, index: int) -> None:
        if self.config.frozen:
            for images in DataLoader(self, 32, sampler=_sample(self.data, self.device)):
                self.encoder(images.to(self.device)).cpu()
            return
        self.method.step = Step(index, self.config.lr, np.random.default_rng(index), self._batch)
        self.optimizer.zero_grad()
        self.method.backward(self._batch()).item()  # Such loops log the loss at every step.
        self.optimizer.step()

    def _batch(self) -> Batch:
        draw, augmentation = next(self.draws), self.augmentation
        labels = torch.from_numpy(self.sampler.draw(draw, 0)[1]).to(self.device)
        batch = self.sampler.batch(next(self.loader).to(self.device), labels, draw, 0)
        if not augmentation.adds_domain:
            return batch
        copy = next(self.loader).to(self.device) if augmentation.recrops else batch.images
        rng = self.method.step.rng
        return batch.with_synthetic(augmentation.in_training(copy, batch.domains, rng))


_plain = functools.cache(Plain)


def _plain_ms(settings: str, indices: range) -> float:
    return _mean_ms(_plain(settings).work, indices, _plain(settings).device)


def _plain_flops(settings: str) -> int:
    """Of matrix products and convolutions. Attention is spelled out, so that its own count."""
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        _plain(settings).work(0)
    return counter.get_total_flops()
