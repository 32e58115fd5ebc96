"""Running a network in bfloat16, at a usable speed on a CPU that lacks its instructions."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear
from torch.overrides import TorchFunctionMode

# oneDNN has no bfloat16 kernels for AVX2, and torch's own are ten times slower than float32.
SLOW_ON_THIS_CPU = torch.backends.cpu.get_cpu_capability() == "AVX2"


class RoundedFloat32(TorchFunctionMode):
    """Multiplies as bfloat16 hardware does: rounded operands, float32 sums, a rounded result."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func not in (conv2d, linear):
            return func(*args, **kwargs or {})
        named = {name: _rounded(value) for name, value in (kwargs or {}).items()}
        with torch.autocast("cpu", enabled=False):
            return func(*map(_rounded, args), **named).bfloat16()


def in_bfloat16(module: nn.Module, images: Tensor, enabled: bool) -> Tensor:
    device = images.device.type
    emulated = enabled and device == "cpu" and SLOW_ON_THIS_CPU
    with (
        torch.autocast(device, torch.bfloat16, enabled=enabled),
        RoundedFloat32() if emulated else nullcontext(),
    ):
        return module(images)


def _rounded(value: Any) -> Any:
    return value.bfloat16().float() if isinstance(value, Tensor) else value
