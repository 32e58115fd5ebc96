"""What `monitor` compares new images with: a few numbers for each image of a sample, no pixels."""

import io
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edm_train.base.cache import cached_rows, digest
from edm_train.base.errors import InputError
from edm_train.base.files import atomic, check_version
from edm_train.data.partition import stacked
from edm_train.data.run_data import Sources
from edm_train.networks.extraction import Images
from edm_train.run.logits import outputs
from edm_train.run.referral import weights_hash
from edm_train.run.scores import confidence
from edm_train.run.trained import TrainedRun

FORMAT_VERSION = 1
SOURCES = "sources.npz"
KEPT_IMAGES = 500
"""The size of the sample, which keeps the file small. Set by hand."""


@dataclass(frozen=True, eq=False)
class Measures:
    """Arrays with a row for each image."""

    features: np.ndarray
    colour: np.ndarray
    """The means of red, green and blue, and then their deviations, out of 255."""
    sharpness: np.ndarray
    """The logarithm of the Laplacian's deviation over the picture's own."""
    predicted: np.ndarray
    confidence: np.ndarray
    unknown: np.ndarray

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: np.ndarray | slice) -> "Measures":
        return Measures(*(column[rows] for column in vars(self).values()))


def joined(parts: Sequence[Measures]) -> Measures:
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return Measures(*map(np.concatenate, columns))


def measure(model: TrainedRun, images: Images) -> Measures:
    features, logits = outputs(model.extractor, images)
    key = digest("looks", FORMAT_VERSION, model.preprocessing.key)
    appearance = cached_rows(key, images.digests, 7, images.views, lambda _, views: looks(views))
    return Measures(
        features=features,
        colour=appearance[:, :6],
        sharpness=appearance[:, 6],
        predicted=logits.argmax(axis=1),
        confidence=confidence(logits),
        unknown=model.selection.rejection.rejects(logits),
    )


def looks(views: np.ndarray) -> np.ndarray:
    """From n×S×S×3 bytes: the six numbers of `Measures.colour`, and then the sharpness."""
    rows = []
    for view in views:
        channels = np.ascontiguousarray(view.transpose(2, 0, 1), np.float32)
        grey = channels.mean(axis=0)
        laplacian = np.diff(grey, 2, axis=0)[:, 1:-1] + np.diff(grey, 2, axis=1)[1:-1]
        sharpness = np.log((laplacian.std() + 0.1) / (grey.std() + 1))  # Finite if it is blank.
        rows.append([*channels.mean(axis=(1, 2)), *channels.std(axis=(1, 2)), sharpness])
    return np.array(rows, np.float32)


def kept_rows(rows: np.ndarray) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(rows)[:KEPT_IMAGES])


def measure_sources(model: TrainedRun, sources: Sources) -> Measures:
    """Training images count only if the features are a frozen encoder's, which never saw them."""
    train = sources.train if model.architecture.encoder else []
    rows, _ = stacked([*train, *sources.val])
    return measure(model, Images.of(sources.store, kept_rows(rows)))


def remember_sources(model: TrainedRun, sources: Sources) -> None:
    with atomic(model.folder / SOURCES) as partial:
        partial.write_bytes(reference_file(model, "the sources", measure_sources(model, sources)))


def reference_file(model: TrainedRun, name: str, measures: Measures) -> bytes:
    about = {"format_version": FORMAT_VERSION, "model": weights_hash(model.path), "name": name}
    arrays: dict[str, Any] = about | vars(measures)
    arrays["features"] = measures.features.astype(np.float16)
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def read_reference(model: TrainedRun, file: str) -> tuple[str, Measures] | None:
    """The sample's name and its measures. None if there is none for these very weights."""
    path = model.folder / file
    if not path.exists():
        return None
    try:
        with path.open("rb") as opened, np.load(opened) as stored:
            arrays = dict(stored)
        measures = Measures(*(arrays[name] for name in Measures.__annotations__))
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    check_version(path, arrays, FORMAT_VERSION)
    return (str(arrays["name"]), measures) if arrays["model"] == weights_hash(model.path) else None
