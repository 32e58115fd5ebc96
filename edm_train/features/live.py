"""Views that are made on demand, by augmenting source images and running the model on them."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, get_args

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn

from edm_train.augment import AUGMENTATIONS, Augmentation, Restyling, SourceImages
from edm_train.augment.base import SyntheticDomain
from edm_train.base.console import progress
from edm_train.base.errors import UnavailableError
from edm_train.base.randomness import stream
from edm_train.config import Config
from edm_train.data.image_table import ImageTable
from edm_train.features.curves import augmentation_class
from edm_train.features.pictures import NO_ROWS, Pictures, blocks
from edm_train.features.subject import Subject, require_head
from edm_train.features.views import (
    FOLD_STREAM,
    STYLE_SETTINGS,
    TAIL_STYLES,
    Curve,
    Design,
    Trials,
    Views,
    foldable_rows,
)
from edm_train.networks.classifier import Architecture
from edm_train.networks.head import Head
from edm_train.styles import Mode, StyleGenerator, pooled_style

# The sizes of the certificates' samples, all set by hand.
TAIL_IMAGES = 200
"""The most images that are shown in each of the tail certificate's domains."""
FEWEST_TAIL_IMAGES = 8
"""What the time budget may cut those down to."""
ENVIRONMENT_FACTOR = 16
"""A slow model's environment certificate rests on this many times the images of a domain."""

# The time budget. Costs are reckoned from these round figures, which were set by hand. They are
# never timed, so that a busy machine makes the same draws as an idle one.
BUDGET_SECONDS = 45
"""Core-seconds for the new views of one estimate."""
CURVE_SECONDS = 24
"""The least that each curve gets, however many share the budget."""
FLOPS_PER_SECOND = {"cpu": 65e9, "cuda": 5e12}
SECONDS_PER_VALUE = 5e-8
"""For reading, transforming and hashing one value of a view."""
PLANS: tuple[dict[str, Any], ...] = (
    {"synthetic": 16, "repeats": 8, "images": 48},
    {"synthetic": 16, "repeats": 8, "images": 24},
    {"synthetic": 8, "repeats": 8, "images": 24},
    {"synthetic": 8, "repeats": 8, "images": 12},
    {"synthetic": 8, "repeats": 4, "images": 12},
    {"synthetic": 8, "repeats": 3, "images": 5},
    {"synthetic": 8, "repeats": 2, "images": 4},
)
"""An estimate takes the first that its budget allows, or else the last."""
PAIRED_PLANS: tuple[dict[str, Any], ...] = (
    {"synthetic": 32, "repeats": 4, "images": 16},
    {"synthetic": 32, "repeats": 4, "images": 8},
    {"synthetic": 32, "repeats": 4, "images": 4},
    {"synthetic": 32, "repeats": 4, "images": 2},
    {"synthetic": 32, "repeats": 2, "images": 2},
    {"synthetic": 16, "repeats": 2, "images": 2},
    {"synthetic": 8, "repeats": 2, "images": 2},
    {"synthetic": 4, "repeats": 2, "images": 2},
)
PAIRED_CURVE_SECONDS = 12
"""The most that one paired curve gets of the budget."""
FEWEST_PAIRED_VIEWS = 256
"""What such a curve gets however slow the model, since less would not show how r levels off."""
FEWEST_SHARED_VIEWS = 512
"""The same for all curves together."""


