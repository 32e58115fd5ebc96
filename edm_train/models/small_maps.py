"""Faster CPU convolutions where the output is at most 2×2, as on small images.

There, most of a padded kernel falls on zeros, and the library spends longer rearranging the
weights than using them. A matrix product for each tap of the kernel does neither.
"""

from collections import defaultdict
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

LARGEST_SIDE = 2
LEAST_CHANNELS = 256  # With fewer, Python's overhead outweighs the saving.


class SmallMapConv(nn.Conv2d):
    """A 3×3 convolution with padding 1, equal to its parent up to rounding."""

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
