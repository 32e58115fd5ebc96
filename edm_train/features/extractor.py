"""A subject whose arrays come from running a featurizer on images, each at most once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn

from edm_train.augment.edm import restyle
from edm_train.augment.styles import draw_styles, image_styles
from edm_train.console import progress
from edm_train.data.run_data import batch_size_for
from edm_train.errors import InputError
from edm_train.features.cache import cached, digest
from edm_train.features.errors import UnavailableError
from edm_train.features.folds import Design
from edm_train.features.subject import TAIL_STYLES, Column, Curve, Subject, Trials
from edm_train.models.preprocessing import Preprocessing
from edm_train.randomness import stream

TAIL_IMAGES = 200


@dataclass(kw_only=True, eq=False)
class Extractor(Subject):
    images: Callable[[np.ndarray], Tensor]
    """The normalised, un-augmented images of some rows, on the featurizer's device."""
    featurize: Callable[[Tensor], Tensor] | None = None
    network: nn.Module | None = None
    """From images to logits."""
    preprocessing: Preprocessing | None = None
    """How the images were normalised, for showing them."""
    images_key: Callable[[np.ndarray], str] | None = None
    """A digest of some rows' images and preprocessing. Without one, nothing is kept on disk."""
    weights_key: str = ""
    _memory: dict[str, np.ndarray] = field(default_factory=dict, repr=False)

    def remember(
        self, rows: np.ndarray, compute: Callable[[], np.ndarray], *settings: object
    ) -> np.ndarray:
        """`compute()`, which may depend only on those rows' images and on `settings`."""
        if self.images_key is not None:
            return cached(digest(self.images_key(rows), *settings), compute)
        key = digest(rows, *settings)
        if key not in self._memory:
            self._memory[key] = compute()
        return self._memory[key]

    def column(self, name: Column, rows: np.ndarray) -> np.ndarray:
        if name == "logits":
            return self.linear_head().logits(self.column("features", rows))
        flat = rows.ravel()
        parts = self._part[flat]
        order, blocks = [], []
        for part in np.unique(parts):
            order.append(np.flatnonzero(parts == part))
            members = np.flatnonzero(self._part == part)
            blocks.append(self._whole_part(name, members)[members.searchsorted(flat[order[-1]])])
        return np.concatenate(blocks)[np.concatenate(order).argsort()].reshape(*rows.shape, -1)

    @cached_property
    def _part(self) -> np.ndarray:
        """Rows are computed a domain's training or held-out part at a time, when first needed."""
        return 2 * np.unique(self.domain, return_inverse=True)[1] + self.trained_on()

    def _whole_part(self, name: Column, rows: np.ndarray) -> np.ndarray:
        key = f"{name} {rows[0]}"
        if key not in self._memory:
            measure, model = (
                (image_styles, "") if name == "style" else (self._run, self.weights_key)
            )
            label = f"Measuring the {name} of {self.domain[rows[0]]}"
            compute = partial(self._batched, rows, lambda at: measure(self.images(rows[at])), label)
            self._memory[key] = self.remember(rows, compute, name, model)
        return self._memory[key]

    def _run(self, images: Tensor) -> Tensor:
        if self.featurize is None:
            raise UnavailableError(
                "Without a model there is only style space. Add --space style, or give --ckpt."
            )
        features = torch.as_tensor(self.featurize(images))
        if features.ndim != 2 or len(features) != len(images):
            raise InputError(
                f"The featurizer turned {len(images)} images into shape {tuple(features.shape)}. "
                "It must return one row for each image."
            )
        if not features.isfinite().all():
            raise InputError(
                f"{self.name} gives features that are NaN or infinite. Check its weights and the "
                "images' normalisation."
            )
        return features

    def _batched(
        self, rows: np.ndarray, measure: Callable[[slice], Tensor], label: str
    ) -> np.ndarray:
        example = self.images(rows[:1])
        size = batch_size_for(example.shape[-1], torch.device("cuda" if example.is_cuda else "cpu"))
        blocks = []
        with progress(label, len(rows)) as advance, torch.no_grad():
            for start in range(0, len(rows), size):
                blocks.append(measure(slice(start, start + size)).float().cpu().numpy())
                advance(len(blocks[-1]))
        return np.concatenate(blocks)

    @cached_property
    def source_styles(self) -> np.ndarray:
        """N × 2C, from the training images, so that styles owe nothing to the held-out ones."""
        rows = self.training if self.trained_on().any() else self.rows
        return np.stack([self.style(rows(source)) for source in self.sources])

    def draw_styles(self, curve: Curve, design: Design, count: int, *use: int | str) -> np.ndarray:
        generator = design.generator(curve) if isinstance(curve, str) else curve
        return draw_styles(generator, self.source_styles, count, stream(design.seed, *use))

    def _own_styles(self, rows: np.ndarray) -> np.ndarray:
        return self.source_styles[(self.domain[rows, None] == self.sources).argmax(axis=1)]

    def restyled_images(self, rows: np.ndarray, styles: np.ndarray) -> Tensor:
        """Source images, each moved from its domain's style to its row of `styles`."""
        images = self.images(rows)
        both = torch.from_numpy(np.hstack([self._own_styles(rows), styles])).to(images)
        return restyle(images, *both.chunk(4, dim=1))

    def restyled(self, rows: np.ndarray, styles: np.ndarray) -> np.ndarray:
        """The features of source images, with one style for each entry of `rows`' first axis."""
        flat, each = rows.ravel(), styles.repeat(rows.size // len(rows), axis=0)

        def measure(at: slice) -> Tensor:
            return self._run(self.restyled_images(flat[at], each[at]))

        compute = partial(self._batched, flat, measure, "Restyling")
        features = self.remember(flat, compute, self.weights_key, self._own_styles(flat), each)
        return features.reshape(*rows.shape, -1)

    def fold_styles(self, curve: Curve, design: Design, repeat: int) -> np.ndarray:
        return self.draw_styles(curve, design, design.synthetic, "fold styles", repeat)

    def restyled_folds(self, curve: Curve, design: Design, repeat: int) -> np.ndarray:
        styles = self.fold_styles(curve, design, repeat)
        return self.restyled(self.folds(design, repeat).synthetic, styles)

    def trials(self, curve: Curve, design: Design, styles: int = TAIL_STYLES) -> Trials:
        head, rows = self.linear_head(), self.held_out()
        labels = self.labels(rows)
        for source in self.sources:
            self.training(source)  # Styles measured on held-out images would void a certificate.
        fresh = self.draw_styles(curve, design, len(rows), "environment styles")
        predicted = head.logits(self.restyled(rows, fresh)).argmax(axis=1)

        sample = stream(design.seed, "tail images").permutation(rows)[:TAIL_IMAGES]
        shared = self.draw_styles(curve, design, styles, "tail styles")
        features = self.restyled(np.tile(sample, (styles, 1)), shared)
        p = softmax([head.logits(block) for block in features], axis=2).astype(np.float64)
        return Trials(
            environment_wrong=predicted != labels,
            tail_styles=shared,
            tail_wrong=p.argmax(axis=2) != self.label[sample],
            tail_loss=1 - p[:, np.arange(len(sample)), self.label[sample]].mean(axis=1),
        )
