"""A subject's images by row, and what a model makes of any images."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from edm_train.augment import SourceImages
from edm_train.augment.edm import image_styles
from edm_train.base.cache import cached, digest
from edm_train.base.console import progress
from edm_train.base.devices import unrounded
from edm_train.base.errors import InputError, UnavailableError
from edm_train.data.images.batches import batch_size_for
from edm_train.data.images.preprocessing import Preprocessing

BLOCK_IMAGES = 128
"""About this many images are in memory at a time. Set by hand."""
NO_ROWS = np.arange(0)
"""For a cached result that depends on none of the subject's images."""


@dataclass(eq=False)
class Pictures:
    """A subject's images, by row, and the model's features of any images."""

    tensor: Callable[[np.ndarray], Tensor]
    """Normalised and un-augmented, on the model's device."""
    preprocessing: Callable[[], Preprocessing]
    featurize: Callable[[Tensor], Tensor] | None = None
    read_whole: Callable[[int], Image.Image] | None = None
    digests: np.ndarray | None = None
    """Without them, results are kept in memory and not on disk."""
    weights: str = ""
    """A digest of the model."""
    may_compute: bool = True
    """If not, `remember` gives only what is cached already."""
    _memory: dict[str, np.ndarray] = field(default_factory=dict, repr=False)

    def pixels(self, rows: np.ndarray) -> np.ndarray:
        """As the model sees them: n × H × W × 3 bytes."""
        return self.as_pixels(self.tensor(rows))

    def as_pixels(self, normalised: Tensor) -> np.ndarray:
        unit = SourceImages([], self.tensor, self.preprocessing()).to_unit_range(normalised)
        rgb = (255 * unit).round().byte().expand(-1, 3, -1, -1)
        return rgb.permute(0, 2, 3, 1).cpu().numpy()

    def original(self, row: int) -> Image.Image:
        """The whole picture, decoded as it is for the model."""
        if self.read_whole is None:
            return Image.fromarray(self.pixels(np.array([row]))[0])
        return self.read_whole(row)

    def remember(
        self, rows: np.ndarray, compute: Callable[[], np.ndarray], *settings: object
    ) -> np.ndarray:
        """`compute()`, which may depend only on the model, those rows' images and `settings`."""

        def if_allowed() -> np.ndarray:
            if not self.may_compute:
                raise UnavailableError(
                    "This needs new passes through the network: `full` allows them."
                )
            return compute()

        return self.cached(rows, if_allowed, self.weights, *settings)

    def cached(
        self, rows: np.ndarray, compute: Callable[[], np.ndarray], *key: object
    ) -> np.ndarray:
        """`compute()`, which may depend only on those rows' images and `key`."""
        if self.digests is not None:
            key = self.preprocessing(), self.digests[rows], *key
            return cached(digest(*key), unrounded()(compute))
        name = digest(rows, *key)
        if name not in self._memory:
            self._memory[name] = compute()
        return self._memory[name]

    def features(self, rows: np.ndarray) -> np.ndarray:
        return self._measure(rows, self.run, "features")

    def styles(self, rows: np.ndarray) -> np.ndarray:
        def measure(images: Tensor) -> np.ndarray:
            return image_styles(images).float().cpu().numpy()

        return self.cached(rows, partial(self._measure, rows, measure, "styles"), "style")

    def _measure(
        self, rows: np.ndarray, measure: Callable[[Tensor], np.ndarray], what: str
    ) -> np.ndarray:
        found = []
        with progress(f"Measuring {what}", len(rows)) as advance:
            for block in blocks(rows):
                found.append(measure(self.tensor(block)))
                advance(len(block))
        return np.concatenate(found)

    @torch.no_grad()
    def run(self, images: Tensor) -> np.ndarray:
        """The model's features of any normalised images, computed afresh."""
        if self.featurize is None:
            raise UnavailableError("Without a model there is only style space. Give `ckpt`.")
        device = torch.device("cuda" if images.is_cuda else "cpu")
        batches = images.split(batch_size_for(images.shape[-1], device))
        outputs = [torch.as_tensor(self.featurize(batch)) for batch in batches]
        pairs = zip(outputs, batches, strict=True)
        if any(output.ndim != 2 or len(output) != len(batch) for output, batch in pairs):
            raise InputError(
                f"The featurizer turned {len(batches[0])} images into shape "
                f"{tuple(outputs[0].shape)}. It must return one row for each image."
            )
        features = torch.cat(outputs).float().cpu()
        if not features.isfinite().all():
            raise InputError(
                "The model gives features that are NaN or infinite. Check its weights and the "
                "images' normalisation."
            )
        return features.numpy()


def blocks(rows: np.ndarray) -> list[np.ndarray]:
    """`rows` cut along its first axis, so that few images are in memory at a time."""
    step = max(BLOCK_IMAGES // rows[0].size, 1)
    return np.split(rows, range(step, len(rows), step))
