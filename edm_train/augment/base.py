"""What every augmentation is: a random transform of images, one draw of which is one domain."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from edm_train.augment.sources import SourceImages
from edm_train.config import Config
from edm_train.errors import InputError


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
    """Which of EDM's settings it reads. Runs that differ only in the others count as one."""
    adds_domain: ClassVar[bool] = True
    recrops: ClassVar[bool] = False
    """In training, it is given the batch's images with fresh crops and colours."""
    reads_sources: ClassVar[bool] = True
    """If not, runs with other sources share a frozen encoder's features of its copies."""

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
        return torch.cat([self.apply(image, own, self.new_domain(rng)) for image, own, rng in each])

    def in_training(self, images: Tensor, domains: Tensor, rng: np.random.Generator) -> Tensor:
        """The synthetic copy of one training batch."""
        return self.apply(images, domains, self.new_domain(rng))
