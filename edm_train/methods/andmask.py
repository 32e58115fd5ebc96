"""The AND-mask (Parascandolo et al. 2020)."""

import torch
from torch import Tensor

from edm_train.config.settings import Share
from edm_train.methods.base import Method
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import BatchNorm
from edm_train.methods.gradients import add_gradients, gradients_of
from edm_train.methods.registry import register


def agreed_gradient(by_domain: Tensor, tau: float) -> Tensor:
    """The mean over axis 0 where |mean sign| ≥ τ, else zero, divided by the share that is kept."""
    kept = (by_domain.sign().mean(0).abs() >= tau).to(by_domain.dtype)
    return kept * by_domain.mean(0) / (1e-10 + kept.mean())


@register
class ANDMask(Method):
    """Follows the gradient only for weights on whose direction the domains agree."""

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "pooled"
        tau: Share = 1.0
        """The least size of the mean of the domains' gradient signs. 1 asks for unanimity."""

    name = "andmask"
    min_sources = 2
    settings: Settings

    def backward(self, batch: Batch) -> Tensor:
        losses = self.domain_losses(batch)
        by_domain = [gradients_of(loss, self.network, retain_graph=True) for loss in losses]
        by_parameter = map(torch.stack, zip(*by_domain, strict=True))
        agreed = [agreed_gradient(gradients, self.settings.tau) for gradients in by_parameter]
        add_gradients(self.network, agreed)
        return torch.stack(losses).mean().detach()
