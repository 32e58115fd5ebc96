"""A model and its images at hand: reading them, and making synthetic views on demand."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, get_args

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn

from edm_train.augment import AUGMENTATIONS, Augmentation, Restyling, SourceImages
from edm_train.base.console import progress
from edm_train.base.errors import InputError, UnavailableError, unknown
from edm_train.base.randomness import stream
from edm_train.config import Config
from edm_train.features.pictures import Pictures, blocks
from edm_train.features.subject import Subject
from edm_train.features.views import TAIL_STYLES, Curve, Design, Trials, Views
from edm_train.styles import Mode, Style, StyleGenerator, pooled_style

TAIL_IMAGES = 200
ENVIRONMENT_FACTOR = 16
"""A slow model's environment certificate rests on this many times the images of a domain."""

BUDGET_SECONDS, CURVE_SECONDS = 45, 24
"""Core-seconds for the new views of one estimate, and the least that each of its curves gets."""
FLOPS_PER_SECOND = {"cpu": 65e9, "cuda": 5e12}
SECONDS_PER_VALUE = 5e-8
"""For reading, transforming and hashing a view."""
LADDER = (16, 8, 48), (16, 8, 24), (8, 8, 24), (8, 8, 12), (8, 4, 12), (8, 3, 5), (8, 2, 4)
"""Synthetic domains, repeats and images. A plan takes the first that its budget allows."""


