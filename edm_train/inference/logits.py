"""Running a network over many images: those of a store, or new ones straight from their files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from edm_train.console import progress
from edm_train.data import decode
from edm_train.data.catalog import Catalog
from edm_train.data.partition import Part
from edm_train.data.run_data import batch_size_for
from edm_train.data.store import DIGEST_BYTES, ImageStore, file_digest, map_rows
from edm_train.devices import upload
from edm_train.frozen.extraction import FEATURES_PER_BATCH, cached_features, input_batches
from edm_train.models.networks import Network
from edm_train.models.preprocessing import unit_range

if TYPE_CHECKING:
    from edm_train.model import Model

IMAGES_IN_MEMORY = 512


class Images(NamedTuple):
    """Some rows of a catalog, as a model sees them."""

    rows: np.ndarray
    digests: np.ndarray
    views: Callable[[np.ndarray], np.ndarray]
    """From places in `rows` to n×S×S×3 bytes. Images with cached features are never asked for."""

    @classmethod
    def of(cls, store: ImageStore, rows: np.ndarray) -> "Images":
        return cls(rows, store.digests[rows], lambda places: store.views(rows[places]))


def with_pixel_range(model: "Model", pixel_range: decode.PixelRange | None) -> "Model":
    """For deep images from another camera than the run's."""
    decode.check_range(pixel_range)
    if pixel_range is None:
        return model
    return replace(model, preprocessing=replace(model.preprocessing, pixel_range=pixel_range))


def read_images(
    model: "Model", catalog: Catalog, errors: dict[int, str], label: str
) -> Iterator[Images]:
    """The readable images, a few hundred at a time. Each other row is explained in `errors`.

    Unlike a store this writes nothing, since a new image is seldom seen twice.
    """
    preprocessing, count = model.preprocessing, len(catalog)
    digests = np.zeros((count, DIGEST_BYTES), np.uint8)
    levels = np.full((count, len(decode.Levels())), np.nan, np.float32)

    def view(row: int) -> np.ndarray | None:
        try:
            encoded = catalog.files.read(row)
            image, levels[row] = decode.decode_with_levels(encoded, preprocessing.scale)
        except (decode.UndecodableError, OSError) as error:
            errors[row] = f"Cannot read {catalog.names[row]}: {decode.reason(error)}."
            return None
        digests[row] = list(file_digest(encoded))
        return preprocessing.view(image)

    with progress(label, count) as advance:
        for rows in _pieces(np.arange(count), IMAGES_IN_MEMORY):
            views = [pixels for pixels in map_rows(view, rows) if pixels is not None]
            if views:
                readable = rows[[row not in errors for row in rows]]
                yield Images(readable, digests[readable], np.stack(views).__getitem__)
            advance(len(rows))
    decode.check_levels(catalog, levels, preprocessing.scale)


@torch.no_grad()
def outputs(
    model: "Model", images: Images, advance: Callable[[int], None] = lambda count: None
) -> tuple[np.ndarray, np.ndarray]:
    """Features and calibrated logits. `advance` is a `console.progress` callback."""
    network, preprocessing, device = model.network, model.preprocessing, model.device

    def batches(places: np.ndarray) -> Iterator[Tensor]:
        for some in _pieces(places, batch_size_for(preprocessing.image_size, device)):
            yield preprocessing.normalise(unit_range(upload(images.views(some), device)))

    inputs = batches(np.arange(len(images.rows)))
    if encoder := model.architecture.encoder:
        encoded = cached_features(encoder, preprocessing, images.digests, batches)
        inputs = (upload(some, device) for some in _pieces(encoded, FEATURES_PER_BATCH))
    features = map_images(network.features, inputs, advance)
    return features, network.logits(upload(features, device)).cpu().numpy()


def part_logits(
    network: Network, store: ImageStore, parts: Sequence[Part], label: str = "Evaluating"
) -> list[np.ndarray]:
    """The logits of each part, during training. Leaves `network` in evaluation mode."""
    network.eval()
    device = next(network.parameters()).device
    with progress(label, sum(map(len, parts))) as advance:
        encoder = network.architecture.encoder
        inputs = (input_batches(encoder, store, part.rows, device) for part in parts)
        return [map_images(network, batches, advance) for batches in inputs]


@torch.no_grad()
def map_images(
    function: Callable[[Tensor], Tensor], batches: Iterable[Tensor], advance: Callable[[int], None]
) -> np.ndarray:
    results = []
    for images in batches:
        results.append(function(images))
        advance(len(images))
    return torch.cat(results).cpu().numpy()


def _pieces(array: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(array, range(size, len(array), size))
