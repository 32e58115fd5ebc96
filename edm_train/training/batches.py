"""Training batches, each a pure function of the seed and its position in the run."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from edm_train.augment import Augmentation
from edm_train.augment.basic import (
    apply_changes,
    apply_trivial,
    draw_boxes,
    draw_changes,
    draw_trivial,
)
from edm_train.augment.crops import ResidentImages, StreamedImages, resized_crops
from edm_train.base.devices import upload
from edm_train.base.randomness import stream
from edm_train.config import Config
from edm_train.data.partition import Part, stacked
from edm_train.data.run_data import Sources
from edm_train.methods.batch import Batch
from edm_train.networks.extraction import Extractor
from edm_train.training.processes import Processes
from edm_train.training.views import view_table

CACHED_PIXELS = 2**17
"""A CPU changes colours this many pixels at a time, so that its many passes stay in cache."""


class Sampler:
    """`batch_size` images from each source, drawn with replacement; a process gets its slice.

    With `domains_per_batch`, each batch first draws its sources, without replacement.
    """

    def __init__(
        self, parts: list[Part], config: Config, processes: Processes, device: torch.device
    ) -> None:
        self.parts = parts
        self.device = device
        self.seed = config.seed
        self.batch_size = config.batch_size
        count = config.batch_domains(len(parts))
        self.sizes = (config.batch_size // processes.count,) * count
        everything = np.arange(count * config.batch_size)
        self.places = everything.reshape(count, processes.count, -1)[:, processes.rank].ravel()
        """This process's places in the whole batch."""
        self.takes_all = count == len(parts)
        self.domains = upload(np.repeat(np.arange(count), self.sizes), device)
        """Each image's source, if batches take them all."""
        self._balanced = [_equal_classes(part.labels) for part in parts] if config.balance else []

    def sources(self, step: int, draw: int) -> np.ndarray:
        """The batch's sources, in order."""
        if self.takes_all:
            return np.arange(len(self.parts))
        rng = stream(self.seed, "batch domains", step, draw)
        return np.sort(rng.choice(len(self.parts), len(self.sizes), replace=False))

    def draw(self, step: int, draw: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows and labels of the whole batch."""
        rng = stream(self.seed, "batches", step, draw)

        def pick(source: int) -> np.ndarray:
            if not self._balanced:
                return rng.integers(len(self.parts[source]), size=self.batch_size)
            cumulative = self._balanced[source]  # Inverse transform sampling.
            return cumulative.searchsorted(rng.random(self.batch_size) * cumulative[-1])

        drawn = [self.parts[source].take(pick(source)) for source in self.sources(step, draw)]
        return np.concatenate([p.rows for p in drawn]), np.concatenate([p.labels for p in drawn])

    def batch(self, images: Tensor, labels: Tensor, step: int, draw: int) -> Batch:
        """This process's images and labels of that draw, marked with their sources."""
        domains = self.domains
        if not self.takes_all:
            domains = upload(np.repeat(self.sources(step, draw), self.sizes), self.device)
        return Batch(images, labels, domains, self.sizes, len(self.sizes), len(self.parts))


@dataclass(frozen=True)
class StagedBatch:
    """What the host prepares of a batch: its rows, their random changes and perhaps the pixels."""

    rows: np.ndarray
    labels: np.ndarray
    boxes: np.ndarray | None
    changes: np.ndarray | None
    trivial: np.ndarray
    pixels: Tensor | None


class Batches:
    """The sampler's images, with the usual augmentation."""

    def __init__(
        self,
        sources: Sources,
        config: Config,
        processes: Processes,
        device: torch.device,
        compiled: bool = False,
        resident: bool | None = None,
    ) -> None:
        self.sources = sources
        self.config = config
        self.device = device
        self.sampler = Sampler(sources.training_parts, config, processes, device)
        # The published protocol has torchvision's crops, whatever a benchmark's pictures are like.
        is_published = config.preset == "paper" and config.benchmark is not None
        self.squeezed = sources.rules.crops_whole_field and not (config.keep_aspect or is_published)
        rows, _ = stacked(sources.training_parts)
        held = sources.store, rows, config.basic_augment, device, self.squeezed
        if resident is None:
            resident = ResidentImages.fit(*held)
        self.resident = ResidentImages(*held) if resident else None
        self.crops = self.resident or StreamedImages(*held)
        self.use_compiler(compiled)
        # A GPU works while a thread stages the next batch. On a CPU the two would only compete.
        self._worker = None
        if device.type == "cuda":
            gpu = torch.cuda.current_device()
            self._worker = ThreadPoolExecutor(1, "crops", torch.cuda.set_device, (gpu,))
        self._ahead: dict[tuple[int, int, int], Future[StagedBatch]] = {}

    def use_compiler(self, compiled: bool) -> None:
        def prepared(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
            return torch.compile(function, dynamic=False) if compiled else function

        self._finish = prepared(self._change_and_normalise)
        self.crops.crop = prepared(resized_crops)

    def batch(self, step: int, draw: int = 0, version: int = 0) -> Batch:
        """A step's `draw`-th batch. Each `version` has the same images, augmented afresh."""
        ahead = self._ahead.pop((step, draw, version), None)
        staged = ahead.result() if ahead else self._stage(step, draw, version)
        if self._worker:
            following = step + 1, draw, version
            self._ahead[following] = self._worker.submit(self._stage, *following)
        labels = upload(staged.labels, self.device)
        return self.sampler.batch(self._images(staged), labels, step, draw)

    def _stage(self, step: int, draw: int, version: int) -> StagedBatch:
        """Each process draws for the whole batch and keeps its slice, so any number agree."""
        config = self.config
        places = self.sampler.places
        rows, labels = self.sampler.draw(step, draw)
        boxes = changes = None
        trivial = np.zeros(len(places), int)
        if config.basic_augment:
            rng = stream(config.seed, "augmentation", step, draw, version)
            shapes = self.sources.store.shapes[rows]
            boxes = draw_boxes(shapes, config.crop_area, rng, self.squeezed)[places]
            changes = draw_changes(len(rows), config, rng)[places]
            trivial = draw_trivial(len(rows), config, rng)[places]
        pixels = self.crops.stage(rows[places], boxes)
        if self._worker and pixels is not None:
            pixels = pixels.pin_memory()
        return StagedBatch(rows[places], labels[places], boxes, changes, trivial, pixels)

    def _images(self, staged: StagedBatch) -> Tensor:
        images = self.crops.images(staged.rows, staged.boxes, staged.pixels)
        if staged.changes is None:
            return self._finish(images, None)
        images = apply_trivial(images, staged.trivial)
        changes = upload(staged.changes, self.device)
        if self.device.type != "cpu":
            return self._finish(images, changes)
        size = max(CACHED_PIXELS // self.config.image_size**2, 1)
        return torch.cat(list(map(self._finish, images.split(size), changes.split(size))))

    def _change_and_normalise(self, images: Tensor, changes: Tensor | None) -> Tensor:
        changed = images if changes is None else apply_changes(images, changes)
        return self.sources.store.preprocessing.normalise(changed)


class FeatureBatches:
    """With an augmentation, each image comes with one of its fixed copies, picked at random."""

    def __init__(
        self,
        extractor: Extractor,
        sources: Sources,
        config: Config,
        augmentation: Augmentation,
        processes: Processes,
    ) -> None:
        self.device = extractor.device
        self.sampler = Sampler(sources.training_parts, config, processes, self.device)
        self.features = extractor.table(sources.store, stacked(sources.training_parts)[0])
        views = range(config.views if augmentation.adds_domain else 0)
        self.views = [view_table(extractor, sources, config, augmentation, view) for view in views]

    def batch(self, step: int, draw: int = 0) -> Batch:
        sampler = self.sampler
        all_rows, all_labels = sampler.draw(step, draw)
        rows = all_rows[sampler.places]
        features = upload(self.features[rows], self.device)
        labels = upload(all_labels[sampler.places], self.device)
        batch = sampler.batch(features, labels, step, draw)
        if not self.views:
            return batch
        rng = stream(sampler.seed, "views", step, draw)
        picks = rng.integers(len(self.views), size=len(all_rows))[sampler.places]
        copies = np.stack([self.views[view][row] for view, row in zip(picks, rows, strict=True)])
        return batch.with_synthetic(upload(copies, self.device))


def _equal_classes(labels: np.ndarray) -> np.ndarray:
    """Cumulative weights under which every class that is present is as likely as any other."""
    return np.cumsum(1 / np.bincount(labels)[labels])
