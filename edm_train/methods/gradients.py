"""Methods that work on gradients, and the tools that they share: ANDMask, SAGM and RSC."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import get_total_norm

from edm_train.config.settings import Share
from edm_train.methods.base import Method, register
from edm_train.methods.batch import Batch
from edm_train.methods.layers import BatchNorm, statistics_unchanged
from edm_train.networks.classifier import Classifier


class _Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: float) -> Tensor:
        ctx.weight = weight
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, *gradient: Tensor) -> tuple[Tensor, None]:
        return -ctx.weight * gradient[0], None


def reverse_gradient(x: Tensor, weight: float) -> Tensor:
    """`x` itself, but the gradient that flows back into it is multiplied by −weight."""
    return _Reversal.apply(x, weight)


def trainable(module: nn.Module) -> list[Tensor]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def gradients_of(loss: Tensor, module: nn.Module, **options: Any) -> list[Tensor]:
    """The gradient for each trainable parameter, zero where it is unused. `.grad` is untouched."""
    return list(torch.autograd.grad([loss], trainable(module), materialize_grads=True, **options))


@torch.no_grad()
def add_gradients(module: nn.Module, gradients: Sequence[Tensor], weight: float = 1.0) -> None:
    for parameter, gradient in zip(trainable(module), gradients, strict=True):
        if parameter.grad is None:
            # Fused optimisers need a gradient laid out in memory as its parameter is.
            parameter.grad = torch.zeros_like(parameter)
        parameter.grad.add_(gradient, alpha=weight)


@contextmanager
def shifted(module: nn.Module, direction: Sequence[Tensor], step: float | Tensor) -> Iterator[None]:
    """Move the weights by step · direction for a while. Backpropagate before they return."""
    parameters = trainable(module)
    with torch.no_grad():
        # Subtracting the shift again would not restore the last bits.
        originals = [parameter.clone() for parameter in parameters]
        torch._foreach_add_(parameters, torch._foreach_mul(list(direction), step))
    try:
        yield
    finally:
        with torch.no_grad():
            torch._foreach_copy_(parameters, originals)


def agreed_gradient(by_domain: Tensor, tau: float) -> Tensor:
    """The mean over axis 0 where |mean sign| ≥ τ, else zero, divided by the share that is kept."""
    kept = (by_domain.sign().mean(0).abs() >= tau).to(by_domain.dtype)
    return kept * by_domain.mean(0) / (1e-10 + kept.mean())


@register
class ANDMask(Method):
    """Follows the gradient only for weights on whose direction the domains agree.

    Parascandolo et al. 2020.
    """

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


@register
class SAGM(Method):
    """The mean of g = ∇L(θ) and the gradient at θ + (ρ/‖g‖ − α)·g, on one batch.

    Sharpness-aware gradient matching (Wang et al. 2023). The run's schedule applies, although the
    EDM authors' code never lowers the learning rate.
    """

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


@register
class RSC(Method):
    """Cross-entropy after hiding the features that support the true class most.

    Representation self-challenging (Huang et al. 2020), in DeepDG's form: on pooled features. The
    mask therefore depends only on the class. The original code masks the last map.
    """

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
