"""Meta-learning for domain generalization (Li et al. 2018), to first order."""

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from edm_train.methods.base import Method
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import BatchNorm, statistics_unchanged
from edm_train.methods.gradients import add_gradients, gradients_of, shifted
from edm_train.methods.registry import register


@register
class MLDG(Method):
    """The mean of ∇L_i(θ) + β·∇L_j(θ − α∇L_i) over neighbours i, j in a random ring of domains."""

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "per-domain"
        inner_lr: NonNegativeFloat = 0.01
        """The rate α of the trial step on one domain."""
        beta: NonNegativeFloat = 1.0
        """The weight of the next domain's loss after that step."""

    name = "mldg"
    min_sources = 2
    settings: Settings

    def backward(self, batch: Batch) -> Tensor:
        ring = self.step.rng.permutation(len(batch.sizes))
        losses = []
        for own, other in zip(ring, np.roll(ring, -1), strict=True):
            loss = self.loss_on(batch, own)
            gradients = gradients_of(loss, self.network)
            add_gradients(self.network, gradients, 1 / len(ring))
            trial_step = shifted(self.network, gradients, -self.settings.inner_lr)
            with trial_step, statistics_unchanged(self.network):
                meta_loss = self.settings.beta * self.loss_on(batch, other)
                (meta_loss / len(ring)).backward()
            losses.append(loss + meta_loss)
        return torch.stack(losses).mean()

    def loss_on(self, batch: Batch, domain: int) -> Tensor:
        if self.batch_norm == "pooled":
            return self.domain_losses(batch)[domain]
        return self.domain_losses(batch.groups()[domain])[0]
