"""What every augmentation is: a random transform of images, one draw of which is one domain."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from edm_train.augment.edm import image_styles
from edm_train.base.devices import upload
from edm_train.base.errors import InputError, unknown
from edm_train.base.plugins import add_to_registry, load_plugin
from edm_train.config import Config
from edm_train.data.images.batches import view_batches
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.data.run_data import Sources
from edm_train.styles import pooled_style

STYLE_IMAGES = 512
"""A domain's style is measured on at most this many evenly spaced images. Set by hand."""
STYLE_BATCH = 64
"""How many of those are in memory at a time. Set by hand."""


@dataclass(eq=False)
class SourceImages:
    """The sources' training images. Nothing is read until it is asked for."""

    rows: Sequence[np.ndarray]
    """Each source's rows."""
    read: Callable[[np.ndarray], Tensor]
    """The normalised, un-augmented images of some rows."""
    preprocessing: Preprocessing
    targets: Sequence[np.ndarray] = ()
    """Each target's rows, only for an augmentation that `reads_target`."""

    @classmethod
    def of(cls, sources: Sources, device: torch.device) -> Self:
        def read(rows: np.ndarray) -> Tensor:
            return torch.cat(list(view_batches(sources.store, rows, device)))

        rows = [part.rows for part in sources.training_parts]
        return cls(rows, read, sources.store.preprocessing, sources.targets)

    def __len__(self) -> int:
        return len(self.rows)

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """`count` images in [0, 1], each from a random source."""
        rows = [rng.choice(self.rows[source]) for source in rng.integers(len(self), size=count)]
        return self.to_unit_range(self.read(np.array(rows)))

    @cached_property
    def styles(self) -> np.ndarray:
        """N × 2C: each source's channel means and then deviations, after normalisation."""
        return np.stack([pooled_style(self._image_styles(rows)) for rows in self.rows])

    @cached_property
    def target_styles(self) -> list[np.ndarray]:
        """For each target, the styles of a sample of its images."""
        return [self._image_styles(rows) for rows in self.targets]

    def _image_styles(self, rows: np.ndarray) -> np.ndarray:
        rows = rows[:: -(-len(rows) // STYLE_IMAGES)]
        batches = np.split(rows, range(STYLE_BATCH, len(rows), STYLE_BATCH))
        return torch.cat([image_styles(self.read(batch)) for batch in batches]).cpu().numpy()

    def to_unit_range(self, normalised: Tensor) -> Tensor:
        statistics = torch.tensor([self.preprocessing.mean, self.preprocessing.std])
        mean, std = upload(statistics[..., None, None], normalised.device)
        return (normalised * std + mean).clamp_(0, 1)


@dataclass(frozen=True)
class SyntheticDomain:
    parameters: Any
    seed: int = 0
    """For torch's generator, from which a transform may draw each image's own noise."""


class Augmentation:
    """Subclass it with a `name`, a `draw` and a `transform`, and register the subclass.

    Both methods may read `self.config`, and `draw` may take other source images from
    `self.sources.sample(count, rng)`.
    """

    name: ClassVar[str]
    min_sources: ClassVar[int] = 1
    settings: ClassVar[tuple[str, ...]] = ()
    """The settings that it reads. Its runs count as the same if they differ only in settings that
    belong to other augmentations."""
    adds_domain: ClassVar[bool] = True
    recrops: ClassVar[bool] = False
    """In training, it is given the batch's images with fresh crops and colours."""
    reads_sources: ClassVar[bool] = True
    """If not, runs with other sources share a frozen encoder's features of its copies."""
    reads_target: ClassVar[bool] = False
    """Whether it looks at the target's images, so that a run with it is not blind."""

    state: nn.Module | None = None
    """Whatever changes during training, which is saved with the run."""

    def __init__(self, config: Config, sources: SourceImages) -> None:
        self.require_sources(len(sources))
        self.config, self.sources = config, sources

    def draw(self, rng: np.random.Generator) -> Any:
        """The parameters of one synthetic domain, in any form."""
        return None

    def transform(self, images: Tensor, parameters: Any, /) -> Tensor:
        """B×3×H×W images in [0, 1], as that domain shows them."""
        raise InputError(f"{type(self).__name__} needs a method transform(images, parameters).")

    @classmethod
    def require_sources(cls, count: int) -> None:
        if count < cls.min_sources:
            least = "two" if cls.min_sources == 2 else cls.min_sources
            raise InputError(
                f"{cls.name} needs at least {least} source domains, but has {count}. "
                "Add a source, or choose another augmentation."
            )

    def caution(self) -> str | None:
        """What a user should know of it with these sources and settings, if anything."""
        return None

    def new_domain(self, rng: np.random.Generator) -> SyntheticDomain:
        return SyntheticDomain(self.draw(rng), int(rng.integers(2**63)))

    def apply(self, images: Tensor, domains: Tensor, new: SyntheticDomain) -> Tensor:
        """Normalised images of the sources `domains`, moved into the domain `new`."""
        with torch.random.fork_rng([images.device] if images.is_cuda else []), torch.no_grad():
            torch.default_generator.manual_seed(new.seed)
            if images.is_cuda:
                torch.cuda.default_generators[images.device.index].manual_seed(new.seed)
            changed = self.transform(self.sources.to_unit_range(images), new.parameters)
        is_tensor = isinstance(changed, Tensor)
        if not (is_tensor and changed.shape == images.shape and changed.is_floating_point()):
            found = f"{changed.dtype} shaped {tuple(changed.shape)}" if is_tensor else type(changed)
            raise InputError(
                f"The transform of {self.name} must return a floating-point tensor shaped like its "
                f"input, {tuple(images.shape)}, not {found}."
            )
        return self.sources.preprocessing.normalise(changed.to(images).clamp(0, 1))

    def apply_each(
        self, images: Tensor, domains: Tensor, rngs: Iterable[np.random.Generator]
    ) -> Tensor:
        """Each normalised image in a domain of its own, which its generator alone decides."""
        each = zip(images.split(1), domains.split(1), rngs, strict=True)
        return torch.cat(
            [self.apply(image, source, self.new_domain(rng)) for image, source, rng in each]
        )

    def in_training(self, images: Tensor, domains: Tensor, rng: np.random.Generator) -> Tensor:
        """The synthetic copy of one training batch."""
        return self.apply(images, domains, self.new_domain(rng))


A = TypeVar("A", bound=type[Augmentation])

AUGMENTATIONS: dict[str, type[Augmentation]] = {}
CONTROL, ALL = "control", "all"
"""Words of --curves that name no augmentation."""


def register(augmentation: A) -> A:
    """A class decorator that offers an augmentation to --augment and --curves under its `name`."""
    if (name := vars(augmentation).get("name")) in (CONTROL, ALL):
        raise InputError(f"The augmentation name '{name}' is taken. Give yours another `name`.")
    add_to_registry(AUGMENTATIONS, augmentation, "augmentation")
    return augmentation


def find_augmentation(name: str, plugin: str | Path | None = None) -> type[Augmentation]:
    if plugin:
        load_plugin(plugin)
    if name not in AUGMENTATIONS:
        raise unknown("augmentation", name, AUGMENTATIONS)
    return AUGMENTATIONS[name]
