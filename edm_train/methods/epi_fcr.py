"""Episodic training of the feature extractor and classifier (Li et al. 2019)."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear

from edm_train.methods.base import Context, Method
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import BatchNorm, statistics_unchanged
from edm_train.methods.registry import register
from edm_train.models.networks import Classifier


@register
class EpiFCR(Method):
    """Backbone and head each learn to work with a partner that was not trained for the domain.

    The partners are the halves of one specialist network per source, and a random head.
    """

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "frozen"
        feature_weight: NonNegativeFloat = 2.0
        """The weight of the loss of the backbone under another domain's head."""
        classifier_weight: NonNegativeFloat = 0.05
        """The weight of the loss of the head on another domain's backbone."""
        random_weight: NonNegativeFloat = 0.1
        """The weight of the loss of the backbone under the random head."""
        warmup_steps: NonNegativeInt | None = None
        """Steps of plain cross-entropy first. The default scales with --steps: 500 at 3,030."""

    name = "epi-fcr"
    shapes_features = True
    min_sources = 2
    network_per_source = True
    min_batch_size = 2
    settings: Settings
    network: Classifier
    specialists: list[Classifier]

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        specialists = [context.classifier() for _ in range(context.num_sources)]
        self.specialists = nn.ModuleList(specialists)  # type: ignore[assignment]
        self.random_head = nn.Linear(self.network.head.in_features, context.num_classes)
        self.random_head.requires_grad_(False)
        self.warmup_steps = context.steps_or_share(settings.warmup_steps, 500 / 3_030)

    def backward(self, batch: Batch) -> Tensor:
        own_data = self.step.draw_batch().real.groups()
        for specialist, own in zip(self.specialists, own_data, strict=True):
            cross_entropy(specialist(own.images), own.labels).backward()
        features = self.domain_features(batch)
        loss = torch.stack(self.domain_losses(batch, features)).sum()
        warming_up = self.step.index < self.warmup_steps
        (loss if warming_up else loss + self.episode_loss(batch, features)).backward()
        # Logging the episodes too would make the curve jump when they start.
        return loss

    def episode_loss(self, batch: Batch, features: list[Tensor]) -> Tensor:
        rng, groups = self.step.rng, batch.groups()
        domain = rng.integers(len(groups))
        partner = self.specialists[rng.choice([n for n in range(batch.num_sources) if n != domain])]
        own = groups[domain]
        with torch.no_grad(), statistics_unchanged(partner):
            foreign_features = partner.features(own.images)
        foreign_head = partner.head.weight.detach(), partner.head.bias.detach()
        feature_loss = cross_entropy(linear(features[domain], *foreign_head), own.labels)
        classifier_loss = cross_entropy(self.network.logits(foreign_features), own.labels)
        pairs = zip(features, groups, strict=True)
        random_losses = [cross_entropy(self.random_head(x), group.labels) for x, group in pairs]
        return (
            self.settings.feature_weight * feature_loss
            + self.settings.classifier_weight * classifier_loss
            + self.settings.random_weight * torch.stack(random_losses).sum()
        )