@dataclass(eq=False)
class LiveViews(Views):
    subject: Subject
    """As it was before it had these views."""
    pictures: Pictures
    config: Config
    """The settings that augmentations read."""

    @property
    def curves(self) -> tuple[str, ...]:
        """EDM and Inter, led by any other kind that the run trained with. A slow model gets one."""
        own = AUGMENTATIONS.get(self.config.augment)
        if not (own and own.adds_domain) or own.recrops or own.name in get_args(Mode):
            return super().curves[: 1 if self.slow else None]
        return (own.name,) if self.slow or len(self.subject.sources) < 2 else (own.name, "edm")

    @property
    def families(self) -> tuple[str, ...]:
        sources, has_one_target = len(self.subject.sources), len(self.subject.targets) == 1
        return tuple(
            kind.name
            for kind in AUGMENTATIONS.values()
            if kind.adds_domain and not kind.recrops and kind.min_sources <= sources
            if has_one_target or not kind.reads_target
        )

    def expanded(self, names: Iterable[str]) -> list[str]:
        return [augmentation_class(name).name for name in super().expanded(names)]

    @cached_property
    def seconds(self) -> float:
        example = self.pictures.tensor(np.arange(1))

        def count() -> np.ndarray:
            from torch.utils.flop_counter import FlopCounterMode

            network = self.subject.origin.network or self.pictures.featurize or torch.flatten
            with torch.no_grad(), FlopCounterMode(display=False) as counter:
                network(example)
            return np.array(counter.get_total_flops())

        architecture = self.subject.origin.model and self.subject.origin.model.architecture
        flops = self.pictures.kept(np.arange(0), count, architecture, "flops")
        rate = FLOPS_PER_SECOND["cuda" if example.is_cuda else "cpu"]
        return float(flops / rate + SECONDS_PER_VALUE * example.numel())

    def plan(self, design: Design, curves: int = 1) -> Design:
        names = "synthetic", "repeats", "images"
        if not design.synthetic or design.fixed >= set(names):
            return design
        views = max(BUDGET_SECONDS / curves, CURVE_SECONDS) / self.seconds
        at_hand = min(map(len, self.subject.foldable.values())) // 2
        for rung in LADDER:
            free: dict[str, Any] = dict(zip(names, rung, strict=True))
            plan = replace(design, **{name: free[name] for name in free.keys() - design.fixed})
            if 2 * plan.synthetic * plan.repeats * min(plan.images, at_hand) <= views:
                break
        return plan

    @contextmanager
    def cached_only(self) -> Iterator[None]:
        before, self.pictures.may_compute = self.pictures.may_compute, False
        try:
            yield
        finally:
            self.pictures.may_compute = before

    @cached_property
    def _source_rows(self) -> list[np.ndarray]:
        """Training images if there are any, so that styles owe nothing to the held-out ones."""
        subject = self.subject
        return [
            *map(
                subject.training if subject.has_use("train").any() else subject.rows,
                subject.sources,
            )
        ]

    @cached_property
    def _source_styles(self) -> np.ndarray:
        return np.stack([pooled_style(self.pictures.styles(rows)) for rows in self._source_rows])

    def _augmentation(self, curve: Curve, design: Design) -> Augmentation:
        kind, subject = augmentation_class(curve), self.subject
        if len(subject.sources) < kind.min_sources:
            raise UnavailableError(
                f"{kind.name} mixes {kind.min_sources} source domains or more, and {subject.name} "
                f'has {len(subject.sources)}. Try the others, with `curves="all"`.'
            )
        targets = [subject.rows(subject.pick_target(design.target))] if kind.reads_target else []
        pool = SourceImages(
            self._source_rows, self.pictures.tensor, self.pictures.preprocessing(), targets
        )
        if issubclass(kind, Restyling):
            pool.styles = self._source_styles
            pool.target_styles = [*map(self.pictures.styles, targets)]
        own = {name: getattr(design, name) for name in ("eta", "alpha_inter", "alpha_extra")}
        return kind(self.config.model_copy(update=own), pool)

    def style_generator(self, curve: Curve, design: Design) -> StyleGenerator | None:
        augmentation = self._augmentation(curve, design)
        return augmentation.draw_style if isinstance(augmentation, Restyling) else None

    def tensors(
        self, curve: Curve, rows: np.ndarray, *use: int | str, design: Design | None = None
    ) -> Iterator[Tensor]:
        design = design or self.subject.origin.design
        augmentation, rng = self._augmentation(curve, design), stream(design.seed, *use)
        sources = np.array(self.subject.sources)
        for block in blocks(rows):
            images = self.pictures.tensor(block.ravel())
            is_picture = images.ndim == 4 and images.shape[1] in (1, 3)
            if not (is_picture or isinstance(augmentation, Restyling)):
                raise UnavailableError(f"Only grey or RGB images can be altered: {images.shape}.")
            own = (self.subject.domain[block.reshape(-1, 1)] == sources).argmax(axis=1)
            pieces = images.chunk(len(block)), torch.from_numpy(own).chunk(len(block))
            domains = [augmentation.new_domain(rng) for _ in block]
            yield torch.cat([*map(augmentation.apply, *pieces, domains)])

    def features(
        self, curve: Curve, rows: np.ndarray, *use: int | str, design: Design | None = None
    ) -> np.ndarray:
        # A mark, so that under `cached_only` views never made are refused before any pixel is read.
        self.pictures.remember(
            np.arange(0), lambda: np.zeros(0), isinstance(curve, str) and curve, use[:1]
        )
        found = []
        with progress("Making synthetic domains", rows.size) as advance:
            for images in self.tensors(curve, rows, *use, design=design):
                # Keyed by the pixels, since a user may edit a transform between two commands.
                key, run = images.float().cpu().numpy(), partial(self.pictures.run, images)
                found.append(self.pictures.remember(np.arange(0), run, key))
                advance(len(images))
        return np.concatenate(found).reshape(*rows.shape, -1)

    def trials(self, curve: Curve, design: Design, styles: int = TAIL_STYLES) -> Trials:
        subject = self.subject
        head, rows = subject.linear_head(), subject.held_out()
        subject.labels(rows)
        for source in subject.sources:
            subject.training(source)  # Domains drawn from held-out images would void a certificate.
        shuffled, size = stream(design.seed, "tail images").permutation(rows), TAIL_IMAGES
        if self.slow:
            affordable = max(int(BUDGET_SECONDS / self.seconds / TAIL_STYLES), 8)
            size = design.images if "images" in design.fixed else affordable
            rows = shuffled[: ENVIRONMENT_FACTOR * size]
        sample = shuffled[: min(size, TAIL_IMAGES)]
        fresh = self.features(curve, rows, "environment styles", design=design)
        tail = self.features(curve, np.tile(sample, (styles, 1)), "tail styles", design=design)
        p = softmax([head.logits(block) for block in tail], axis=2).astype(np.float64)
        drawn, rng = np.empty((styles, 0)), stream(design.seed, "tail styles")
        if isinstance(augmentation := self._augmentation(curve, design), Restyling):
            drawn = np.stack([augmentation.new_domain(rng).parameters for _ in range(styles)])
        return Trials(
            environment_wrong=head.logits(fresh).argmax(axis=1) != subject.label[rows],
            tail_styles=drawn,
            tail_wrong=p.argmax(axis=2) != subject.label[sample],
            tail_loss=1 - p[:, np.arange(len(sample)), subject.label[sample]].mean(axis=1),
        )


