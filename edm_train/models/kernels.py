"""Faster ways for a CPU to run some layers. Each equals the plain one up to rounding."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear
from torch.overrides import TorchFunctionMode

CPU = torch.backends.cpu.get_cpu_capability()
# oneDNN has no bfloat16 kernels for AVX2, and torch's own are ten times slower than float32.
SLOW_ON_THIS_CPU = CPU == "AVX2"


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


def fast_linear() -> AbstractContextManager[Any]:
    """For passes without gradients: linear layers through the library that is faster here.

    With AVX-512 that is oneDNN, twice as fast as torch's default on a Zen 5. With AVX2, on a Zen 3,
    it is a fifth slower.
    """
    return OneDnnLinear() if CPU == "AVX512" else nullcontext()


class OneDnnLinear(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is linear and not kwargs and _is_supported(*args[:2]):
            return linear(args[0].to_mkldnn(), *args[1:]).to_dense()
        return func(*args, **kwargs or {})


def _is_supported(inputs: torch.Tensor, weight: torch.Tensor) -> bool:
    is_float32 = inputs.dtype == weight.dtype == torch.float32
    is_plain = inputs.is_cpu and not torch.is_autocast_enabled("cpu")
    return torch.backends.mkldnn.is_available() and is_plain and is_float32