@dataclass(kw_only=True, eq=False)
class LiveViews(Views):
    table: ImageTable
    pictures: Pictures
    config: Config
    """The settings that augmentations read."""
    design: Design
    """For calls that give none."""
    head: Head | None
    network: nn.Module | None
    """From images to logits. It is used only to count what a view costs."""
    architecture: Architecture | None
    """What that count is cached under."""

    @property
    def curves(self) -> tuple[str, ...]:
        """EDM and Inter, or else EDM after the other kind that the run trained with.

        A slow model gets only the first.
        """
        curves = super().curves
        trained_with = AUGMENTATIONS.get(self.config.augment)
        if trained_with and _is_family(trained_with) and trained_with.name not in get_args(Mode):
            can_mix = len(self.table.sources) >= 2
            curves = (trained_with.name, "edm") if can_mix else (trained_with.name,)
        return curves[:1] if self.slow else curves

    @property
    def families(self) -> tuple[str, ...]:
        source_count = len(self.table.sources)
        has_one_target = len(self.table.targets) == 1
        return tuple(
            kind.name
            for kind in AUGMENTATIONS.values()
            if _is_family(kind) and kind.min_sources <= source_count
            if has_one_target or not kind.reads_target
        )

    def expanded(self, names: Iterable[str]) -> list[str]:
        """It also refuses a name that no augmentation has."""
        return [augmentation_class(name).name for name in super().expanded(names)]

    @cached_property
    def seconds(self) -> float:
        example = self.pictures.tensor(np.arange(1))

        def count_flops() -> np.ndarray:
            from torch.utils.flop_counter import FlopCounterMode

            network = self.network or self.pictures.featurize or torch.flatten
            with torch.no_grad(), FlopCounterMode(display=False) as counter:
                network(example)
            return np.array(counter.get_total_flops())

        flops = self.pictures.cached(NO_ROWS, count_flops, self.architecture, "flops")
        rate = FLOPS_PER_SECOND["cuda" if example.is_cuda else "cpu"]
        return float(flops / rate + SECONDS_PER_VALUE * example.numel())

    def plan(self, design: Design, curves: int = 1) -> Design:
        if not design.synthetic:
            return design
        seconds = max(BUDGET_SECONDS / curves, CURVE_SECONDS)
        largest_fold = min(map(len, foldable_rows(self.table).values())) // 2
        for sizes in PLANS:
            plan = replace(design, **{name: sizes[name] for name in sizes.keys() - design.fixed})
            images_per_domain = 2 * min(plan.images, largest_fold)
            if plan.repeats * plan.synthetic * images_per_domain <= seconds / self.seconds:
                break
        return plan

    def paired_plan(self, design: Design, curves: int = 1) -> Design:
        if not design.synthetic:
            return design
        seconds = min(BUDGET_SECONDS / curves, PAIRED_CURVE_SECONDS)
        fewest_views = min(FEWEST_SHARED_VIEWS / curves, FEWEST_PAIRED_VIEWS)
        views = max(seconds / self.seconds, fewest_views)
        for sizes in PAIRED_PLANS:
            # Asking for less of one size frees time for the others. Asking for more takes none.
            asked = {
                name: min(getattr(design, name), sizes[name]) for name in design.fixed & {*sizes}
            }
            if 2 * math.prod((sizes | asked).values()) <= views:
                break
        return replace(design, **{name: sizes[name] for name in sizes.keys() - design.fixed})

    @contextmanager
    def cached_only(self) -> Iterator[None]:
        before = self.pictures.may_compute
        self.pictures.may_compute = False
        try:
            yield
        finally:
            self.pictures.may_compute = before

    def style_generator(self, curve: Curve, design: Design) -> StyleGenerator | None:
        augmentation = self._augmentation(curve, design)
        return augmentation.draw_style if isinstance(augmentation, Restyling) else None

    def tensors(
        self, curve: Curve, rows: np.ndarray, *position: int | str, design: Design | None = None
    ) -> Iterator[Tensor]:
        design = design or self.design
        augmentation = self._augmentation(curve, design)
        return self._altered(augmentation, rows, _domains(augmentation, design, *position))

    def _altered(
        self, augmentation: Augmentation, rows: np.ndarray, domains: Iterator[SyntheticDomain]
    ) -> Iterator[Tensor]:
        """Each entry of `rows`' first axis goes into the next of the domains."""
        sources = np.array(self.table.sources)
        for block in blocks(rows):
            images = self.pictures.tensor(block.ravel())
            is_picture = images.ndim == 4 and images.shape[1] in (1, 3)
            if not (is_picture or isinstance(augmentation, Restyling)):
                raise UnavailableError(f"Only grey or RGB images can be altered: {images.shape}.")
            source_numbers = (self.table.domain[block.reshape(-1, 1)] == sources).argmax(axis=1)
            of_block = list(islice(domains, len(block)))
            image_chunks = images.chunk(len(block))
            source_chunks = torch.from_numpy(source_numbers).chunk(len(block))
            yield torch.cat([*map(augmentation.apply, image_chunks, source_chunks, of_block)])

    def features(
        self, curve: Curve, rows: np.ndarray, *position: int | str, design: Design | None = None
    ) -> np.ndarray:
        self._fail_early_if_never_made(curve, position)
        return self._features_of(self.tensors(curve, rows, *position, design=design), rows)

    def in_domain(
        self, curve: Curve, rows: np.ndarray, number: int, design: Design, repeat: int
    ) -> np.ndarray:
        augmentation = self._augmentation(curve, design)
        domains = islice(_domains(augmentation, design, FOLD_STREAM, repeat), number, None)
        return self._features_of(self._altered(augmentation, rows[None], domains), rows)

    def _features_of(self, batches: Iterable[Tensor], rows: np.ndarray) -> np.ndarray:
        features = []
        with progress("Making synthetic domains", rows.size) as advance:
            for images in batches:
                # Keyed by the pixels, since a user may edit a transform between two commands.
                pixels = images.float().cpu().numpy()
                run = partial(self.pictures.run, images)
                features.append(self.pictures.remember(NO_ROWS, run, pixels))
                advance(len(images))
        return np.concatenate(features).reshape(*rows.shape, -1)

    def _fail_early_if_never_made(self, curve: Curve, position: tuple[int | str, ...]) -> None:
        """Under `cached_only`, refuse a curve that this model has never made for this purpose.

        Features are cached by their pixels, so finding that they are missing would take reading
        and augmenting images. Instead, every request stores an empty array under the curve's name
        and the stream's. `cached_only` refuses to store that marker, as it refuses any new entry.
        """
        name = curve if isinstance(curve, str) else False  # All functions share one marker.
        self.pictures.remember(NO_ROWS, lambda: np.zeros(0), name, position[:1])

    def trials(self, curve: Curve, design: Design, styles: int = TAIL_STYLES) -> Trials:
        head = require_head(self.head, self.table.name)
        environment_rows, tail_rows = self._certificate_rows(design)

        environment = self.features(curve, environment_rows, "environment styles", design=design)
        environment_predictions = head.logits(environment).argmax(axis=1)

        in_every_style = np.tile(tail_rows, (styles, 1))
        tail = self.features(curve, in_every_style, "tail styles", design=design)
        probabilities = softmax([head.logits(block) for block in tail], axis=2).astype(np.float64)
        tail_labels = self.table.label[tail_rows]
        of_true_class = probabilities[:, np.arange(len(tail_rows)), tail_labels]
        return Trials(
            environment_wrong=environment_predictions != self.table.label[environment_rows],
            tail_styles=self._tail_styles(curve, design, styles),
            tail_wrong=probabilities.argmax(axis=2) != tail_labels,
            tail_loss=1 - of_true_class.mean(axis=1),
        )

    def _certificate_rows(self, design: Design) -> tuple[np.ndarray, np.ndarray]:
        """The held-out rows of the environment certificate, and those of the tail certificate."""
        held_out = self.table.held_out()
        # These calls only raise. A certificate needs labels, and it needs training images to draw
        # domains from: domains drawn from the held-out images would void it.
        self.table.labels(held_out)
        for source in self.table.sources:
            self.table.training(source)

        shuffled = stream(design.seed, "tail images").permutation(held_out)
        if not self.slow:
            return held_out, shuffled[:TAIL_IMAGES]
        affordable = max(int(BUDGET_SECONDS / self.seconds / TAIL_STYLES), FEWEST_TAIL_IMAGES)
        size = design.images if "images" in design.fixed else affordable
        return shuffled[: ENVIRONMENT_FACTOR * size], shuffled[: min(size, TAIL_IMAGES)]

    def _tail_styles(self, curve: Curve, design: Design, count: int) -> np.ndarray:
        """The styles of the tail's domains, found by drawing from the same stream again."""
        augmentation = self._augmentation(curve, design)
        if not isinstance(augmentation, Restyling):
            return np.empty((count, 0))
        rng = stream(design.seed, "tail styles")
        return np.stack([augmentation.new_domain(rng).parameters for _ in range(count)])

    def _augmentation(self, curve: Curve, design: Design) -> Augmentation:
        kind = augmentation_class(curve)
        table = self.table
        if len(table.sources) < kind.min_sources:
            raise UnavailableError(
                f"{kind.name} mixes {kind.min_sources} source domains or more, and {table.name} "
                f'has {len(table.sources)}. Try the others, with `curves="all"`.'
            )
        target_rows = [table.rows(table.pick_target(design.target))] if kind.reads_target else []
        source_images = SourceImages(
            self._source_rows, self.pictures.tensor, self.pictures.preprocessing(), target_rows
        )
        if issubclass(kind, Restyling):
            source_images.styles = self._source_styles
            source_images.target_styles = [self.pictures.styles(rows) for rows in target_rows]
        settings = {name: getattr(design, name) for name in STYLE_SETTINGS}
        return kind(self.config.model_copy(update=settings), source_images)

    @cached_property
    def _source_rows(self) -> list[np.ndarray]:
        """Training images if there are any, so that styles owe nothing to the held-out ones."""
        rows_of = self.table.training if self.table.has_use("train").any() else self.table.rows
        return [rows_of(source) for source in self.table.sources]

    @cached_property
    def _source_styles(self) -> np.ndarray:
        return np.stack([pooled_style(self.pictures.styles(rows)) for rows in self._source_rows])


