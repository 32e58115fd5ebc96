"""A network's answers for many images: those of a store, or new ones straight from their files.

bfloat16 is twice as fast as float32, but changes the answer for up to a few images in a hundred.
Those are close calls, so `answers` finds the close calls and repeats them in float32.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch

from edm_train.base.cache import one_ahead
from edm_train.base.console import progress
from edm_train.base.devices import unrounded, upload
from edm_train.data.catalog import Catalog
from edm_train.data.images import decode, depths
from edm_train.data.images.store import DIGEST_BYTES, file_digest, map_rows
from edm_train.networks.extraction import Extractor, Images
from edm_train.run.trained import Run, TrainedRun

IMAGES_IN_MEMORY = 256
"""New images are decoded this many at a time, to bound memory. Set by hand."""
FEATURES_PER_BATCH = 4_096
"""Rows that pass through a head at once, to bound memory. Set by hand."""
ROUNDING_SAMPLE = 24
"""Images that are run in both precisions, to learn how far rounding moves a logit. Set by hand."""
CLOSE_CALL_DEVIATIONS = 2
"""A close call is a lead within this many standard deviations of the rounding error. If that error
is normal, this finds all but 2% of the answers that rounding changed."""

Rule = Callable[[np.ndarray], np.ndarray]
"""From logits to a decision about each image, such as whether to refer it."""


def with_pixel_range(model: Run, pixel_range: decode.PixelRange | None) -> Run:
    """For deep images from another camera than the run's."""
    decode.check_range(pixel_range)
    if pixel_range is None:
        return model
    return replace(model, preprocessing=replace(model.preprocessing, pixel_range=pixel_range))


def read_images(
    model: TrainedRun, catalog: Catalog, errors: dict[int, str], label: str
) -> Iterator[Images]:
    """The readable images, a few hundred at a time. Each other row is explained in `errors`.

    Unlike a store this writes nothing, since a new image is seldom seen twice.
    """
    preprocessing = model.preprocessing
    count = len(catalog)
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

    def readable_views(rows: np.ndarray) -> list[np.ndarray]:
        return [pixels for pixels in map_rows(view, rows) if pixels is not None]

    with progress(label, count) as advance:
        for rows, views in one_ahead(readable_views, _pieces(np.arange(count), IMAGES_IN_MEMORY)):
            if views:
                readable = rows[[row not in errors for row in rows]]
                pixels = np.stack(views)
                yield Images(readable, digests[readable], pixels.__getitem__, preprocessing)
            advance(len(rows))
    depths.check_levels(catalog, levels, preprocessing.scale)


def outputs(
    extractor: Extractor, images: Images, advance: Callable[[int], None] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The features and logits of the extractor's network, in the extractor's precision."""
    network = extractor.network
    assert network is not None
    extracted = extractor.extract(images, advance)
    features = []
    logits = []
    with torch.no_grad(), unrounded():
        for piece in _pieces(extracted, FEATURES_PER_BATCH):
            rows = upload(piece, extractor.device)
            features.append(network.features(rows) if network.architecture.encoder else rows)
            logits.append(network.logits(features[-1]))
    return torch.cat(features).cpu().numpy(), torch.cat(logits).cpu().numpy()


def answers(
    extractor: Extractor,
    images: Images,
    close_call: float | None,
    *rules: Rule,
    advance: Callable[[int], None] | None = None,
) -> np.ndarray:
    """Logits whose class, and whose decision under each of `rules`, are those of float32.

    An image is repeated in float32 if moving its best logit by `close_call` would change either.
    """
    if close_call is None or extractor.precision == "float32":
        return outputs(extractor.in_float32, images, advance)[1]
    _, logits = outputs(extractor, images, advance)
    nudge = np.zeros_like(logits)
    nudge[np.arange(len(logits)), logits.argmax(axis=1)] = close_call
    higher = logits + nudge
    lower = logits - nudge
    is_close = higher.argmax(axis=1) != lower.argmax(axis=1)
    for rule in rules:
        is_close |= rule(higher) != rule(lower)
    if is_close.any():
        _, logits[is_close] = outputs(extractor.in_float32, images.take(np.flatnonzero(is_close)))
    return logits


def measure_close_call(extractor: Extractor, images: Images) -> float:
    """The lead of the best logit over the next that the extractor's rounding could overturn."""
    if extractor.precision == "float32":
        return 0.0
    places = np.unique(np.linspace(0, len(images) - 1, ROUNDING_SAMPLE).astype(int))
    _, rounded = outputs(extractor, images.take(places))
    _, exact = outputs(extractor.in_float32, images.take(places))
    best_two = exact.argsort(axis=1)[:, -2:]
    errors_of_lead = np.diff(np.take_along_axis(rounded - exact, best_two, axis=1))
    return CLOSE_CALL_DEVIATIONS * float(np.sqrt(np.mean(errors_of_lead**2)))


def _pieces(array: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(array, range(size, len(array), size))
