"""Reading a subject's rows from their stores, and running its model on them."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from edm_train.base.devices import unrounded
from edm_train.base.precision import Precision
from edm_train.data.images.store import ImageStore
from edm_train.data.partition import Part
from edm_train.networks.extraction import Images
from edm_train.run.logits import answers, outputs
from edm_train.run.model import Model

Piece = tuple[ImageStore, Part]
"""A subject's rows are those of its pieces, one after another."""


class Passes:
    """A model's outputs for any of a subject's rows, by way of the shared cache."""

    def __init__(self, model: Model, pieces: Sequence[Piece]) -> None:
        self.model, self.pieces = model, pieces
        self.is_rounded = model.extractor.precision != "float32"

    def features(self, rows: np.ndarray) -> np.ndarray:
        return self._read(rows, lambda images: outputs(self.model.extractor, images)[0])

    def logits_by_precision(self, rows: np.ndarray) -> dict[Precision | None, np.ndarray]:
        extractor, close_call = self.model.extractor, self.model.selection.close_call
        return {
            extractor.precision: self._read(rows, lambda own: answers(extractor, own, close_call)),
            "float32": self._read(rows, lambda own: outputs(extractor.in_float32, own)[1]),
        }

    def featurize(self, images: Tensor) -> Tensor:
        """For normalised images that are no rows, such as altered ones."""
        extracted = self.model.extractor(images)
        if not self.model.architecture.encoder:
            return extracted
        assert self.model.extractor.network is not None
        with unrounded():
            return self.model.extractor.network.features(extracted)

    def _read(self, rows: np.ndarray, measure: Callable[[Images], np.ndarray]) -> np.ndarray:
        def of_store(store: ImageStore, own: np.ndarray) -> Tensor:
            return torch.from_numpy(measure(Images.of(store, own)))

        return row_reader(self.pieces, of_store)(rows).numpy()


def row_reader(
    pieces: Sequence[Piece], read_store: Callable[[ImageStore, np.ndarray], Tensor]
) -> Callable[[np.ndarray], Tensor]:
    """From a subject's rows to what `read_store` gives for them in their stores."""
    stores = list(dict.fromkeys(store for store, _ in pieces))
    owner = np.concatenate([np.full(len(part), stores.index(store)) for store, part in pieces])
    store_row = np.concatenate([part.rows for _, part in pieces])

    def read(rows: np.ndarray) -> Tensor:
        owners = owner[rows]
        found = [read_store(stores[at], store_row[rows[owners == at]]) for at in np.unique(owners)]
        if len(found) == 1:
            return found[0]
        return torch.cat(found)[owners.argsort(kind="stable").argsort()]

    return read
