"""What the methods that blend samples have in common."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from edm_train.devices import upload
from edm_train.methods.batch import Batch


def with_synthetic_parts(batch: Batch, rng: np.random.Generator) -> Iterator[Batch]:
    """One batch per source: the real images, with a different random share of any synthetic ones.

    The synthetic domain is as large as all the sources together; a share is as large as one.
    """
    real = len(batch.real)
    if real == len(batch):
        yield from [batch] * batch.num_sources
        return
    for part in np.array_split(real + rng.permutation(len(batch) - real), batch.num_sources):
        rows = upload(np.concatenate([np.arange(real), part]), batch.images.device)
        sizes = (*batch.real.sizes, len(part))
        images, labels, domains = batch.images[rows], batch.labels[rows], batch.domains[rows]
        yield Batch(images, labels, domains, sizes, batch.num_sources)


def random_rows(batch: Batch, domains: np.ndarray, rng: np.random.Generator) -> Tensor:
    """The position in `batch` of one random image from each of `domains`."""
    sizes = np.array(batch.sizes)
    starts = sizes.cumsum() - sizes
    return upload(starts[domains] + rng.integers(sizes[domains]), batch.images.device)


def soft_labels(batch: Batch, num_classes: int) -> Tensor:
    classes = torch.arange(num_classes, device=batch.labels.device)
    return (batch.labels[:, None] == classes).to(batch.images.dtype)


def blend(own: Tensor, other: Tensor, own_share: np.ndarray) -> Tensor:
    """λ·own + (1−λ)·other, with one λ for each row."""
    share = upload(own_share, own.device).to(own.dtype)
    return torch.lerp(other, own, share.reshape(-1, *[1] * (own.ndim - 1)))