def _domains(
    augmentation: Augmentation, design: Design, *position: int | str
) -> Iterator[SyntheticDomain]:
    rng = stream(design.seed, *position)
    while True:
        yield augmentation.new_domain(rng)


def _is_family(kind: type[Augmentation]) -> bool:
    """Whether it makes new domains from the images as they are, without fresh crops."""
    return kind.adds_domain and not kind.recrops


def with_pictures(subject: Subject, pictures: Pictures, config: Config) -> Subject:
    """The subject, with an origin that can measure styles and make views."""
    table = ImageTable(
        name=subject.name, domain=subject.domain, use=subject.use, label=subject.label
    )
    origin = subject.origin
    views = LiveViews(
        table=table,
        pictures=pictures,
        config=config,
        design=origin.design,
        head=subject.head,
        network=origin.network,
        architecture=origin.model.architecture if origin.model else None,
    )
    measure_style = partial(_every_style, table, pictures)
    origin = replace(origin, pictures=pictures, measure_style=measure_style, views=views)
    return replace(subject, origin=origin)


def _every_style(table: ImageTable, pictures: Pictures) -> np.ndarray:
    """Each domain's split is measured and cached by itself, so a new target costs only its rows."""
    _, split = np.unique(np.column_stack([table.domain, table.use]), axis=0, return_inverse=True)
    by_split = split.ravel().argsort(kind="stable")
    ends = np.bincount(split.ravel()).cumsum()
    styles = np.concatenate([pictures.styles(rows) for rows in np.split(by_split, ends[:-1])])
    return styles[by_split.argsort()]
