"""Mixup across domains (Zhang et al. 2017)."""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

from edm_train.devices import upload
from edm_train.methods.base import Method
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import FROZEN_HELP
from edm_train.methods.mixing import random_rows, soft_labels, with_synthetic_parts
from edm_train.methods.registry import register

BatchNormByRound = Annotated[
    Literal["per-round", "pooled", "frozen"],
    Field(description=f"One pass for each round of mixtures, or one for all. {FROZEN_HELP}"),
]


@register
class Mixup(Method):
    """Cross-entropy on blends of two images from different domains, in one round per source."""

    class Settings(Method.Settings):
        batch_norm: BatchNormByRound = "per-round"
        alpha: PositiveFloat = 0.2
        """Each round blends in a proportion drawn from Beta(alpha, alpha)."""
        pairs: Literal["drawn", "every-image"] = "drawn"
        """Draw them with replacement, or make each image the larger part of one blend."""

    name = "mixup"
    needs_images = "blends images"
    min_sources = 2
    distributable = True
    settings: Settings

    def loss(self, batch: Batch) -> Tensor:
        if self.settings.pairs == "drawn":
            rounds = [self.mix(pool) for pool in with_synthetic_parts(batch, self.step.rng)]
        else:
            parts = np.array_split(self.step.rng.permutation(len(batch)), batch.num_sources)
            rounds = [self.mix_rows(batch, rows) for rows in parts]
        images, labels = zip(*rounds, strict=True)
        if self.batch_norm != "per-round":
            images = (torch.cat(images),)
        return cross_entropy(torch.cat([self.network(part) for part in images]), torch.cat(labels))

    def mix(self, pool: Batch) -> tuple[Tensor, Tensor]:
        """One round: as many blended images as a source has, and their blended labels."""
        rng = self.step.rng
        share = rng.beta(self.settings.alpha, self.settings.alpha)
        domains = rng.integers(len(pool.sizes), size=pool.sizes[0])
        others = self.other_domains(pool, domains)
        own, other = random_rows(pool, domains, rng), random_rows(pool, others, rng)
        return self.blend(pool, own, other, share)

    def mix_rows(self, pool: Batch, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """One round, in which each of `rows` is the larger part of one blend."""
        rng = self.step.rng
        share = rng.beta(self.settings.alpha, self.settings.alpha)
        domains = np.repeat(np.arange(len(pool.sizes)), pool.sizes)[rows]
        other = random_rows(pool, self.other_domains(pool, domains), rng)
        return self.blend(pool, upload(rows, other.device), other, max(share, 1 - share))

    def other_domains(self, pool: Batch, domains: np.ndarray) -> np.ndarray:
        count = len(pool.sizes)
        return (domains + self.step.rng.integers(1, count, size=len(domains))) % count

    def blend(self, pool: Batch, own: Tensor, other: Tensor, share: float) -> tuple[Tensor, Tensor]:
        images, labels = pool.images, soft_labels(pool, self.context.num_classes)
        return images[other].lerp(images[own], share), labels[other].lerp(labels[own], share)
