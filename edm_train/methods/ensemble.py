"""Methods that predict with one network for each source."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from edm_train.methods.base import Method
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import BatchNorm
from edm_train.methods.registry import register
from edm_train.models.networks import Ensemble


class EnsembleMethod(Method):
    min_sources = 2
    network_per_source = True
    network: Ensemble

    def build_network(self) -> Ensemble:
        return Ensemble([self.context.classifier() for _ in range(self.context.num_sources)])


@register
class ERMEnsemble(EnsembleMethod):
    """A control for DAML: as many networks, each trained by ERM on batches of its own."""

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "pooled"

    name = "erm-ensemble"
    distributable = True

    def backward(self, batch: Batch) -> Tensor:
        losses = []
        for index, member in enumerate(self.network.members):
            own = self.step.draw_batch() if index else batch
            losses.append(cross_entropy(self.logits(own, member), own.labels))
            losses[-1].backward()
        return torch.stack(losses).mean()
