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
        self.parts, self.config, self.device = parts, config, device
        count = config.batch_domains(len(parts))
        self.sizes = (config.batch_size // processes.count,) * count
        everything = np.arange(count * config.batch_size)
        self.own = everything.reshape(count, processes.count, -1)[:, processes.rank].ravel()
        """This process's places in the whole batch."""
        self.takes_all = count == len(parts)
        self.domains = upload(np.repeat(np.arange(count), self.sizes), device)
        """Each image's source, if batches take them all."""
        self._balanced = [_equal_classes(part.labels) for part in parts] if config.balance else []

    def sources(self, step: int, draw: int) -> np.ndarray:
        """The batch's sources, in order."""
        if self.takes_all:
            return np.arange(len(self.parts))
        rng = stream(self.config.seed, "batch domains", step, draw)
        return np.sort(rng.choice(len(self.parts), len(self.sizes), replace=False))

    def draw(self, step: int, draw: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows and labels of the whole batch."""
        rng, size = stream(self.config.seed, "batches", step, draw), self.config.batch_size

        def pick(source: int) -> np.ndarray:
            if not self.config.balance:
                return rng.integers(len(self.parts[source]), size=size)
            shares = self._balanced[source]
            return shares.searchsorted(rng.random(size) * shares[-1])

        drawn = [self.parts[source].take(pick(source)) for source in self.sources(step, draw)]
        return np.concatenate([p.rows for p in drawn]), np.concatenate([p.labels for p in drawn])

    def batch(self, images: Tensor, labels: Tensor, step: int, draw: int) -> Batch:
        """This process's images and labels of that draw, marked with their sources."""
        domains = self.domains
        if not self.takes_all:
            domains = upload(np.repeat(self.sources(step, draw), self.sizes), self.device)
        return Batch(images, labels, domains, self.sizes, len(self.sizes), len(self.parts))


@dataclass(frozen=True)
class Order:
    """The host's half of a batch."""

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
        self.sources, self.config, self.device = sources, config, device
        self.sampler = Sampler(sources.training_parts, config, processes, device)
        held = sources.store, stacked(sources.training_parts)[0], config.basic_augment, device
        if resident is None:
            resident = ResidentImages.fit(*held)
        self.resident = ResidentImages(*held) if resident else None
        self.crops = self.resident or StreamedImages(*held)
        self.use_compiler(compiled)
        # A GPU works while a thread stages the next batch. On a CPU the two would only compete.
        self._worker = None
        if device.type == "cuda":
            own_gpu = (torch.cuda.current_device(),)
            self._worker = ThreadPoolExecutor(1, "crops", torch.cuda.set_device, own_gpu)
        self._ahead: dict[tuple[int, int, int], Future[Order]] = {}

    def use_compiler(self, compiled: bool) -> None:
        def prepared(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
            return torch.compile(function, dynamic=False) if compiled else function

        self._finish = prepared(self._change_and_normalise)
        self.crops.crop = prepared(resized_crops)

    def batch(self, step: int, draw: int = 0, version: int = 0) -> Batch:
        """A step's `draw`-th batch. Each `version` has the same images, augmented afresh."""
        ahead = self._ahead.pop((step, draw, version), None)
        order = ahead.result() if ahead else self._order(step, draw, version)
        if self._worker:
            following = step + 1, draw, version
            self._ahead[following] = self._worker.submit(self._order, *following)
        labels = upload(order.labels, self.device)
        return self.sampler.batch(self._images(order), labels, step, draw)

    def _order(self, step: int, draw: int, version: int) -> Order:
        config, store, own = self.config, self.sources.store, self.sampler.own
        rows, labels = self.sampler.draw(step, draw)
        boxes, changes, trivial = None, None, np.zeros(len(own), int)
        if config.basic_augment:
            rng = stream(config.seed, "augmentation", step, draw, version)
            boxes = draw_boxes(store.shapes[rows], config.crop_area, rng)[own]
            changes = draw_changes(len(rows), config, rng)[own]
            trivial = draw_trivial(len(rows), config, rng)[own]
        rows, labels = rows[own], labels[own]
        pixels = self.crops.stage(rows, boxes)
        if self._worker and pixels is not None:
            pixels = pixels.pin_memory()
        return Order(rows, labels, boxes, changes, trivial, pixels)

    def _images(self, order: Order) -> Tensor:
        images = self.crops.images(order.rows, order.boxes, order.pixels)
        if order.changes is None:
            return self._finish(images, None)
        images, changes = apply_trivial(images, order.trivial), upload(order.changes, self.device)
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
        augmentation: Augmentation,
        processes: Processes,
    ) -> None:
        self.config, self.device = augmentation.config, extractor.device
        self.sampler = Sampler(sources.training_parts, self.config, processes, self.device)
        self.features = extractor.table(sources.store, stacked(sources.training_parts)[0])
        views = range(self.config.views if augmentation.adds_domain else 0)
        self.views = [view_table(extractor, sources, augmentation, view) for view in views]

    def batch(self, step: int, draw: int = 0) -> Batch:
        sampler, sizes = self.sampler, self.sampler.sizes
        rows, labels = (column[sampler.own] for column in sampler.draw(step, draw))
        features = upload(self.features[rows], self.device)
        batch = sampler.batch(features, upload(labels, self.device), step, draw)
        if not self.views:
            return batch
        rng = stream(self.config.seed, "views", step, draw)
        picks = rng.integers(len(self.views), size=len(sizes) * self.config.batch_size)[sampler.own]
        copies = np.stack([self.views[view][row] for view, row in zip(picks, rows, strict=True)])
        return batch.with_synthetic(upload(copies, self.device))


def _equal_classes(labels: np.ndarray) -> np.ndarray:
    """Cumulative weights under which every class that is present is as likely as any other."""
    return np.cumsum(1 / np.bincount(labels)[labels])
