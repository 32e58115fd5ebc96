"""Representation self-challenging (Huang et al. 2020), in DeepDG's form: on pooled features."""

import math

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from edm_train.config.settings import Share
from edm_train.methods.base import Method
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import BatchNorm
from edm_train.methods.registry import register
from edm_train.models.networks import Classifier


@register
class RSC(Method):
    """Cross-entropy after hiding the features that support the true class most."""

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "pooled"
        feature_share: Share = 1 / 3
        """The share of an image's features to hide. At 0, the strongest one is still hidden."""
        batch_share: Share = 1 / 3
        """The share of images to hide them in: those whose confidence suffers most."""

    name = "rsc"
    compilable = True
    settings: Settings
    network: Classifier

    def loss(self, batch: Batch) -> Tensor:
        features = self.features(batch)
        challenged = features.masked_fill(self.hidden(features, batch.labels), 0)
        return cross_entropy(self.network.logits(challenged), batch.labels)

    @torch.no_grad()
    def hidden(self, features: Tensor, labels: Tensor) -> Tensor:
        """Which features of which images to hide."""
        # The head is linear, so the true logit's gradient is that class's row of weights.
        support = self.network.head.weight[labels]
        strongest = _in_top(support, self.settings.feature_share, dim=1)
        before = self.network.logits(features).softmax(1)
        after = self.network.logits(features.masked_fill(strongest, 0)).softmax(1)
        fall = (before - after).gather(1, labels[:, None])
        return strongest & _in_top(fall, self.settings.batch_share, dim=0)


def _in_top(values: Tensor, share: float, dim: int) -> Tensor:
    """At or above the linearly interpolated 1 − share quantile.

    By rank, because in torch 2.11 `quantile` waits for the device and cannot be compiled.
    """
    rank = math.ceil((1 - share) * (values.shape[dim] - 1) - 1e-9)
    return values >= values.sort(dim).values.narrow(dim, rank, 1)
