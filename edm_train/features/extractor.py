"""A subject whose arrays come from running a featurizer on images, each at most once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn

from edm_train.augment import Restyling, SourceImages
from edm_train.augment.edm import restyle
from edm_train.augment.styles import draw_styles, image_styles
from edm_train.cache import cached, digest
from edm_train.console import progress
from edm_train.data.partition import Part
from edm_train.data.run_data import batch_size_for
from edm_train.data.store import ImageStore
from edm_train.errors import InputError
from edm_train.features.curves import Curve, augmentation_class
from edm_train.features.errors import UnavailableError
from edm_train.features.folds import Design
from edm_train.features.subject import TAIL_STYLES, Column, Subject, Trials
from edm_train.models.preprocessing import Preprocessing
from edm_train.randomness import stream
from edm_train.runs.checkpoint import Checkpoint

TAIL_IMAGES = 200
SLOW_ENVIRONMENT_FACTOR = 16
FOLD_STREAM = "fold styles"
BLOCK_IMAGES = 128
"""Images are read and transformed about this many at a time."""


@dataclass(kw_only=True, eq=False)
class Extractor(Subject):
    images: Callable[[np.ndarray], Tensor]
    """The normalised, un-augmented images of some rows, on the featurizer's device."""
    featurize: Callable[[Tensor], Tensor] | None = None
    network: nn.Module | None = None
    """From images to logits."""
    preprocessing: Preprocessing | None = None
    """How the images were normalised, if that is known."""
    images_key: Callable[[np.ndarray], str] | None = None
    """A digest of some rows' images and preprocessing. Without one, nothing is kept on disk."""
    weights_key: str = ""
    stored_features: Callable[[np.ndarray], np.ndarray] | None = None
    """Some rows' features, for a model that keeps a cache of its own."""
    slow: bool = False
    """Whether images take so long that the draws are few, and follow `design.images`."""
    pieces: Sequence[tuple[ImageStore, Part]] = ()
    """The image files, if the rows come from any: the parts' rows, end to end."""
    checkpoint: Checkpoint | None = None
    """The run, if the model comes from one."""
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
        if name == "features" and self.stored_features is not None:
            return self.stored_features(flat).reshape(*rows.shape, -1)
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
                "Without a model there is only style space, as in `radius --space style`. "
                "Give --ckpt."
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
        size = _batch_size(self.images(rows[:1]))
        blocks = []
        with progress(label, len(rows)) as advance, torch.no_grad():
            for start in range(0, len(rows), size):
                blocks.append(measure(slice(start, start + size)).float().cpu().numpy())
                advance(len(blocks[-1]))
        return np.concatenate(blocks)

    @cached_property
    def source_styles(self) -> np.ndarray:
        """N × 2C, from the training images, so that styles owe nothing to the held-out ones."""
        return np.stack([self.style(rows) for rows in self._source_rows])

    @cached_property
    def _source_rows(self) -> list[np.ndarray]:
        return [*map(self.training if self.trained_on().any() else self.rows, self.sources)]

    @cached_property
    def _inferred_preprocessing(self) -> Preprocessing:
        """Unless they lie in [0, 1], the sources' extreme values are taken as black and white."""
        rows = np.flatnonzero(self.role == "source")
        blocks = (self.images(block) for block in _blocks(rows))
        ends = [block.transpose(0, 1).flatten(1).float().aminmax(dim=1) for block in blocks]
        low, high = (torch.stack(each) for each in zip(*ends, strict=True))
        low, high = low.amin(0), high.amax(0)
        if low.min() >= 0 and high.max() <= 1:
            low, high = torch.zeros_like(low), torch.ones_like(high)
        span = (high - low).clamp_min(1e-6)
        mean, std = tuple((-low / span).tolist()), tuple((1 / span).tolist())
        return Preprocessing(self.config.image_size, mean=mean, std=std)

    def draw_styles(self, curve: Curve, design: Design, count: int, *use: int | str) -> np.ndarray:
        generator = self.style_generator(curve, design)
        return draw_styles(generator, self.source_styles, count, stream(design.seed, *use))

    def _source_index(self, rows: np.ndarray) -> np.ndarray:
        return (self.domain[rows, None] == self.sources).argmax(axis=1)

    def _own_styles(self, rows: np.ndarray) -> np.ndarray:
        return self.source_styles[self._source_index(rows)]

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

    def synthetic_images(
        self, curve: Curve, design: Design, rows: np.ndarray, *use: int | str
    ) -> Iterator[Tensor]:
        """Blocks of source images, in a new domain for each entry of `rows`' first axis.

        `use` names the random stream that the domains are drawn from.
        """
        shape = self.images(rows.ravel()[:1]).shape
        is_picture = len(shape) == 4 and shape[1] in (1, 3)
        if not is_picture and not issubclass(augmentation_class(curve), Restyling):
            raise UnavailableError(f"Only grey or RGB images can be transformed, not {shape}.")
        preprocessing = self.preprocessing or self._inferred_preprocessing
        pool = SourceImages(self._source_rows, self.images, preprocessing)
        augmentation = augmentation_class(curve)(self.settings(design), pool)
        if isinstance(augmentation, Restyling):
            pool.styles = self.source_styles
        rng = stream(design.seed, *use)
        for block in _blocks(rows):
            images = self.images(block.ravel()).chunk(len(block))
            sources = torch.from_numpy(self._source_index(block.ravel())).chunk(len(block))
            domains = [augmentation.new_domain(rng) for _ in block]
            yield torch.cat([*map(augmentation.apply, images, sources, domains)])

    def synthetic_features(
        self, curve: Curve, design: Design, rows: np.ndarray, *use: int | str
    ) -> np.ndarray:
        """The features of `synthetic_images`, one vector for each entry of `rows`."""
        if issubclass(augmentation_class(curve), Restyling):
            return self.restyled(rows, self.draw_styles(curve, design, len(rows), *use))

        def run(images: Tensor) -> np.ndarray:
            batches = images.split(_batch_size(images))
            return torch.cat([self._run(batch) for batch in batches]).float().cpu().numpy()

        blocks = []
        with progress("Transforming", rows.size) as advance, torch.no_grad():
            for images in self.synthetic_images(curve, design, rows, *use):
                # Keyed by the pixels, since a user may edit a transform between two commands.
                key = self.weights_key, images.float().cpu().numpy()
                blocks.append(self.remember(rows.ravel()[:1], partial(run, images), *key))
                advance(len(images))
        return np.concatenate(blocks).reshape(*rows.shape, -1)

    def fold_styles(self, curve: Curve, design: Design, repeat: int) -> np.ndarray:
        return self.draw_styles(curve, design, design.synthetic, FOLD_STREAM, repeat)

    def restyled_folds(self, curve: Curve, design: Design, repeat: int) -> np.ndarray:
        rows = self.folds(design, repeat).synthetic
        return self.synthetic_features(curve, design, rows, FOLD_STREAM, repeat)

    def trials(self, curve: Curve, design: Design, styles: int = TAIL_STYLES) -> Trials:
        head, rows = self.linear_head(), self.held_out()
        self.labels(rows)
        shuffled = stream(design.seed, "tail images").permutation(rows)
        sample = shuffled[: min(TAIL_IMAGES, design.images if self.slow else TAIL_IMAGES)]
        if self.slow:
            rows = shuffled[: SLOW_ENVIRONMENT_FACTOR * design.images]
        for source in self.sources:
            self.training(source)  # Domains drawn from held-out images would void a certificate.
        features = self.synthetic_features(curve, design, rows, "environment styles")
        predicted = head.logits(features).argmax(axis=1)

        tiled = np.tile(sample, (styles, 1))
        features = self.synthetic_features(curve, design, tiled, "tail styles")
        p = softmax([head.logits(block) for block in features], axis=2).astype(np.float64)
        tail_styles = np.empty((styles, 0))
        if issubclass(augmentation_class(curve), Restyling):
            tail_styles = self.draw_styles(curve, design, styles, "tail styles")
        return Trials(
            environment_wrong=predicted != self.label[rows],
            tail_styles=tail_styles,
            tail_wrong=p.argmax(axis=2) != self.label[sample],
            tail_loss=1 - p[:, np.arange(len(sample)), self.label[sample]].mean(axis=1),
        )


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    """`rows` cut along its first axis."""
    step = max(BLOCK_IMAGES // rows[0].size, 1)
    return np.split(rows, range(step, len(rows), step))


def _batch_size(images: Tensor) -> int:
    return batch_size_for(images.shape[-1], torch.device("cuda" if images.is_cuda else "cpu"))
