"""Penalties on differences between domains' features: MMD and CORAL (Sun and Saenko 2016)."""

from collections.abc import Sequence

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from edm_train.methods.base import Method
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import BatchNorm
from edm_train.methods.registry import register

KERNEL_SCALES = 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3


def mmd(domains: Sequence[Tensor]) -> Tensor:
    """The mean over pairs of domains of mean k(X,X) + mean k(Y,Y) − 2·mean k(X,Y).

    k(u,v) = Σ_s exp(−s‖u−v‖²) over `KERNEL_SCALES`, and a point is also paired with itself.
    """
    points = torch.cat(list(domains))
    points = points - points.mean(0)
    products = points @ points.T
    # Lengths read off the diagonal put each point at exactly zero from itself, where the
    # narrowest kernel would magnify any rounding a thousandfold.
    lengths = products.diagonal()
    distances = (lengths[:, None] + lengths - 2 * products).clamp_min(0)
    kernel = torch.stack([(-scale * distances).exp() for scale in KERNEL_SCALES]).sum(0)
    averaging = torch.block_diag(*[points.new_full((1, len(x)), 1 / len(x)) for x in domains])
    means, count = averaging @ kernel @ averaging.T, len(domains)
    return 2 * (count * means.diagonal().sum() - means.sum()) / (count * (count - 1))


def coral(domains: Sequence[Tensor]) -> Tensor:
    """The mean over pairs of domains of ‖μ_X − μ_Y‖²/m + ‖C_X − C_Y‖²/m², for m features."""
    means = torch.stack([x.mean(0) for x in domains])
    centred = [x - mean for x, mean in zip(domains, means, strict=True)]
    covariances = torch.stack([x.T @ x / (len(x) - 1) for x in centred])
    # The mean squared difference over pairs is twice the unbiased variance.
    return 2 * (means.var(0).mean() + covariances.var(0).mean())


class Alignment(Method):
    """The mean of the domains' losses, plus a penalty on how their features differ."""

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "per-domain"
        gamma: NonNegativeFloat = 1.0
        """The weight of the penalty."""

    shapes_features = True
    min_sources = 2
    settings: Settings

    def penalty(self, features: list[Tensor]) -> Tensor:
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        features = self.domain_features(batch)
        losses = torch.stack(self.domain_losses(batch, features))
        return losses.mean() + self.settings.gamma * self.penalty(features)


@register
class MMD(Alignment):
    """Penalises the maximum mean discrepancy between the domains' features."""

    name = "mmd"
    compilable = True

    def penalty(self, features: list[Tensor]) -> Tensor:
        return mmd(features)


@register
class CORAL(Alignment):
    """Penalises differences in the mean and covariance of the domains' features."""

    name = "coral"
    min_batch_size = 2
    compilable = True

    def penalty(self, features: list[Tensor]) -> Tensor:
        return coral(features)
