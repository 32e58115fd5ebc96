"""`predict`: class names for new images. It needs no training data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from edm_train.console import progress
from edm_train.data.catalog import Catalog
from edm_train.data.discover import open_images
from edm_train.data.run_data import batch_size_for, warn_of_problems
from edm_train.data.store import ImageStore, map_rows, read_image
from edm_train.devices import upload
from edm_train.errors import InputError
from edm_train.frozen.encoder import Encoder
from edm_train.frozen.extraction import encoded
from edm_train.inference.scores import confidence
from edm_train.models.preprocessing import Preprocessing, unit_range
from edm_train.runs.checkpoint import load_checkpoint

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str | None
    """A class name; "unknown" if the confidence is below the threshold; None if unreadable."""
    confidence: float | None = None
    """The largest softmax probability, which is not calibrated."""
    nearest: str | None = None
    """The most probable class, even when the answer is "unknown"."""
    error: str | None = None


@torch.no_grad()
def predict(
    ckpt: str | Path,
    paths: Sequence[str | Path],
    threshold: float | None = None,
    device: str = "auto",
) -> list[Prediction]:
    """Classify image files, and the images in folders. An unreadable one stops no other.

    Answers follow the order of `paths`, with one for each distinct image.
    `threshold` defaults to an open-set run's own, and to never answering "unknown" otherwise.
    """
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"The threshold is a confidence between 0 and 1, not {threshold}.")
    checkpoint = load_checkpoint(ckpt, device)
    threshold = (checkpoint.selection.threshold or 0) if threshold is None else threshold
    catalog = open_images([Path(path) for path in paths], "images")
    warn_of_problems(catalog)
    device_used = next(checkpoint.network.parameters()).device
    if encoder := checkpoint.architecture.encoder:
        batches = _feature_batches(catalog, checkpoint.preprocessing, device_used, encoder)
    else:
        batches = _image_batches(catalog, checkpoint.preprocessing, device_used)
    answers: dict[int, Prediction] = {}
    for rows, inputs, errors in batches:
        answers |= {row: Prediction(catalog.names[row], None, error=errors[row]) for row in errors}
        if inputs is None:
            continue
        logits = checkpoint.network(inputs).cpu().numpy()
        for row, top, sure in zip(rows, logits.argmax(1), confidence(logits), strict=True):
            nearest = checkpoint.task.classes[top]
            label = UNKNOWN if sure < threshold else nearest
            answers[row] = Prediction(catalog.names[row], label, float(sure), nearest)
    return _in_given_order([answers[row] for row in range(len(catalog))], paths)


class Batch(NamedTuple):
    rows: list[int]
    inputs: Tensor | None
    """What the network takes for `rows`, if there are any."""
    errors: dict[int, str]
    """Why each other row of the batch cannot be read."""


def _image_batches(
    catalog: Catalog, preprocessing: Preprocessing, device: torch.device
) -> Iterator[Batch]:
    """Straight from the files, since a new image is seldom seen twice."""

    def view(row: int) -> np.ndarray | str:
        try:
            return preprocessing.view(read_image(catalog, row, preprocessing.pixel_range))
        except InputError as error:
            return str(error)

    size = batch_size_for(preprocessing.image_size, device)
    with progress("Predicting", len(catalog)) as advance:
        for rows in np.split(np.arange(len(catalog)), range(size, len(catalog), size)):
            read = dict(zip(rows.tolist(), map_rows(view, rows), strict=True))
            errors = {row: why for row, why in read.items() if isinstance(why, str)}
            images = None
            if views := {row: pixels for row, pixels in read.items() if row not in errors}:
                pixels = upload(np.stack(list(views.values())), device)
                images = preprocessing.normalise(unit_range(pixels))
            yield Batch(list(views), images, errors)
            advance(len(rows))


def _feature_batches(
    catalog: Catalog, preprocessing: Preprocessing, device: torch.device, encoder: Encoder
) -> Iterator[Batch]:
    """Through the feature cache, which spares the encoder any image that it has met."""
    store = ImageStore(catalog, preprocessing, cache_gb=0)
    errors = {
        row: f"Cannot read {catalog.names[row]}: {why}." for row, why in store.unreadable.items()
    }
    rows = np.setdiff1d(np.arange(len(catalog)), list(errors))
    yield Batch(rows.tolist(), upload(encoded(encoder, store, rows, device), device), errors)


def _in_given_order(answers: list[Prediction], paths: Sequence[str | Path]) -> list[Prediction]:
    """A catalog sorts its images by name, but a caller may pair answers with its own list."""
    places = {Path(path): place for place, path in enumerate(paths)}

    def place(answer: Prediction) -> int:
        path = Path(answer.path)
        return next((places[given] for given in (path, *path.parents) if given in places), 0)

    return sorted(answers, key=place)
