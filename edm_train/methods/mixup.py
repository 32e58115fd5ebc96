"""Mixup across domains (Zhang et al. 2017)."""

from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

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

    name = "mixup"
    needs_images = "blends images"
    min_sources = 2
    distributable = True
    settings: Settings

    def loss(self, batch: Batch) -> Tensor:
        rounds = [self.mix(pool) for pool in with_synthetic_parts(batch, self.step.rng)]
        images, labels = zip(*rounds, strict=True)
        if self.batch_norm != "per-round":
            images = (torch.cat(images),)
        return cross_entropy(torch.cat([self.network(part) for part in images]), torch.cat(labels))

    def mix(self, pool: Batch) -> tuple[Tensor, Tensor]:
        """One round: as many blended images as a source has, and their blended labels."""
        rng, pairs, num_domains = self.step.rng, pool.sizes[0], len(pool.sizes)
        share = rng.beta(self.settings.alpha, self.settings.alpha)
        domains = rng.integers(num_domains, size=pairs)
        other_domains = (domains + rng.integers(1, num_domains, size=pairs)) % num_domains
        own, other = random_rows(pool, domains, rng), random_rows(pool, other_domains, rng)
        images, labels = pool.images, soft_labels(pool, self.context.num_classes)
        return images[other].lerp(images[own], share), labels[other].lerp(labels[own], share)
