"""A method of your own: invariant risk minimisation (IRMv1, Arjovsky et al. 2019).

    edm-train fit --data digits --target faded --preset demo --out runs/irm \\
        --plugin examples/custom_method.py --method irm --irm.penalty-weight 0.5 --augment edm
"""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

from edm_train.methods import Batch, BatchNorm, Method, register


@register
class IRM(Method):
    """Penalises each domain for how much it would gain from rescaling the logits."""

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "pooled"
        penalty_weight: NonNegativeFloat = 1.0
        """The weight of the squared slope of a domain's loss in that scale."""

    name = "irm"
    min_sources = 2

    def loss(self, batch: Batch) -> Tensor:
        losses = []
        # With --augment, the synthetic domain is simply the last group.
        for features, group in zip(self.domain_features(batch), batch.groups(), strict=True):
            scale = features.new_ones((), requires_grad=True)
            loss = cross_entropy(scale * self.network.logits(features), group.labels)
            (slope,) = torch.autograd.grad(loss, scale, create_graph=True)
            losses.append(loss + self.settings.penalty_weight * slope**2)
        return torch.stack(losses).mean()
