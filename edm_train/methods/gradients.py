"""Gradients that are reversed, combined by hand, or taken at trial weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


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
