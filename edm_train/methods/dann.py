"""Domain-adversarial training (Ganin et al. 2016)."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from edm_train.methods.base import Context
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import passes
from edm_train.methods.erm import ERM
from edm_train.methods.gradients import reverse_gradient
from edm_train.methods.registry import register
from edm_train.models.networks import Classifier

HIDDEN = 256


@register
class DANN(ERM):
    """A discriminator learns each image's domain from features that learn to hide it."""

    class Settings(ERM.Settings):
        alpha: NonNegativeFloat | None = None
        """The weight of the discriminator's reversed gradient on the features. By default 1 with
        pretrained weights and 0.01 without, where 1 stops the classes from being learned."""
        synthetic_domain: Literal["new", "source"] = "new"
        """The domain label of a synthetic image: one more, as in the paper, or its source's, as
        in the authors' code."""
        domain_loss: Literal["cross-entropy", "entropy"] = "cross-entropy"
        """The paper's loss, or the default of its authors' code: the entropy of the
        discriminator's prediction, which uses no domain labels."""

    name = "dann"
    shapes_features = True
    min_sources = 2
    distributable = True
    compilable = True
    settings: Settings
    network: Classifier

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        default_alpha = 1.0 if context.pretrained else 0.01
        self.alpha = default_alpha if settings.alpha is None else settings.alpha
        outputs = context.num_domains if settings.synthetic_domain == "new" else context.num_sources
        self.discriminator = nn.Sequential(
            *_hidden_layer(self.network.head.in_features),
            *_hidden_layer(HIDDEN),
            nn.Linear(HIDDEN, outputs),
        )

    def loss(self, batch: Batch) -> Tensor:
        features = self.features(batch)
        class_loss = cross_entropy(self.network.logits(features), batch.labels)
        domain_loss = self.domain_loss(reverse_gradient(features, self.alpha), batch)
        return self.scaled(class_loss + domain_loss, batch)

    def domain_loss(self, features: Tensor, batch: Batch) -> Tensor:
        # Normalising each domain alone would erase what the discriminator looks for.
        parts = [batch] if self.batch_norm == "per-domain" else passes(batch, self.batch_norm)
        shares = features.split([len(part) for part in parts])
        logits = torch.cat([self.discriminator(share) for share in shares])
        if self.settings.domain_loss == "entropy":
            return cross_entropy(logits, logits.softmax(1))
        if self.settings.synthetic_domain == "source" and batch.synthetic is not None:
            return cross_entropy(logits, batch.real.domains.repeat(2))
        return cross_entropy(logits, batch.domains)


def _hidden_layer(inputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, HIDDEN), nn.BatchNorm1d(HIDDEN), nn.ReLU()]
