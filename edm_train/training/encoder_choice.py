"""The `auto` preset: which frozen encoder does better on a source that its head has not seen."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from edm_train.base.cache import count_missing
from edm_train.base.errors import InputError
from edm_train.base.randomness import stream
from edm_train.config import Config
from edm_train.config.presets import CHOSEN, DINOV2, ENCODER_NAMES, SIGLIP2
from edm_train.data.images.store import ImageStore
from edm_train.data.partition import Part, shuffled, stacked
from edm_train.data.run_data import RunData
from edm_train.data.spelling import unsigned
from edm_train.networks import hub, runtime
from edm_train.networks.backbones import preprocessing_for
from edm_train.networks.classifier import Architecture
from edm_train.networks.encoder import find_encoder
from edm_train.networks.extraction import Extractor, Images
from edm_train.networks.head import group_folds
from edm_train.networks.head_problem import Weighting
from edm_train.networks.kernels import machine_gflops
from edm_train.run.result import EncoderChoice
from edm_train.training.solving import FOLDS, problem_of, share_classes

log = logging.getLogger(__name__)

SAMPLE = 500
"""Images that both encoders run on. The loser's share of that work is wasted. Set by hand."""
MOST_CLASSES = 50
"""In the sample, so that it has about ten images of each."""
SHARE_OF_PEAK = 0.8
"""Extraction, with its decoding, reaches about this share of the machine's matrix-product rate."""
SECONDS_WORTH_TELLING = 5
"""A shorter wait is not announced. Set by hand."""
LIGHTER_WAY = '`preset="frozen"` is the lighter way: it takes DINOv2 alone'


@dataclass(frozen=True)
class Candidate:
    backbone: str
    repository: str
    megabytes: int
    gflop: float
    """For one image of 224 px."""

    @property
    def name(self) -> str:
        return ENCODER_NAMES[self.backbone]


LIGHTER = Candidate(DINOV2, f"timm/{DINOV2}", megabytes=88, gflop=12.3)
LARGER = Candidate(SIGLIP2, SIGLIP2, megabytes=1_501, gflop=35.4)


def with_encoder(
    config: Config, data: RunData, device: torch.device
) -> tuple[Config, RunData, EncoderChoice | None]:
    """The settings and the data for the chosen backbone, if the settings leave it to be chosen."""
    if config.backbone != CHOSEN:
        return config, data, None
    try:
        choice = _choose(config, data, device)
    except hub.DownloadError as error:
        raise InputError(f"{error} {LIGHTER_WAY}.") from error
    log.info(str(choice))
    store = _store_for(choice.backbone, data.store)
    data = replace(data, sources=replace(data.sources, store=store), target_store=store)
    return config.replace(backbone=choice.backbone), data, choice


def _choose(config: Config, data: RunData, device: torch.device) -> EncoderChoice:
    """From training images alone, so validation stays as fair a test as it is for any run."""
    sources = data.sources.train
    if len(sources) == 1:
        _announce([LARGER], np.arange(0), config, data, device)
        _extractor(LARGER, config, device)
        return EncoderChoice(LARGER.backbone, scores={}, images=0, left_out=None)

    sample = sample_of(sources, config.split_seed)
    rows, labels = stacked(sample)
    domains = np.repeat(np.arange(len(sample)), [len(part) for part in sample])
    by_source = share_classes(labels, domains)
    if by_source:
        folds = domains % FOLDS
    else:
        folds = group_folds(labels, data.sources.clusters[rows], FOLDS)
    candidates = [LARGER, LIGHTER]  # A tie goes to the first, as a lone source does.
    _announce(candidates, rows, config, data, device)
    scores = {}
    for candidate in candidates:
        images = Images.of(_store_for(candidate.backbone, data.store), rows)
        features = _extractor(candidate, config, device).cached(images)
        scores[candidate.backbone] = held_out_accuracy(sample, features, folds, config.balance)
    best = max(scores, key=scores.__getitem__)
    if not by_source:
        return EncoderChoice(best, scores, len(rows), "fold")
    if len(sample) <= FOLDS:
        return EncoderChoice(best, scores, len(rows), "source")
    return EncoderChoice(best, scores, len(rows), "fifth of the sources")


