"""A frozen encoder's extraction, timed beside a plain batched float32 loop on the same images."""

import functools
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from edm_train.bench.baseline import pil_transform
from edm_train.bench.benchmark import ROUNDS, require_rounds
from edm_train.bench.clock import now_ms, peak_memory_mb
from edm_train.config import Config
from edm_train.console import note
from edm_train.data.discover import open_catalog
from edm_train.data.run_data import view_batches
from edm_train.data.scope import in_scope
from edm_train.data.store import read_image
from edm_train.devices import describe, resolve_device
from edm_train.frozen.encoder import Encoder, find_encoder
from edm_train.frozen.extraction import encode
from edm_train.models.preprocessing import Preprocessing
from edm_train.randomness import stream
from edm_train.training.planning import prepare_data, resolve
from edm_train.training.processes import Processes

BASELINE_BATCH = 32
IMAGES_PER_ROUND = {"cpu": 32, "cuda": 512}
WARM_UP_IMAGES = 4


@dataclass(frozen=True)
class ExtractionBenchmark:
    """Times are for one image, from its file to its features, and are medians over the rounds."""

    image_ms: float
    baseline_image_ms: float
    speedup: float
    rounds_ms: list[tuple[float, float]]
    """Ours, which includes writing the cache, and the baseline's, in each round."""
    images_per_round: int
    peak_memory_mb: float
    baseline_peak_memory_mb: float
    hardware: str
    torch_version: str
    config: Config


def bench_extraction(config: Config, rounds: int = ROUNDS) -> ExtractionBenchmark:
    require_rounds(rounds)
    device, catalog = resolve_device(config.device), open_catalog(config.data, config.read_options)
    config, task = resolve(config, catalog, Processes())
    data = prepare_data(config, task, catalog)
    store, encoder = data.store, find_encoder(config.backbone, config.weights, config.image_size)
    rows = np.concatenate([part.rows for part in data.parts])
    rows = stream(config.seed, "bench").permutation(rows)[: IMAGES_PER_ROUND[device.type]]

    def ours(some: np.ndarray) -> float:
        start = now_ms(device)
        encode(encoder, view_batches(store, some, device))
        return (now_ms(device) - start) / len(some)

    plain = functools.partial(_time_baseline, config, encoder, store.preprocessing, device)
    # The baseline gets its own process, so that it shares neither our allocator nor our memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        note("Warming up")
        turns = [rows[:WARM_UP_IMAGES], *[rows] * rounds]
        _, *times = [(ours(some), other.submit(plain, some).result()) for some in turns]
        baseline_memory = other.submit(peak_memory_mb, device).result()
    own, theirs = map(statistics.median, zip(*times, strict=True))
    return ExtractionBenchmark(
        image_ms=own,
        baseline_image_ms=theirs,
        speedup=theirs / own,
        rounds_ms=times,
        images_per_round=len(rows),
        peak_memory_mb=peak_memory_mb(device),
        baseline_peak_memory_mb=baseline_memory,
        hardware=describe(device),
        torch_version=torch.__version__,
        config=config,
    )


@torch.no_grad()
def _time_baseline(
    config: Config,
    encoder: Encoder,
    preprocessing: Preprocessing,
    device: torch.device,
    rows: np.ndarray,
) -> float:
    catalog, _ = in_scope(open_catalog(config.data, config.read_options), config)
    transform = pil_transform(config, preprocessing)
    module, start = encoder.module(device), now_ms(device)
    for batch in np.split(rows, range(BASELINE_BATCH, len(rows), BASELINE_BATCH)):
        images = (read_image(catalog, row, config.pixel_range) for row in batch)
        module(torch.stack([*map(transform, images)]).to(device)).cpu()
    return (now_ms(device) - start) / len(rows)
