"""Reading a subject's rows from their stores, and running its model on them."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from edm_train.base.devices import unrounded
from edm_train.base.precision import Precision
from edm_train.data.images.store import ImageStore, hex_digests
from edm_train.data.partition import Part
from edm_train.data.uses import independent_sets
from edm_train.networks.extraction import Images
from edm_train.run.folder import RunFolder
from edm_train.run.logits import answers, outputs
from edm_train.run.model import Model

Piece = tuple[ImageStore, Part]
"""A subject's rows are those of its pieces, one after another."""


class Passes:
    """A model's outputs for any of a subject's rows, by way of the shared cache."""

    def __init__(self, model: Model, pieces: Sequence[Piece]) -> None:
        self.model = model
        self.pieces = pieces
        self.is_rounded = model.extractor.precision != "float32"
        self._sets: dict[str, np.ndarray] = {}

    def features(self, rows: np.ndarray) -> np.ndarray:
        return self._read(rows, lambda images: outputs(self.model.extractor, images)[0])

    def logits_by_precision(self, rows: np.ndarray) -> dict[Precision | None, np.ndarray]:
        extractor = self.model.extractor
        close_call = self.model.selection.close_call
        as_predicted = self._read(rows, lambda images: answers(extractor, images, close_call))
        in_float32 = self._read(rows, lambda images: outputs(extractor.in_float32, images)[1])
        return {extractor.precision: as_predicted, "float32": in_float32}

    def independent_sets(self, target: str) -> np.ndarray:
        """For each row of a target, a number that it shares with its copies and its group."""
        if target not in self._sets:
            store, part = self._piece_of(target)
            self._sets[target] = independent_sets(store, part.rows, self.model.task.near_copies)
        return self._sets[target]

    def is_new_to_teaching(self, target: str) -> bool:
        """Whether the target is a folder that no teaching label can have been picked from."""
        store, _ = self._piece_of(target)
        known = [*self.model.task.target_labels]
        if table := RunFolder(self.model.folder).image_table(self.model):
            known += table.require("digest").tolist()
        return not np.isin(hex_digests(store), known).any()

    def _piece_of(self, target: str) -> Piece:
        tested = (piece for piece in self.pieces if piece[1].use == "test")
        return next(piece for piece in tested if piece[1].domain == target)

    def featurize(self, images: Tensor) -> Tensor:
        """The features of normalised images that are not in the table, such as augmented ones."""
        extracted = self.model.extractor(images)
        if not self.model.architecture.encoder:
            return extracted
        assert self.model.extractor.network is not None
        with unrounded():
            return self.model.extractor.network.features(extracted)

    def _read(self, rows: np.ndarray, measure: Callable[[Images], np.ndarray]) -> np.ndarray:
        def of_store(store: ImageStore, store_rows: np.ndarray) -> Tensor:
            return torch.from_numpy(measure(Images.of(store, store_rows)))

        return row_reader(self.pieces, of_store)(rows).numpy()


def row_reader(
    pieces: Sequence[Piece], read_store: Callable[[ImageStore, np.ndarray], Tensor]
) -> Callable[[np.ndarray], Tensor]:
    """From a subject's rows to what `read_store` gives for them in their stores."""
    stores = list(dict.fromkeys(store for store, _ in pieces))
    store_of = np.concatenate([np.full(len(part), stores.index(store)) for store, part in pieces])
    row_in_store = np.concatenate([part.rows for _, part in pieces])

    def read(rows: np.ndarray) -> Tensor:
        numbers = store_of[rows]
        by_store = [
            read_store(stores[number], row_in_store[rows[numbers == number]])
            for number in np.unique(numbers)
        ]
        if len(by_store) == 1:
            return by_store[0]
        order_asked = numbers.argsort(kind="stable").argsort()
        return torch.cat(by_store)[order_asked]

    return read
