"""Variance risk extrapolation (Krueger et al. 2021)."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor

from edm_train.methods.base import Context, Method
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import BatchNorm
from edm_train.methods.registry import register


@register
class VREx(Method):
    """The mean of the domains' losses, plus a multiple of their variance."""

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "pooled"
        penalty_weight: NonNegativeFloat = 1.0
        """The weight of the variance after the warm-up. During it the weight is 1."""
        warmup_steps: NonNegativeInt | None = None
        """The step at which that weight starts and momentum is cleared. The default scales with
        --steps: 500 at 12,000."""

    name = "vrex"
    min_sources = 2
    compilable = True
    settings: Settings
    weight: Tensor

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.warmup_steps = context.steps_or_share(settings.warmup_steps, 500 / 12_000)
        # A tensor, so that a compiled loss need not know the step.
        self.register_buffer("weight", torch.ones(()), persistent=False)

    def backward(self, batch: Batch) -> Tensor:
        is_warm = self.step.index >= self.warmup_steps
        self.weight.fill_(self.settings.penalty_weight if is_warm else 1.0)
        return super().backward(batch)

    def loss(self, batch: Batch) -> Tensor:
        losses = torch.stack(self.domain_losses(batch))
        return losses.mean() + self.weight * losses.var(correction=0)

    def resets_optimizer(self) -> bool:
        return self.step.index == self.warmup_steps