def sample_of(sources: Sequence[Part], seed: int) -> list[Part]:
    """About `SAMPLE` images, spread evenly over the sources."""
    classes = np.unique(stacked(sources)[1])
    classes = classes[shuffled(len(classes), stream(seed, "encoder classes"))[:MOST_CLASSES]]
    parts = [part.take(np.isin(part.labels, classes)) for part in sources]
    # Smallest first, so that the larger sources make up for any that cannot fill its share.
    parts = sorted(filter(len, parts), key=len)
    sample: list[Part] = []
    for index, part in enumerate(parts):
        share = (SAMPLE - sum(map(len, sample))) // (len(parts) - index)
        order = shuffled(len(part), stream(seed, "encoder sample", unsigned(part.domain)))
        sample.append(part.take(np.sort(order[: max(share, 1)])))
    return sample


def held_out_accuracy(
    sample: Sequence[Part], features: np.ndarray, folds: np.ndarray, balance: bool
) -> float:
    unit_length = features / np.linalg.norm(features, axis=1, keepdims=True)
    # Numbered afresh, so that the head has no row for the classes that the sample leaves out.
    classes, labels = np.unique(stacked(sample)[1], return_inverse=True)
    problem = problem_of(sample, unit_length, len(classes), Weighting(balance))
    problem = replace(problem, labels=labels)
    is_right = problem.held_out_logits(folds).argmax(axis=1) == labels
    return float(np.average(is_right, weights=problem.weights))


def _store_for(backbone: str, store: ImageStore) -> ImageStore:
    expected = preprocessing_for(backbone, store.preprocessing.image_size, 1.0, frozen=True)
    changes = {"mean": expected.mean, "std": expected.std, "interpolation": expected.interpolation}
    return store.seen_as(replace(store.preprocessing, **changes))  # type: ignore[arg-type]


def _extractor(candidate: Candidate, config: Config, device: torch.device) -> Extractor:
    backbone = candidate.backbone
    size = config.image_size
    encoder = find_encoder(backbone, "pretrained", size)
    precision = runtime.inference_precision(config.precision, backbone, device)
    return Extractor(Architecture(backbone, size, 0, encoder=encoder, precision=precision), device)


def _announce(
    candidates: Sequence[Candidate],
    sample: np.ndarray,
    config: Config,
    data: RunData,
    device: torch.device,
) -> None:
    """Say what is about to be downloaded and encoded, while the user can still choose less."""
    absent = [candidate for candidate in candidates if not hub.is_downloaded(candidate.repository)]
    if absent:
        sizes = " and ".join(f"{encoder.name} ({encoder.megabytes:,} MB)" for encoder in absent)
        log.info(f"Downloading {sizes}, once. {LIGHTER_WAY}, of {LIGHTER.megabytes} MB.")

    def gflop(candidate: Candidate, rows: np.ndarray) -> float:
        count = len(rows)
        if candidate not in absent:
            store = _store_for(candidate.backbone, data.store)
            key = _extractor(candidate, config, device).key(store.preprocessing)
            count = count_missing(key, store.digests[rows])
        return count * candidate.gflop * (config.image_size / 224) ** 2

    others = np.setdiff1d(stacked(data.parts)[0], sample)
    trial = sum(gflop(candidate, sample) for candidate in candidates)
    totals = {candidate.name: trial + gflop(candidate, others) for candidate in candidates}
    if not min(totals.values()):
        return
    precision = runtime.inference_precision(config.precision, LARGER.backbone, device)
    rate = SHARE_OF_PEAK * machine_gflops(device, precision)
    if max(totals.values()) / rate < SECONDS_WORTH_TELLING:
        return
    waits = " or ".join(f"{_duration(work / rate)} with {name}" for name, work in totals.items())
    lighter = "" if absent else f" {LIGHTER_WAY}, and is three times as fast as SigLIP 2."
    log.info(f"Encoding the images will take about {waits}.{lighter}")


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(round(seconds, -1), 5):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6_000 else f"{seconds / 3_600:.1f} h"
