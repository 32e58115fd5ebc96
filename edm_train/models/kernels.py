"""Faster ways for a CPU to run some layers. Each equals the plain one up to rounding."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear
from torch.overrides import TorchFunctionMode

LARGEST_SIDE = 2
LEAST_CHANNELS = 256  # With fewer, Python's overhead outweighs the saving.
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


class SmallMapConv(nn.Conv2d):
    """A 3×3 convolution with padding 1 whose output is at most 2×2, as on small images.

    There, most of the kernel falls on zeros, and the library spends longer rearranging the weights
    than using them. A matrix product for each tap of the kernel does neither.
    """

    def forward(self, maps: Tensor) -> Tensor:
        side, stride = maps.shape[2], self.stride[0]
        output_side = (side - 1) // stride + 1
        if output_side > LARGEST_SIDE or maps.shape[3] != side:
            return super().forward(maps)
        cells, taps = _by_position(maps), _by_position(self.weight)
        outputs = list(product(range(output_side), range(output_side)))
        terms = defaultdict(list)
        for (down, across), tap in taps.items():
            sources = {(i, j): (i * stride + down - 1, j * stride + across - 1) for i, j in outputs}
            if inside := {output: cells[at] for output, at in sources.items() if at in cells}:
                products = linear(torch.stack(list(inside.values())), tap)
                for output, term in zip(inside, products.unbind(), strict=True):
                    terms[output].append(term)
        sums = torch.stack([sum(terms[at][1:], terms[at][0]) for at in outputs], dim=1)
        return sums.unflatten(1, (output_side, output_side)).permute(0, 3, 1, 2)


def speed_up_small_maps(module: nn.Module) -> None:
    """Replace each suitable convolution inside `module` by a faster one with the same weights."""
    for name, layer in list(module.named_children()):
        if type(layer) is nn.Conv2d and _is_suitable(layer):
            shape = layer.in_channels, layer.out_channels, 3, layer.stride[0]
            # On the meta device, initialisation draws no random numbers.
            faster = SmallMapConv(*shape, padding=1, bias=False, device="meta")
            faster.weight = layer.weight
            module.register_module(name, faster.train(layer.training))
        else:
            speed_up_small_maps(layer)


def _is_suitable(layer: nn.Conv2d) -> bool:
    return (
        layer.out_channels >= LEAST_CHANNELS
        and (layer.kernel_size, layer.padding, layer.dilation) == ((3, 3), (1, 1), (1, 1))
        and (layer.groups, layer.padding_mode, layer.bias) == (1, "zeros", None)
        and layer.stride[0] == layer.stride[1]
        and not (layer._forward_hooks or layer._forward_pre_hooks)  # A new layer would lose them.
    )


def _by_position(tensor: Tensor) -> dict[tuple[int, ...], Tensor]:
    """The A×B matrix at each position of an A×B×H×W tensor."""
    matrices = tensor.permute(0, 2, 3, 1).flatten(1, 2).unbind(1)
    return dict(zip(product(*map(range, tensor.shape[2:])), matrices, strict=True))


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
