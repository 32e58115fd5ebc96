"""Faster ways for a CPU to run a 3×3 convolution. Each equals the plain one up to rounding."""

import math
from collections import defaultdict
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from edm_train.networks.kernels import CPU

LARGEST_SMALL_SIDE = 2
"""On an output no larger than this, most of the kernel falls on padding, so `_by_taps` pays."""
LEAST_SMALL_CHANNELS = 256
"""With fewer channels, the overhead of `_by_taps` outweighs its saving."""
LEAST_TILED_CHANNELS = 64
"""The same for `_by_tiles`."""
TILES_PAY = CPU == "AVX2"
"""Measured on a Zen 3. With AVX-512, the library's convolutions can outrun its matrix products."""
TILES_PER_CHANNEL = 4
"""Transforming this many at a time keeps them in cache, yet outweighs reading the weights."""


def _along_both_axes(rows: list[list[int]], divisor: int = 1) -> Tensor:
    """The matrix that applies `rows / divisor` to both axes of a flattened square."""
    matrix = torch.tensor(rows, dtype=torch.float64) / divisor
    return torch.kron(matrix, matrix)


# Winograd's F(4, 3) at the points 0, ±1, ±2 and ∞ (Lavin and Gray 2016).
TO_TILE = _along_both_axes(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
TO_KERNEL = _along_both_axes(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], divisor=24
)
FROM_TILE = _along_both_axes(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)


class FastConv(nn.Conv2d):
    """A 3×3 convolution with padding 1, done in whichever way is fastest for the maps' size."""

    def forward(self, maps: Tensor) -> Tensor:
        height, width = maps.shape[2:]
        is_small = height == width <= LARGEST_SMALL_SIDE * self.stride[0]
        if is_small and self.out_channels >= LEAST_SMALL_CHANNELS:
            return self._by_taps(maps)
        return self._by_tiles(maps) if self._suits_tiles(maps) else super().forward(maps)

    def _suits_tiles(self, maps: Tensor) -> bool:
        """Most of the gain is in the backward pass, and bfloat16 is too coarse for the tiles."""
        count, channels, height, width = maps.shape
        is_training = torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
        tiled_area = 16 * math.ceil(height / 4) * math.ceil(width / 4)
        fills_tiles = height * width > tiled_area / 2
        is_large = count * height * width >= channels >= LEAST_TILED_CHANNELS
        return TILES_PAY and is_training and self.stride[0] == 1 and fills_tiles and is_large

    def _by_tiles(self, maps: Tensor) -> Tensor:
        """Winograd's way: each 4×4 tile of the output takes 36 products, instead of 144."""
        count, channels, height, width = maps.shape
        down, across = math.ceil(height / 4), math.ceil(width / 4)  # In tiles.
        outputs = self.out_channels
        to_tile = TO_TILE.to(maps)
        from_tile = FROM_TILE.to(maps)
        kernels = TO_KERNEL.to(maps) @ self.weight.permute(2, 3, 0, 1).reshape(9, -1)
        kernels = kernels.view(36, outputs, channels).mT
        images_at_once = math.ceil(TILES_PER_CHANNEL * channels / (down * across))
        parts = []
        for some in maps.permute(0, 2, 3, 1).split(images_at_once):
            padded = pad(some, (0, 0, 1, 4 * across + 1 - width, 1, 4 * down + 1 - height))
            # Unfolding the pixels' numbers, and not the pixels, gives a much faster gradient.
            places = torch.arange(padded.shape[:3].numel()).view(padded.shape[:3])
            places = places.unfold(1, 6, 4).unfold(2, 6, 4).permute(3, 4, 0, 1, 2).flatten()
            tiles = to_tile @ padded.flatten(0, 2).index_select(0, places).view(36, -1)
            sums = from_tile @ (tiles.view(36, -1, channels) @ kernels).view(36, -1)
            parts.append(sums.view(4, 4, -1, down, across, outputs).permute(2, 3, 0, 4, 1, 5))
        whole = torch.cat(parts).reshape(count, 4 * down, 4 * across, outputs)
        return whole[:, :height, :width].contiguous().permute(0, 3, 1, 2)

    def _by_taps(self, maps: Tensor) -> Tensor:
        """For an output of at most 2×2, as on small images: a matrix product for each tap.

        Most of the kernel falls on zeros there, and the library spends longer rearranging the
        weights than using them.
        """
        stride = self.stride[0]
        output_side = (maps.shape[2] - 1) // stride + 1
        cells = _by_position(maps)
        taps = _by_position(self.weight)
        outputs = list(product(range(output_side), range(output_side)))
        terms = defaultdict(list)
        for (down, across), tap in taps.items():
            sources = {(i, j): (i * stride + down - 1, j * stride + across - 1) for i, j in outputs}
            inside = {output: cells[at] for output, at in sources.items() if at in cells}
            if inside:
                products = linear(torch.stack(list(inside.values())), tap)
                for output, term in zip(inside, products.unbind(), strict=True):
                    terms[output].append(term)
        sums = torch.stack([sum(terms[at][1:], terms[at][0]) for at in outputs], dim=1)
        return sums.unflatten(1, (output_side, output_side)).permute(0, 3, 1, 2)


def speed_up_convolutions(module: nn.Module) -> None:
    """Replace each suitable convolution inside `module` by a faster one with the same weights."""
    for name, layer in list(module.named_children()):
        if type(layer) is nn.Conv2d and _is_suitable(layer):
            shape = layer.in_channels, layer.out_channels, 3, layer.stride[0]
            # On the meta device, initialisation draws no random numbers.
            faster = FastConv(*shape, padding=1, bias=False, device="meta")
            faster.weight = layer.weight
            module.register_module(name, faster.train(layer.training))
        else:
            speed_up_convolutions(layer)


def guard_small_maps(module: nn.Module) -> None:
    """In oneDNN's bfloat16, a map narrower than the stride gives a gradient of random memory.

    Zeros up to the stride avoid that, and are what the layer's own padding would add.
    """

    def widen(layer: Any, inputs: tuple[Tensor]) -> Tensor:
        (maps,) = inputs
        rows = max(layer.stride[0] - maps.shape[2], 0)
        columns = max(layer.stride[1] - maps.shape[3], 0)
        return pad(maps, (0, columns, 0, rows)) if rows or columns else maps

    for layer in module.modules():
        if isinstance(layer, nn.Conv2d) and min(layer.stride) > 1:
            is_centred = layer.padding == tuple(side // 2 for side in layer.kernel_size)
            if is_centred and layer.kernel_size[0] % 2:
                layer.register_forward_pre_hook(widen)


def _is_suitable(layer: nn.Conv2d) -> bool:
    return (
        layer.out_channels >= LEAST_TILED_CHANNELS
        and (layer.kernel_size, layer.padding, layer.dilation) == ((3, 3), (1, 1), (1, 1))
        and (layer.groups, layer.padding_mode, layer.bias) == (1, "zeros", None)
        and layer.stride[0] == layer.stride[1]
        and not (layer._forward_hooks or layer._forward_pre_hooks)  # A new layer would lose them.
    )


def _by_position(tensor: Tensor) -> dict[tuple[int, ...], Tensor]:
    """The A×B matrix at each position of an A×B×H×W tensor."""
    matrices = tensor.permute(0, 2, 3, 1).flatten(1, 2).unbind(1)
    return dict(zip(product(*map(range, tensor.shape[2:])), matrices, strict=True))
