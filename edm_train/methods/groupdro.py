"""Group distributionally robust optimisation (Sagawa et al. 2020)."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from edm_train.methods.base import Context, Method
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import BatchNorm
from edm_train.methods.registry import register


@register
class GroupDRO(Method):
    """A weighted sum of the domains' losses, in which weight drifts to the hardest."""

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "per-domain"
        eta: NonNegativeFloat = 0.01
        """Each step multiplies a domain's weight by exp(eta · its loss)."""

    name = "groupdro"
    min_sources = 2
    compilable = True
    settings: Settings

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.log_weights = nn.Buffer(torch.zeros(context.num_domains).log_softmax(0))

    def loss(self, batch: Batch) -> Tensor:
        losses = torch.stack(self.domain_losses(batch))
        if len(losses) < len(self.log_weights):
            return self.sampled_loss(losses, batch)
        raised = self.log_weights + self.settings.eta * losses.detach()
        self.log_weights.copy_(raised.log_softmax(0))
        return (self.log_weights.exp() * losses).sum()

    def sampled_loss(self, losses: Tensor, batch: Batch) -> Tensor:
        """For K of the N sources. Each counts N/K times, as it is drawn that much less often."""
        domains = torch.cat([group.domains[:1] for group in batch.groups()])
        scale = torch.ones_like(losses)
        scale[: batch.num_sources] = self.context.num_sources / batch.num_sources
        raised = self.log_weights.index_add(0, domains, self.settings.eta * scale * losses.detach())
        self.log_weights.copy_(raised.log_softmax(0))
        return ((self.log_weights[domains] + scale.log()).softmax(0) * losses).sum()
