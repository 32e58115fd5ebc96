"""Curriculum Mixup (Mancini et al. 2020)."""

from dataclasses import replace

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy

from edm_train.methods.base import Context, Method
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import BatchNorm
from edm_train.methods.mixing import blend, random_rows, soft_labels, with_synthetic_parts
from edm_train.methods.registry import register

WARMUP_EPOCHS = 10
LEAST_ALPHA = 0.1


@register
class CuMix(Method):
    """Mixup of images and of features, first within each domain and later across domains."""

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "frozen"
        clean_weight: NonNegativeFloat = 3.0
        """The weight of the loss on unmixed images."""
        image_weight: NonNegativeFloat = 0.1
        """The weight of the loss on mixed images."""
        feature_weight: NonNegativeFloat = 3.0
        """The weight of the loss on mixed features."""
        alpha: PositiveFloat = 0.6
        """Proportions come from Beta(b, b), where b rises from 0.1 to this over the warm-up."""
        warmup_steps: PositiveInt | None = None
        """Partners share a domain for this long, and never after twice as long. By default a
        third of --steps."""

    name = "cumix"
    needs_images = "blends images as well as features"
    min_sources = 2
    settings: Settings

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.warmup_steps = context.steps_or_share(settings.warmup_steps, 1 / 3)

    @property
    def progress(self) -> float:
        """Warm-ups completed. It rises in stairs, one for each epoch of the reference."""
        return WARMUP_EPOCHS * self.step.index // self.warmup_steps / WARMUP_EPOCHS

    def loss(self, batch: Batch) -> Tensor:
        batch = next(with_synthetic_parts(batch, self.step.rng))
        features = self.features(batch)
        clean_loss = cross_entropy(self.network.logits(features), batch.labels)
        images, labels = self.mix(batch.images, batch)
        image_loss = cross_entropy(self.logits(replace(batch, images=images)), labels)
        features, labels = self.mix(features, batch)
        feature_loss = cross_entropy(self.network.logits(features), labels)
        return (
            self.settings.clean_weight * clean_loss
            + self.settings.image_weight * image_loss
            + self.settings.feature_weight * feature_loss
        )

    def mix(self, samples: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Blend each of the batch's samples, and its label, with a partner's."""
        alpha = min(max(self.settings.alpha * self.progress, LEAST_ALPHA), self.settings.alpha)
        share = self.step.rng.beta(alpha, alpha, len(batch))
        rows = self.partners(batch)
        labels = soft_labels(batch, self.context.num_classes)
        # Unlike indexing, index_select sums repeated rows' gradients in a fixed order on a CPU.
        mixed = blend(samples, samples.index_select(0, rows), share)
        return mixed, blend(labels, labels[rows], share)

    def partners(self, batch: Batch) -> Tensor:
        rng, domains = self.step.rng, np.arange(len(batch.sizes))
        deranged = rng.permutation(domains)
        while (deranged == domains).any():
            deranged = rng.permutation(domains)
        own = domains.repeat(batch.sizes)
        crosses = rng.random(len(batch)) < self.progress - 1
        return random_rows(batch, np.where(crosses, deranged[own], own), rng)
