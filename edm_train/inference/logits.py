"""Running a network over many images."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from edm_train.console import progress
from edm_train.data.partition import Part
from edm_train.data.store import ImageStore
from edm_train.frozen.extraction import input_batches
from edm_train.models.networks import Network


@torch.no_grad()
def map_images(
    function: Callable[[Tensor], Tensor],
    batches: Iterable[Tensor],
    advance: Callable[[int], None] = lambda images: None,
) -> np.ndarray:
    """`function` of every batch, joined. `advance` is a `console.progress` callback."""
    outputs = []
    for images in batches:
        outputs.append(function(images))
        advance(len(images))
    return torch.cat(outputs).cpu().numpy()


def part_logits(
    network: Network, store: ImageStore, parts: Sequence[Part], label: str = "Evaluating"
) -> list[np.ndarray]:
    """The logits of each part. Leaves `network` in evaluation mode."""
    network.eval()
    device = next(network.parameters()).device
    with progress(label, sum(map(len, parts))) as advance:
        encoder = network.architecture.encoder
        inputs = (input_batches(encoder, store, part.rows, device) for part in parts)
        return [map_images(network, batches, advance) for batches in inputs]
