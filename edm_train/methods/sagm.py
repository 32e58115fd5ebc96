"""Sharpness-aware gradient matching (Wang et al. 2023)."""

from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils import get_total_norm

from edm_train.methods.base import Method
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import BatchNorm, statistics_unchanged
from edm_train.methods.gradients import add_gradients, gradients_of, shifted
from edm_train.methods.registry import register


@register
class SAGM(Method):
    """The mean of g = ∇L(θ) and the gradient at θ + (ρ/‖g‖ − α)·g, on one batch."""

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "pooled"
        rho: NonNegativeFloat = 0.05
        """The length of the step uphill."""
        alpha: NonNegativeFloat = 1e-3
        """The multiple of the gradient taken off that step."""

    name = "sagm"
    settings: Settings

    def loss(self, batch: Batch) -> Tensor:
        return cross_entropy(self.logits(batch), batch.labels)

    def backward(self, batch: Batch) -> Tensor:
        loss = self.loss(batch)
        gradients = gradients_of(loss, self.network)
        add_gradients(self.network, gradients, 0.5)
        step = self.settings.rho / (get_total_norm(gradients) + 1e-12) - self.settings.alpha
        with shifted(self.network, gradients, step), statistics_unchanged(self.network):
            (self.loss(batch) / 2).backward()
        return loss
