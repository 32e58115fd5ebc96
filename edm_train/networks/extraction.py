"""A network's features of images: from memory, from the cache, or computed.

Every command gets its features from `Extractor`, so they all agree, and all are as fast.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from edm_train.base.cache import cached_rows, digest, one_ahead, weights_digest
from edm_train.base.devices import unrounded, upload
from edm_train.base.errors import InputError
from edm_train.base.precision import Precision
from edm_train.data.images.batches import batch_size_for
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.data.images.store import ImageStore
from edm_train.networks import runtime
from edm_train.networks.classifier import Architecture, Network, classifiers, empty_network

BATCHES_PER_PIECE = 2
"""A piece is decoded while the one before it is encoded, and is then stored."""
CONVERSION_PIXELS = 100 * 224**2
"""On about this many, OpenVINO saves as much time as converting a backbone takes."""
KEPT_CONVERSIONS = 2
"""In memory: a run's network and that of the run which it started from, or two encoders."""

Alteration = Callable[[Tensor, np.ndarray], Tensor]
"""From normalised images, and their places among all, to altered images."""

_conversions: dict[str, runtime.Converted] = {}
_tables: WeakKeyDictionary[ImageStore, dict[str, tuple[np.ndarray, np.ndarray]]]
_tables = WeakKeyDictionary()
"""For each store and cache key: a row of features for every image, and which rows are filled."""


@dataclass(frozen=True, eq=False)
class Images:
    """Some rows of a catalog, as a model sees them."""

    rows: np.ndarray
    digests: np.ndarray
    views: Callable[[np.ndarray], np.ndarray]
    """From places in `rows` to n×S×S×3 bytes. Images with cached features are never asked for."""
    preprocessing: Preprocessing
    store: ImageStore | None = None

    @classmethod
    def of(cls, store: ImageStore, rows: np.ndarray) -> Self:
        def views(places: np.ndarray) -> np.ndarray:
            return store.views(rows[places])

        return cls(rows, store.digests[rows], views, store.preprocessing, store)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, places: np.ndarray) -> Self:
        def views(some: np.ndarray) -> np.ndarray:
            return self.views(places[some])

        return replace(self, rows=self.rows[places], digests=self.digests[places], views=views)


