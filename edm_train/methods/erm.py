"""Empirical risk minimisation."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from edm_train.batch import Batch
from edm_train.methods.base import Method
from edm_train.methods.registry import register


@register
class ERM(Method):
    """Cross-entropy on the pooled batch."""

    name = "erm"
    distributable = True
    compilable = True

    def loss(self, batch: Batch) -> Tensor:
        return cross_entropy(self.network(batch.images), batch.labels)
