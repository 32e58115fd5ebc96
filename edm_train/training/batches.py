"""Training batches, each a pure function of the seed and its position in the run."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from edm_train.augment.basic import apply_changes, draw_boxes, draw_changes
from edm_train.augment.crops import ResidentImages, StreamedImages, resized_crops
from edm_train.config import Config
from edm_train.data.run_data import Sources
from edm_train.devices import upload
from edm_train.methods.batch import Batch
from edm_train.randomness import stream
from edm_train.training.processes import Processes
from edm_train.training.sampling import Sampler

CACHED_PIXELS = 2**17
"""A CPU changes colours this many pixels at a time, so that its many passes stay in cache."""


@dataclass(frozen=True)
class Order:
    """The host's half of a batch."""

    rows: np.ndarray
    labels: np.ndarray
    boxes: np.ndarray | None
    changes: np.ndarray | None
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
        self.sampler = Sampler(sources.train, config, processes, device)
        self.sizes = self.sampler.sizes

        rows = np.concatenate([part.rows for part in sources.train])
        held = sources.store, rows, config.basic_augment, device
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
        boxes = changes = None
        if config.basic_augment:
            rng = stream(config.seed, "augmentation", step, draw, version)
            boxes = draw_boxes(store.shapes[rows], config.crop_area, rng)[own]
            changes = draw_changes(len(rows), config, rng)[own]
        rows, labels = rows[own], labels[own]
        pixels = self.crops.stage(rows, boxes)
        if self._worker and pixels is not None:
            pixels = pixels.pin_memory()
        return Order(rows, labels, boxes, changes, pixels)

    def _images(self, order: Order) -> Tensor:
        images = self.crops.images(order.rows, order.boxes, order.pixels)
        if order.changes is None:
            return self._finish(images, None)
        changes = upload(order.changes, self.device)
        if self.device.type != "cpu":
            return self._finish(images, changes)
        size = max(CACHED_PIXELS // self.config.image_size**2, 1)
        return torch.cat(list(map(self._finish, images.split(size), changes.split(size))))

    def _change_and_normalise(self, images: Tensor, changes: Tensor | None) -> Tensor:
        changed = images if changes is None else apply_changes(images, changes)
        return self.sources.store.preprocessing.normalise(changed)
