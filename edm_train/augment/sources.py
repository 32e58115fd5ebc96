"""What an augmentation may know about the source domains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from edm_train.augment.styles import image_styles, pooled_style
from edm_train.data.run_data import Sources, view_batches
from edm_train.devices import upload
from edm_train.models.preprocessing import Preprocessing

STYLE_IMAGES, STYLE_BATCH = 512, 64


@dataclass(eq=False)
class SourceImages:
    """The sources' training images. Nothing is read until it is asked for."""

    rows: Sequence[np.ndarray]
    """Each source's rows."""
    read: Callable[[np.ndarray], Tensor]
    """The normalised, un-augmented images of some rows."""
    preprocessing: Preprocessing

    @classmethod
    def of(cls, sources: Sources, device: torch.device) -> Self:
        def read(rows: np.ndarray) -> Tensor:
            return torch.cat(list(view_batches(sources.store, rows, device)))

        return cls([part.rows for part in sources.train], read, sources.store.preprocessing)

    def __len__(self) -> int:
        return len(self.rows)

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """`count` images in [0, 1], each from a random source."""
        rows = [rng.choice(self.rows[source]) for source in rng.integers(len(self), size=count)]
        return self.to_unit_range(self.read(np.array(rows)))

    @cached_property
    def styles(self) -> np.ndarray:
        """N × 2C: each source's channel means and then deviations, after normalisation."""
        return np.stack([self._style(rows) for rows in self.rows])

    def _style(self, rows: np.ndarray) -> np.ndarray:
        rows = rows[:: -(-len(rows) // STYLE_IMAGES)]
        batches = np.split(rows, range(STYLE_BATCH, len(rows), STYLE_BATCH))
        return pooled_style(torch.cat([image_styles(self.read(b)) for b in batches]).cpu().numpy())

    def to_unit_range(self, normalised: Tensor) -> Tensor:
        statistics = torch.tensor([self.preprocessing.mean, self.preprocessing.std])
        mean, std = upload(statistics[..., None, None], normalised.device)
        return (normalised * std + mean).clamp_(0, 1)
