"""Methods that blend samples: Mixup, CuMix and MixStyle."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy

from edm_train.augment.edm import restyle
from edm_train.base.devices import upload
from edm_train.base.errors import InputError
from edm_train.config.settings import Share
from edm_train.methods.base import Context, Method, register
from edm_train.methods.batch import Batch
from edm_train.methods.layers import FROZEN_HELP, BatchNorm, intercepted, map_shapes
from edm_train.networks.classifier import Classifier


def with_synthetic_parts(batch: Batch, rng: np.random.Generator) -> Iterator[Batch]:
    """One batch per source: the real images, with a different random share of any synthetic ones.

    The synthetic domain is as large as all the sources together; a share is as large as one.
    """
    real = len(batch.real)
    if real == len(batch):
        yield from [batch] * batch.num_sources
        return
    for part in np.array_split(real + rng.permutation(len(batch) - real), batch.num_sources):
        rows = upload(np.concatenate([np.arange(real), part]), batch.images.device)
        sizes = (*batch.real.sizes, len(part))
        images, labels, domains = batch.images[rows], batch.labels[rows], batch.domains[rows]
        yield Batch(images, labels, domains, sizes, batch.num_sources)


def random_rows(batch: Batch, domains: np.ndarray, rng: np.random.Generator) -> Tensor:
    """The position in `batch` of one random image from each of `domains`."""
    sizes = np.array(batch.sizes)
    starts = sizes.cumsum() - sizes
    return upload(starts[domains] + rng.integers(sizes[domains]), batch.images.device)


def soft_labels(batch: Batch, num_classes: int) -> Tensor:
    classes = torch.arange(num_classes, device=batch.labels.device)
    return (batch.labels[:, None] == classes).to(batch.images.dtype)


def blend(first: Tensor, second: Tensor, first_share: np.ndarray) -> Tensor:
    """λ·first + (1−λ)·second, with one λ for each row."""
    share = upload(first_share, first.device).to(first.dtype)
    return torch.lerp(second, first, share.reshape(-1, *[1] * (first.ndim - 1)))


BatchNormByRound = Annotated[
    Literal["per-round", "pooled", "frozen"],
    Field(description=f"One pass for each round of mixtures, or one for all. {FROZEN_HELP}"),
]


@register
class Mixup(Method):
    """Cross-entropy on blends of two images from different domains, in one round per source.

    Zhang et al. 2017. The synthetic images are dealt out to the rounds, so the number of blends
    stays the same, unless `pairs` is every-image.
    """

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
        rows = random_rows(pool, domains, rng)
        partners = random_rows(pool, others, rng)
        return self.blend(pool, rows, partners, share)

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

    def blend(
        self, pool: Batch, rows: Tensor, partners: Tensor, share: float
    ) -> tuple[Tensor, Tensor]:
        images, labels = pool.images, soft_labels(pool, self.context.num_classes)
        blended_images = images[partners].lerp(images[rows], share)
        blended_labels = labels[partners].lerp(labels[rows], share)
        return blended_images, blended_labels


WARMUP_EPOCHS = 10
"""The reference warms up over this many epochs, so ours rises in as many stairs."""
LEAST_ALPHA = 0.1
"""Where α starts in the warm-up, since Beta(0, 0) does not exist."""


@register
class CuMix(Method):
    """Mixup of images and of features, first within each domain and later across domains.

    Curriculum Mixup (Mancini et al. 2020). Its curriculum counts a run as 30 epochs, whatever its
    length. The synthetic images are cut down to the size of one source.
    """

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
        row_domains = domains.repeat(batch.sizes)
        crosses = rng.random(len(batch)) < self.progress - 1
        return random_rows(batch, np.where(crosses, deranged[row_domains], row_domains), rng)


BatchNormInOnePass = Annotated[
    Literal["pooled", "frozen"],
    Field(description=f"Styles can only mix across domains in a single pass. {FROZEN_HELP}"),
]


def mix_styles(maps: Tensor, partners: np.ndarray, kept_share: np.ndarray) -> Tensor:
    """Give each image a blend of its own and its partner's channel means and deviations."""
    exact = maps.detach().to(torch.promote_types(maps.dtype, torch.float32))
    variance, mean = torch.var_mean(exact, dim=(2, 3))
    std = (variance + 1e-6).sqrt()
    rows = upload(partners, maps.device)
    new_mean, new_std = blend(mean, mean[rows], kept_share), blend(std, std[rows], kept_share)
    return restyle(maps, mean, std, new_mean, new_std)


@register
class MixStyle(Method):
    """Cross-entropy while images trade feature statistics after the first residual stages.

    Zhou et al. 2021. Cao and Chen do not say which stages mix, so by default the first three do.
    """

    class Settings(Method.Settings):
        batch_norm: BatchNormInOnePass = "pooled"
        stages: Annotated[int, Field(ge=1, le=4)] = 3
        """Mix after this many residual stages, from the first."""
        probability: Share = 0.5
        """The chance that a stage mixes in a given step."""
        alpha: PositiveFloat = 0.1
        """Each image blends in a proportion drawn from Beta(alpha, alpha)."""

    name = "mixstyle"
    needs_images = "mixes statistics inside the backbone"
    settings: Settings
    network: Classifier

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.stages = [f"layer{number}" for number in range(1, settings.stages + 1)]
        if any(shape[1:] == (1, 1) for shape in map_shapes(self.network, self.stages, self.name)):
            raise InputError(
                f"At {context.config.image_size} px, {self.stages[-1]} has one pixel left, which "
                "has no style to mix. Raise `image_size`, or lower MixStyle's stages."
            )

    def loss(self, batch: Batch) -> Tensor:
        with intercepted(self.network, self.stages, self.mix):
            return cross_entropy(self.logits(batch), batch.labels)

    def mix(self, maps: Tensor) -> Tensor:
        rng, alpha = self.step.rng, self.settings.alpha
        if not self.training or rng.random() >= self.settings.probability:
            return maps
        return mix_styles(maps, rng.permutation(len(maps)), rng.beta(alpha, alpha, len(maps)))
