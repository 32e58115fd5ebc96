"""Faster ways for a CPU to run some layers. Each equals the plain one up to rounding."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear
from torch.overrides import TorchFunctionMode

from edm_train.base.devices import products_in_tf32, unrounded
from edm_train.base.precision import Arithmetic

CPU = torch.backends.cpu.get_cpu_capability()
# oneDNN has no bfloat16 kernels for AVX2, and torch's own are ten times slower than float32.
SLOW_ON_THIS_CPU = CPU == "AVX2"
MATRIX_SIDE = {"cpu": 1_024, "cuda": 8_192}
"""Large enough for a product to run at the device's peak rate."""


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
    """`module(images)` under autocast, if `enabled`."""
    device = images.device.type
    emulated = enabled and device == "cpu" and SLOW_ON_THIS_CPU
    with (
        # Inside any other autocast block, the cache would keep the first step's weights for ever.
        torch.autocast(device, torch.bfloat16, enabled=enabled, cache_enabled=False),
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


@torch.no_grad()
def machine_gflops(device: torch.device, arithmetic: Arithmetic) -> float:
    """The best rate of a few products of large matrices."""
    side = MATRIX_SIDE[device.type]
    is_native = arithmetic == "bfloat16" and not (device.type == "cpu" and SLOW_ON_THIS_CPU)
    matrix = torch.ones(side, side, device=device, dtype=torch.bfloat16 if is_native else None)
    seconds = []
    with products_in_tf32() if arithmetic == "tf32" else unrounded(), fast_linear():
        for _ in range(5):
            start = time.perf_counter()
            linear(matrix, matrix)[0, 0].item()  # Reading a value waits for a GPU.
            seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds) / 1e9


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
