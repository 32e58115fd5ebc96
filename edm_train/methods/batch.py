"""What a method trains on."""

from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """Normalised images, grouped by domain: the sources in order, then any synthetic domain."""

    images: Tensor
    labels: Tensor
    domains: Tensor
    """0..N−1 for the sources, N for the synthetic domain."""
    sizes: tuple[int, ...]
    """Images per group. The synthetic one copies every real image, in the same order."""
    num_sources: int
    """How many groups are real."""
    total_sources: int | None = None
    """N, which exceeds `num_sources` under --domains-per-batch."""

    def __len__(self) -> int:
        return len(self.images)

    @property
    def real(self) -> "Batch":
        return self._groups(0, self.num_sources)

    @property
    def synthetic(self) -> "Batch | None":
        has_one = len(self.sizes) > self.num_sources
        return self._groups(self.num_sources, len(self.sizes)) if has_one else None

    def groups(self) -> list["Batch"]:
        """One batch per domain, the synthetic one included."""
        return [self._groups(index, index + 1) for index in range(len(self.sizes))]

    def with_synthetic(self, images: Tensor) -> "Batch":
        """Append a copy of every image as one more domain."""
        label = self.total_sources or self.num_sources
        return Batch(
            torch.cat([self.images, images]),
            self.labels.repeat(2),
            torch.cat([self.domains, torch.full_like(self.domains, label)]),
            (*self.sizes, len(images)),
            self.num_sources,
            self.total_sources,
        )

    def _groups(self, first: int, end: int) -> "Batch":
        edges = [0, *accumulate(self.sizes)]
        rows = slice(edges[first], edges[end])
        sources = max(min(end, self.num_sources) - first, 0)
        sizes = self.sizes[first:end]
        columns = self.images[rows], self.labels[rows], self.domains[rows]
        return Batch(*columns, sizes, sources, self.total_sources)