@dataclass(frozen=True, eq=False)
class Extractor:
    """The slow part of a network: its frozen encoder, or else all that comes before its head."""

    architecture: Architecture
    device: torch.device
    network: Network | None = None
    """In evaluation mode. A frozen encoder needs none."""
    is_final: bool = True
    """False while the backbone is being trained. It then runs in float32, and nothing is cached."""

    @classmethod
    def of(cls, network: Network, is_final: bool = True) -> Self:
        device = next(network.parameters()).device
        architecture = network.architecture
        return cls(architecture, device, network, is_final or architecture.encoder is not None)

    @cached_property
    def precision(self) -> Precision:
        """The architecture's, unless this device lacks it."""
        wanted = self.architecture.precision if self.is_final else "float32"
        return runtime.inference_precision(wanted, self.architecture.backbone, self.device)

    @cached_property
    def in_float32(self) -> Self:
        if self.precision == "float32":
            return self
        return replace(self, architecture=replace(self.architecture, precision="float32"))

    @property
    def width(self) -> int:
        if encoder := self.architecture.encoder:
            return encoder.width
        assert self.network is not None
        return sum(member.head.in_features for member in classifiers(self.network))

    def __call__(self, images: Tensor) -> Tensor:
        """A row for each normalised image, computed afresh."""
        return torch.cat([*map(self._forward, self._batches(images))])

    def extract(self, images: Images, advance: Callable[[int], None] | None = None) -> np.ndarray:
        """A row for each image. Without a `console.progress` callback, it shows its own."""
        if not self.is_final:
            return self._uncached(images, advance or (lambda count: None))
        if images.store is not None and self.architecture.encoder:
            found = self.table(images.store, images.rows)[images.rows]
        else:
            found = self.cached(images)
        if advance:
            advance(len(images))
        return found

    def table(self, store: ImageStore, rows: np.ndarray) -> np.ndarray:
        """One row for each image of the store, of which at least `rows` are filled in."""
        tables = _tables.setdefault(store, {})
        key = self.key(store.preprocessing)
        if key not in tables:
            count = len(store.catalog)
            tables[key] = np.zeros((count, self.width), np.float32), np.zeros(count, bool)
        table, is_filled = tables[key]
        missing = np.unique(rows[~is_filled[rows]])
        if len(missing):
            table[missing] = self.cached(Images.of(store, missing))
            is_filled[missing] = True
        return table

    def cached(
        self, images: Images, alter: Alteration | None = None, variant: object = None
    ) -> np.ndarray:
        """A row for each image, by way of the cache. `variant` names what `alter` does."""

        def compute(places: np.ndarray, views: np.ndarray) -> np.ndarray:
            inputs = self._normalised(images, views)
            with unrounded():
                inputs = alter(inputs, places) if alter else inputs
            features = self(inputs).cpu().numpy()
            if not np.isfinite(features).all():
                name = self.architecture.backbone
                raise InputError(f"{name} gives NaN or infinite features. Check its weights.")
            return features

        key = self.key(images.preprocessing, variant)
        label = "Extracting features"
        return cached_rows(
            key, images.digests, self.width, images.views, compute, label, self._piece_size
        )

    def key(self, preprocessing: Preprocessing, variant: object = None) -> str:
        """All that decides an image's features, but for the image."""
        return digest(self._identity, self.precision, preprocessing.key, variant)

    def _uncached(self, images: Images, advance: Callable[[int], None]) -> np.ndarray:
        starts = range(self._piece_size, len(images), self._piece_size)
        assert self.network is not None
        is_worth_converting = len(images) * self.architecture.image_size**2 > CONVERSION_PIXELS
        forward = self._forward if is_worth_converting else runtime.in_torch(self.network.features)
        found: list[Tensor] = []
        for _, views in one_ahead(images.views, np.split(np.arange(len(images)), starts)):
            found += map(forward, self._batches(self._normalised(images, views)))
            advance(len(views))
        return torch.cat(found).cpu().numpy()

    def _batches(self, images: Tensor) -> tuple[Tensor, ...]:
        return images.split(batch_size_for(self.architecture.image_size, self.device))

    def _normalised(self, images: Images, views: np.ndarray) -> Tensor:
        return images.preprocessing.normalise_pixels(upload(views, self.device))

    @property
    def _piece_size(self) -> int:
        return BATCHES_PER_PIECE * batch_size_for(self.architecture.image_size, self.device)

    @cached_property
    def _identity(self) -> str:
        """Of the layers and their weights, so that runs which differ only in the head share it."""
        architecture = self.architecture
        if encoder := architecture.encoder:
            return digest(encoder.backbone, encoder.digest, encoder.mean_patch, encoder.image_size)
        assert self.network is not None
        members = classifiers(self.network)
        parts = [part for member in members for part in (member.backbone, member.neck) if part]
        layers = replace(architecture, num_classes=0, precision="float32")
        return digest(layers, *map(weights_digest, parts))

    @cached_property
    def _forward(self) -> runtime.Forward:
        architecture = self.architecture
        if runtime.uses_openvino(architecture.backbone, self.device):
            return self._converted().forward(self.precision)
        if architecture.encoder:
            return runtime.in_torch(architecture.encoder.module(self.device))
        assert self.network is not None
        return runtime.in_torch(self.network.features)

    def _converted(self) -> runtime.Converted:
        architecture = self.architecture
        key = self._identity
        if key not in _conversions:
            build: Callable[[], nn.Module]
            if architecture.encoder:
                build = partial(architecture.encoder.module, self.device)
            else:
                assert self.network is not None
                state = self.network.state_dict()
                weights = {name: tensor.clone() for name, tensor in state.items()}
                build = partial(Features, architecture, weights)
            stored_as = key if self.is_final else None
            _conversions[key] = runtime.Converted(build, architecture.image_size, stored_as)
        converted = _conversions[key]
        for oldest in [*_conversions][:-KEPT_CONVERSIONS]:
            del _conversions[oldest]
        return converted


class Features(nn.Module):
    """A network up to its head, built anew so that it has none of training's hooks and layers."""

    def __init__(self, architecture: Architecture, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.network = empty_network(architecture)
        self.network.load_state_dict(weights)
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return self.network.features(images)
