"""The plain step: a DataLoader with PIL transforms on the original files, in float32."""

import functools
import json
import os
import sys
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from edm_train.augment import SourceImages, find_augmentation
from edm_train.augment.edm import EDM
from edm_train.bench.literal_edm import LiteralEDM, draw_by_rejection
from edm_train.config import Config
from edm_train.data.catalog import Catalog
from edm_train.data.discover import open_catalog
from edm_train.data.partition import Part, Task
from edm_train.data.scope import in_scope
from edm_train.data.store import read_image
from edm_train.methods import Step
from edm_train.methods.batch import Batch
from edm_train.models.preprocessing import Preprocessing, unit_range
from edm_train.training.step import build_method, build_optimizer

WORKERS_PER_SOURCE = 4


def pil_transform(config: Config, preprocessing: Preprocessing) -> Callable[..., Tensor]:
    size = config.image_size
    usual = [
        transforms.RandomResizedCrop(size, scale=(config.crop_area, 1)),
        transforms.RandomHorizontalFlip(config.flip),
        transforms.ColorJitter(*[config.color_jitter] * 4),
        transforms.RandomGrayscale(config.grayscale),
    ]
    first = usual if config.basic_augment else [transforms.Resize((size, size))]
    normalise = transforms.Normalize(preprocessing.mean, preprocessing.std)
    return transforms.Compose([*first, transforms.ToTensor(), normalise])


@functools.cache
def _own_catalog(config_json: str, process: int) -> Catalog:
    """One per process, because forked workers must not share an archive's file position."""
    config = Config(**json.loads(config_json))
    return in_scope(open_catalog(config.data, config.read_options), config)[0]


class Files(Dataset):
    def __init__(self, config: Config, preprocessing: Preprocessing) -> None:
        self.settings, self.pixel_range = config.model_dump_json(), config.pixel_range
        self.transform = pil_transform(config, preprocessing)
        self.versions = 1 + find_augmentation(config.augment, config.plugin).recrops

    def __getitem__(self, item: tuple[int, int, int]) -> tuple[list[Tensor], int, int]:
        row, label, domain = item
        image = read_image(_own_catalog(self.settings, os.getpid()), row, self.pixel_range)
        return [self.transform(image) for _ in range(self.versions)], label, domain


class Baseline:
    """The same method, network and batch as a `Learner` with this configuration."""

    def __init__(
        self,
        config: Config,
        task: Task,
        parts: list[Part],
        preprocessing: Preprocessing,
        device: torch.device,
    ) -> None:
        torch.backends.cudnn.benchmark = True
        self.config, self.parts, self.device = config, parts, device
        self.rng = np.random.default_rng(config.seed)
        self.method = build_method(config, task, bfloat16=False).to(device)
        self.optimizer = build_optimizer(config, self.method, fused=None)
        sources = SourceImages([part.rows for part in parts], self._read, preprocessing)
        self.augmentation = find_augmentation(config.augment, config.plugin)(config, sources)
        self.edm = LiteralEDM(len(parts), config.edm_momentum)
        loader = DataLoader(
            Files(config, preprocessing),
            batch_sampler=self._items(),
            num_workers=min(WORKERS_PER_SOURCE * len(parts), os.cpu_count() or 1),
            pin_memory=device.type == "cuda",
            multiprocessing_context="fork" if sys.platform == "linux" else None,
        )
        self.loader = iter(loader)

    def step(self, index: int) -> Tensor:
        self.method.step = Step(index, self.config.lr, self.rng, self._batch)
        self.optimizer.zero_grad()
        loss = self.method.backward(self._batch())
        self.optimizer.step()
        return loss.detach().cpu()  # Such loops log the loss at every step.

    def _read(self, rows: np.ndarray) -> Tensor:
        catalog = _own_catalog(self.config.model_dump_json(), os.getpid())
        preprocessing = self.augmentation.sources.preprocessing
        images = (read_image(catalog, row, preprocessing.pixel_range) for row in rows)
        views = np.stack([preprocessing.view(image) for image in images])
        return preprocessing.normalise(unit_range(torch.from_numpy(views).to(self.device)))

    def _items(self) -> Iterator[list[tuple[int, int, int]]]:
        while True:
            yield [
                (int(part.rows[index]), int(part.labels[index]), domain)
                for domain, part in enumerate(self.parts)
                for index in self.rng.integers(len(part), size=self.config.batch_size)
            ]

    def _batch(self) -> Batch:
        config, count = self.config, len(self.parts)
        versions, *rest = next(self.loader)
        labels, domains, images, *second = (t.to(self.device) for t in (*rest, *versions))
        batch = Batch(images, labels, domains, (config.batch_size,) * count, count)
        augmentation = self.augmentation
        if not augmentation.adds_domain:
            return batch
        if not isinstance(augmentation.state, EDM):
            copies = second[0] if second else images
            return batch.with_synthetic(augmentation.in_training(copies, domains, self.rng))
        shares = None
        if "alpha_extra" in augmentation.settings:
            draw = functools.partial(draw_by_rejection, alpha=config.alpha_extra, eta=config.eta)
            shares = np.stack([draw(count, own, rng=self.rng) for own in range(count)])
        mix = self.rng.dirichlet([config.alpha_inter] * count)
        return batch.with_synthetic(self.edm.restyle(images, domains, mix, shares))