def augmentation_class(curve: Curve) -> type[Augmentation]:
    if isinstance(curve, str):
        names = [name for name, kind in AUGMENTATIONS.items() if kind.adds_domain]
        if curve not in names:
            error = unknown("curve", curve, [*names, "control", "all"])
            raise InputError(f"{error} One of your own needs its file as `plugin`.")
        return AUGMENTATIONS[curve]
    if isinstance(curve, type) and issubclass(curve, Augmentation):
        return curve
    function: Callable[..., Any] = curve
    is_module = isinstance(curve, nn.Module)
    parameters = [*inspect.signature(getattr(curve, "forward", curve)).parameters.values()]
    # A style generator takes two arguments too, so the first has to say that it is images.
    takes_images = any(
        first.name.startswith(("image", "img")) or "Tensor" in str(first.annotation)
        for first in parameters[:1]
    )
    takes_two = len(parameters) > 1 or any(p.kind is p.VAR_POSITIONAL for p in parameters)
    takes_rng = len(parameters) > 1 and parameters[1].default is inspect.Parameter.empty

    class Transform(Augmentation):
        name = getattr(function, "__name__", type(function).__name__)

        def draw(self, rng: np.random.Generator) -> int:
            return int(rng.integers(2**63))

        def transform(self, images: Tensor, seed: int) -> Tensor:
            return function(images, np.random.default_rng(seed)) if takes_rng else function(images)

    class Generator(Restyling):
        name = Transform.name

        def draw_style(self, sources: Style, rng: np.random.Generator) -> Style:
            try:
                return function(sources, rng)
            except (TypeError, AttributeError) as error:
                raise InputError(
                    f"{self.name} failed as a style generator (sources, rng): {error}. "
                    "If it transforms images, name its first argument 'images'."
                ) from error

    is_transform = takes_images or not takes_two or (is_module and not takes_rng)
    return Transform if is_transform else Generator


def with_pictures(subject: Subject, pictures: Pictures, config: Config) -> Subject:
    """The subject, with an origin that can measure styles and make views.

    Each domain's split is measured and cached by itself, so a new target costs only its own rows.
    """

    def styles() -> np.ndarray:
        pairs = np.column_stack([subject.domain, subject.use])
        _, part = np.unique(pairs, axis=0, return_inverse=True)
        order = part.ravel().argsort(kind="stable")
        parts = np.split(order, np.bincount(part.ravel()).cumsum()[:-1])
        return np.concatenate([*map(pictures.styles, parts)])[order.argsort()]

    views = LiveViews(subject, pictures, config)
    origin = replace(subject.origin, pictures=pictures, measure_style=styles, views=views)
    return replace(subject, origin=origin)
