"""The optimiser and its learning-rate schedule."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

STATE_NAMES = {"SGD": ("momentum_buffer",), "AdamW": ("exp_avg", "exp_avg_sq", "step")}


def rate_factor(done: int, total: int, warmup: float, decay_at: Sequence[float]) -> float:
    """The learning rate, as a share of its peak, after `done` of `total` steps."""
    warmup_steps = round(warmup * total)
    if done < warmup_steps:
        return (done + 1) / warmup_steps
    if decay_at:
        return 0.1 ** sum(done >= round(share * total) for share in decay_at)
    return (1 + math.cos(math.pi * (done - warmup_steps) / (total - warmup_steps))) / 2


class Optimizer:
    """Fused SGD or AdamW, whose state is named tensors that exist from the start.

    Fused kernels walk a parameter, its gradient and its state as flat memory, so all three are
    kept in the parameter's layout. They also need state for every parameter or for none.
    """

    def __init__(self, inner: torch.optim.Optimizer) -> None:
        self.inner = inner
        self.peak_rates = [group["lr"] for group in self.inner.param_groups]
        self.parameters = [p for group in self.inner.param_groups for p in group["params"]]
        for parameter in self.parameters:
            for name in STATE_NAMES[type(inner).__name__]:
                like = parameter.new_empty(()) if name == "step" else parameter
                self.inner.state[parameter][name] = torch.zeros_like(like)

    def gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self.parameters if parameter.grad is not None]

    def step(self, factor: float) -> None:
        """Step at `factor` times each group's peak rate."""
        for group, peak in zip(self.inner.param_groups, self.peak_rates, strict=True):
            group["lr"] = factor * peak
        for parameter in self.parameters:
            if parameter.grad is not None and parameter.grad.stride() != parameter.stride():
                parameter.grad = torch.empty_like(parameter).copy_(parameter.grad)
        self.inner.step()

    def reset(self) -> None:
        for tensor in self.state_dict().values():
            tensor.zero_()

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{index}.{name}": tensor
            for index, parameter in enumerate(self.parameters)
            for name, tensor in self.inner.state[parameter].items()
        }

    def load_state_dict(self, stored: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(stored[name])
