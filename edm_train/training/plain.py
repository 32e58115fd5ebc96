"""What `bench` compares our work with: the same run, written in plain PyTorch.

It reads the original files with PIL transforms, and runs the same network and method in float32,
with torch's default memory layout and optimiser.
"""

import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision import transforms

from edm_train.augment import SourceImages, find_augmentation
from edm_train.base.devices import resolve_device
from edm_train.config import Config, formats
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.data.images.store import read_image
from edm_train.data.layouts.discover import open_catalog
from edm_train.data.partition import stacked
from edm_train.data.run_data import RunData
from edm_train.methods import Step
from edm_train.methods.batch import Batch
from edm_train.run.model import Model
from edm_train.training.batches import Sampler
from edm_train.training.encoder_choice import with_encoder
from edm_train.training.planning import prepare_data, spell_out
from edm_train.training.processes import Processes
from edm_train.training.step import build_method, build_optimizer, method_context
from edm_train.training.warm_start import load_start, with_start

IMAGES_PER_ROUND = {"cpu": 96, "cuda": 1_536}
"""Three of the pieces that extraction decodes, encodes and stores in turn."""
EXTRACTION_BATCH = 32
"""The plain version's, set by hand."""
MOST_WORKERS = 12
"""Loader processes that feed a GPU. Set by hand."""


@dataclass(frozen=True)
class Workload:
    """The run that both versions work on, prepared as `fit` would prepare it."""

    config: Config
    data: RunData
    device: torch.device
    start: Model | None

    @classmethod
    def of(cls, config: Config) -> "Workload":
        start = load_start(config)
        config = with_start(config, start)
        catalog = open_catalog(config.data, config.read_options)
        config, task = spell_out(config, catalog, Processes(), formats.Rules())
        device = resolve_device(config.device)
        data = prepare_data(config, task, catalog, start=start)
        config, data, _ = with_encoder(config, data, device)
        return cls(config, data, device, start)

    def rows_to_extract(self) -> np.ndarray:
        """The images of one round, for a frozen encoder."""
        rows = np.random.default_rng(0).permutation(stacked(self.data.parts)[0])
        return rows[: IMAGES_PER_ROUND[self.device.type]]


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

    def __init__(self, workload: Workload) -> None:
        config = workload.config
        data = workload.data
        device = workload.device
        self.workload = workload
        self.device = device
        self.store = data.store
        self.transform = pil_transform(config, data.store.preprocessing)
        in_float32 = config.replace(precision="float32")
        self.context = method_context(in_float32, data.task, device, workload.start)
        if config.frozen:
            return
        torch.backends.cudnn.benchmark = True
        self.method = build_method(config, data.task, self.context, workload.start).to(device)
        self.optimizer = build_optimizer(config, self.method, fused=None)
        kind = find_augmentation(config.augment, config.plugin)
        self.augmentation = kind(config, SourceImages.of(data.sources, device))
        if self.augmentation.state is not None:
            self.augmentation.state.to(device)
        self.sampler = Sampler(data.sources.training_parts, config, Processes(), device)
        self.draws = itertools.count()
        self.loader = iter(DataLoader(self, batch_sampler=self._rows(), **self._loader_options()))

    def _rows(self) -> Iterator[list[int]]:
        """Each batch's rows: twice over, if the augmentation crops its copy afresh."""
        for draw in itertools.count():
            rows = self.sampler.draw(draw, 0)[0]
            for _ in range(2 if self.augmentation.recrops else 1):
                yield rows.tolist()

    def _loader_options(self) -> dict[str, Any]:
        # On a CPU, loader processes would only take the network's cores.
        if self.device.type != "cuda" or sys.platform != "linux":
            return {}
        return {
            "num_workers": min(os.cpu_count() or 1, MOST_WORKERS),
            "multiprocessing_context": "fork",
            "pin_memory": True,
            "worker_init_fn": self._reopen,
        }

    def _reopen(self, worker: int) -> None:
        """Forked processes must not share an archive's file position."""
        self.store = Workload.of(self.workload.config.replace(device="cpu")).data.store

    def __getitem__(self, row: int) -> Tensor:
        return self.transform(read_image(self.store.catalog, row, self.store.preprocessing.scale))

    @functools.cached_property
    def encoder(self) -> nn.Module:
        assert self.context.architecture.encoder is not None
        return self.context.architecture.encoder.module(self.device)

    def work(self, index: int) -> None:
        """A training step or, for a frozen encoder, one round of extraction."""
        config = self.workload.config
        if config.frozen:
            rows = self.workload.rows_to_extract()
            for images in DataLoader(self, EXTRACTION_BATCH, sampler=rows):
                self.encoder(images.to(self.device)).cpu()
            return
        self.method.step = Step(index, config.lr, np.random.default_rng(index), self._batch)
        self.optimizer.zero_grad()
        self.method.backward(self._batch()).item()  # Such loops log the loss at every step.
        self.optimizer.step()

    def _batch(self) -> Batch:
        draw = next(self.draws)
        augmentation = self.augmentation
        labels = torch.from_numpy(self.sampler.draw(draw, 0)[1]).to(self.device)
        batch = self.sampler.batch(next(self.loader).to(self.device), labels, draw, 0)
        if not augmentation.adds_domain:
            return batch
        copy = next(self.loader).to(self.device) if augmentation.recrops else batch.images
        rng = self.method.step.rng
        return batch.with_synthetic(augmentation.in_training(copy, batch.domains, rng))
