"""`predict`: class names for new images. It needs no training data, and no writable cache."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from edm_train.base.errors import InputError, warn
from edm_train.data.images.decode import PixelRange
from edm_train.data.layouts.discover import open_images
from edm_train.data.opening import warn_of_problems
from edm_train.networks.extraction import Images
from edm_train.run.logits import answers, read_images, with_pixel_range
from edm_train.run.referral import Referral, promising, withdrawal_notice
from edm_train.run.scores import Rejection, confidence
from edm_train.run.trained import TrainedRun, open_run

UNKNOWN = "unknown"


def predict(
    ckpt: TrainedRun | str | Path,
    paths: Any,
    threshold: float | None = None,
    device: str = "auto",
    pixel_range: PixelRange | None = None,
    site: str | None = None,
) -> pd.DataFrame:
    """Classify images. An unreadable one gets a row too, and stops no other.

    Args:
        ckpt: A model, a run folder or a checkpoint file.
        paths: A file, folder, zip, PIL image or tensor, or several. A tensor holds whole pictures
            as 3×H×W or N×3×H×W, in bytes or from 0 to 1.
        threshold: Answer "unknown" below this confidence, in place of an open-set run's own rule.
        device: auto, cpu, cuda or cuda:INDEX.
        pixel_range: The values of black and white in 16-bit or float files, if not the run's.
        site: Which certified site the images are from, if the run has several.

    Returns:
        A row for each image, in the order given: its `path`, `label` and calibrated `confidence`;
        the `nearest` class, even if the label is "unknown"; and the `error` if it is unreadable.
        A certified model adds `referred`, which is true where a person should decide. If its
        promise was withdrawn, that is every image. A model that was taught "none of these" adds it
        too: it calls images like those unknown, and refers them.
    """
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"`threshold` is a confidence between 0 and 1, not {threshold}.")
    model = with_pixel_range(open_run(ckpt, device), pixel_range)
    only_path = paths[0] if isinstance(paths, list) and len(paths) == 1 else paths
    certificate = promising(model.path, site, only_path)
    referral = certificate.referral if certificate else None
    catalog = open_images(_pictures(paths), every_file=True)
    warn_of_problems(catalog)

    count = len(catalog)
    errors: dict[int, str] = {}
    predicted = np.full(count, -1)
    confidences = np.full(count, np.nan)
    is_rejected = np.zeros(count, bool)
    is_none = np.zeros(count, bool)
    none_class = model.task.none_class
    for images in read_images(model, catalog, errors, "Predicting"):
        logits = predicted_logits(model, images, referral, threshold)
        predicted[images.rows] = logits[:, :none_class].argmax(axis=1)
        is_none[images.rows] = logits.argmax(axis=1) == none_class
        confidences[images.rows] = confidence(logits)
        is_rejected[images.rows] = model.selection.rejection.rejects(logits)
    nearest = np.array([*model.classes, None])[predicted]  # An unreadable image's -1 picks None.
    is_unknown = is_rejected if threshold is None else is_none | (confidences < threshold)
    columns = {
        "path": catalog.names,
        "label": np.where(is_unknown, UNKNOWN, nearest),
        "confidence": confidences,
        "nearest": nearest,
        "error": [errors.get(row) for row in range(count)],
    }
    # As objects, a missing name stays None. As text it would be NaN, which counts as true.
    table = pd.DataFrame(columns, dtype=object).astype({"path": str, "confidence": float})
    if referral:
        table["referred"] = ~referral.accepts(confidences, is_rejected | is_unknown)
    elif none_class is not None:
        table["referred"] = is_unknown | (predicted < 0)
    if certificate and certificate.withdrawal:
        table["referred"] = True
        warn(
            f"{withdrawal_notice(certificate)} Every image is referred until it is certified anew."
        )
    return table


def predicted_logits(
    model: TrainedRun, images: Images, referral: Referral | None, threshold: float | None = None
) -> np.ndarray:
    """Calibrated, and in float32 wherever rounding could change what is done with an image."""
    extractor = model.extractor
    if referral and extractor.precision not in referral.precisions:
        extractor = extractor.in_float32
    rules = [model.selection.rejection.rejects, Rejection(threshold).rejects]
    if referral:
        rules.append(Rejection(referral.threshold).rejects)
    return answers(extractor, images, model.selection.close_call, *rules)


def _pictures(given: Any) -> Iterator[Any]:
    """Each item by itself, with tensors as PIL images."""
    if isinstance(given, torch.Tensor) and given.ndim != 4:
        yield _from_tensor(given.detach().cpu())
    elif isinstance(given, np.ndarray) and given.dtype.kind in "uif":
        raise InputError("An array's layout is ambiguous. Pass PIL.Image.fromarray(array).")
    elif isinstance(given, Iterable) and not isinstance(given, str | bytes):
        for item in given:
            yield from _pictures(item)
    else:
        yield given


def _from_tensor(pixels: torch.Tensor) -> Image.Image:
    if pixels.ndim != 3 or len(pixels) not in (1, 3) or not pixels.numel():
        shape = "×".join(map(str, pixels.shape))
        raise InputError(f"An image tensor is 3×H×W or 1×H×W, not {shape}. Permute it.")
    levels = (255 * pixels.float()).round() if pixels.is_floating_point() else pixels
    if not ((levels >= 0) & (levels <= 255)).all():
        raise InputError(
            f"An image tensor holds bytes, or floats from 0 to 1, but this runs from "
            f"{pixels.min():g} to {pixels.max():g}. Leave the normalising to the model."
        )
    return Image.fromarray(levels.byte().expand(3, -1, -1).permute(1, 2, 0).numpy())
