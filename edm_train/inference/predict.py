"""`predict`: class names for new images. It needs no training data."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from edm_train.console import progress
from edm_train.data.discover import open_images
from edm_train.data.run_data import batch_size_for, warn_of_problems
from edm_train.data.store import map_rows, read_image
from edm_train.devices import upload
from edm_train.errors import InputError
from edm_train.inference.scores import confidence
from edm_train.models.preprocessing import unit_range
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
    preprocessing, place = checkpoint.preprocessing, next(checkpoint.network.parameters()).device
    predictions: dict[int, Prediction] = {}

    def view(row: int) -> np.ndarray | None:
        try:
            return preprocessing.view(read_image(catalog, row))
        except InputError as error:
            predictions[row] = Prediction(catalog.names[row], None, error=str(error))
            return None

    size = batch_size_for(preprocessing.image_size, place)
    with progress("Predicting", len(catalog)) as advance:
        for rows in np.split(np.arange(len(catalog)), range(size, len(catalog), size)):
            views = zip(rows.tolist(), map_rows(view, rows), strict=True)
            if readable := {row: pixels for row, pixels in views if pixels is not None}:
                images = unit_range(upload(np.stack(list(readable.values())), place))
                logits = checkpoint.network(preprocessing.normalise(images)).cpu().numpy()
                for row, top, sure in zip(
                    readable, logits.argmax(1), confidence(logits), strict=True
                ):
                    nearest = checkpoint.task.classes[top]
                    label = UNKNOWN if sure < threshold else nearest
                    predictions[row] = Prediction(catalog.names[row], label, float(sure), nearest)
            advance(len(rows))
    return _in_given_order([predictions[row] for row in range(len(catalog))], paths)


def _in_given_order(answers: list[Prediction], paths: Sequence[str | Path]) -> list[Prediction]:
    """A catalog sorts its images by name, but a caller may pair answers with its own list."""
    places = {Path(path): place for place, path in enumerate(paths)}

    def place(answer: Prediction) -> int:
        path = Path(answer.path)
        return next((places[given] for given in (path, *path.parents) if given in places), 0)

    return sorted(answers, key=place)
