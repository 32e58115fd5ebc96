"""Weight averaging. Neither kind feeds back into training."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

Weights = dict[str, Tensor]

SWAD_START_SEGMENTS = 3
"""The optimum patience N_s of Cha et al. (2021), at their default."""
SWAD_PATIENCE = 6
"""Their overfit patience N_e."""
SWAD_TOLERANCE = 1.3
"""Their tolerance rate r."""


def snapshot(module: nn.Module) -> Weights:
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


class EMA(nn.Module):
    """θ̄ ← dθ̄ + (1−d)θ from the first step's weights on, BatchNorm's statistics included."""

    def __init__(self, shadow: nn.Module, decay: float) -> None:
        super().__init__()
        self.shadow = shadow
        self.decay = decay
        self._blend = get_ema_multi_avg_fn(decay)

    def update(self, network: nn.Module, is_first: bool) -> None:
        if is_first:
            self.shadow.load_state_dict(network.state_dict())
        else:
            self._blend(_floats(self.shadow), _floats(network), None)


def _floats(module: nn.Module) -> list[Tensor]:
    return [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]


class SWAD:
    """The mean of every step's parameters over a valley of validation loss (Cha et al. 2021).

    Steps are grouped in segments. The valley starts at the first segment whose loss is no larger
    than the next two, and ends before six in a row exceed 1.3 times the mean of those three.
    Each of `sums` is one flat vector of parameters, with the number of its steps appended.
    """

    def __init__(self) -> None:
        self.sums: Weights = {}

    def update(self, parameters: Iterable[Tensor]) -> None:
        flat = [parameter.detach().flatten() for parameter in parameters]
        self._add("segment", torch.cat([*flat, flat[0].new_ones(1)]))

    def end_segment(self, losses: list[float]) -> None:
        """`losses` has the validation loss at the end of every segment, this one last."""
        self.sums[str(len(losses) - 1)] = self.sums.pop("segment")
        valley = find_valley(losses)
        # Only the last few segments can still join or leave the valley. The rest are merged.
        for index in sorted(int(name) for name in self.sums if name.isdecimal()):
            if index < len(losses) - SWAD_PATIENCE:
                segment = self.sums.pop(str(index))
                if index in valley:
                    self._add("settled", segment)

    def average(self, losses: list[float]) -> Tensor:
        """The flat mean over the valley, or over the last segment if there is none."""
        valley = find_valley(losses) or range(len(losses) - 1, len(losses))
        names = ["settled", *map(str, valley)]
        total = torch.stack([self.sums[name] for name in names if name in self.sums]).sum(0)
        return total[:-1] / total[-1]

    def state_dict(self) -> Weights:
        return self.sums

    def load_state_dict(self, stored: Mapping[str, Tensor]) -> None:
        self.sums = dict(stored)

    def _add(self, name: str, weights: Tensor) -> None:
        self.sums[name] = weights + self.sums.get(name, 0)


def find_valley(losses: list[float]) -> range:
    """The segments that SWAD averages; empty while no start has been found."""
    for start in range(len(losses) - SWAD_START_SEGMENTS + 1):
        opening = losses[start : start + SWAD_START_SEGMENTS]
        if opening[0] <= min(opening):
            threshold = SWAD_TOLERANCE * sum(opening) / len(opening)
            for end in range(start, len(losses) - SWAD_PATIENCE + 1):
                if min(losses[end : end + SWAD_PATIENCE]) > threshold:
                    return range(start, end)
            return range(start, len(losses))
    return range(0)


@torch.no_grad()
def set_parameters(network: nn.Module, flat: Tensor) -> None:
    parameters = list(network.parameters())
    pieces = flat.split([parameter.numel() for parameter in parameters])
    for parameter, values in zip(parameters, pieces, strict=True):
        parameter.copy_(values.view(parameter.shape))


@torch.no_grad()
def recompute_batchnorm(network: nn.Module, batches: Iterable[Tensor]) -> None:
    """Averaged weights need statistics of their own. Frozen layers keep theirs."""
    layers = [
        layer
        for layer in network.modules()
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.training
    ]
    for layer in layers:
        layer.reset_running_stats()
        layer.momentum = None
    for images in batches:
        network(images)
