"""Augmentations that only change each channel's mean and deviation, as EDM does."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from edm_train.augment.base import Augmentation, SourceImages, SyntheticDomain, register
from edm_train.augment.edm import EDM, restyle
from edm_train.base.devices import upload
from edm_train.base.errors import InputError
from edm_train.base.randomness import derived_seed
from edm_train.config import Config
from edm_train.styles import Style, draw_styles, pooled_style

LEAST_CONTRAST = 0.5
"""The user is warned if synthetic images keep less of the real contrast. Set by hand."""
FEW_DOMAINS = 4
"""The `domains_per_batch` that this warning suggests. Set by hand."""
AIMED_IMAGES = 8
"""How many of the target's images each aimed style is pooled from. Set by hand."""


class Restyling(Augmentation):
    """Subclass it with a `draw_style`. Its domains are points of style space, too."""

    def draw_style(self, sources: Style, rng: np.random.Generator) -> Style:
        """One style of shape (C,), from the sources' styles of shape (N, C)."""
        raise InputError(f"{type(self).__name__} needs a method draw_style(sources, rng).")

    def new_domain(self, rng: np.random.Generator) -> SyntheticDomain:
        return SyntheticDomain(draw_styles(self.draw_style, self.sources.styles, 1, rng)[0])

    def apply(self, images: Tensor, domains: Tensor, new: SyntheticDomain) -> Tensor:
        styles = torch.from_numpy(np.vstack([self.sources.styles, new.parameters]))
        styles = upload(styles.to(images.dtype), images.device)
        source_styles = styles[domains.to(images.device)]
        return restyle(images, *source_styles.chunk(2, dim=1), *styles[-1].chunk(2))


@register
class ExtrapolatedStyles(Restyling):
    """EDM: colour statistics extrapolated beyond the sources', and then mixed."""

    name = "edm"
    min_sources = 2
    settings: ClassVar[tuple[str, ...]] = ("eta", "alpha_extra", "alpha_inter", "edm_momentum")
    state: EDM

    def __init__(self, config: Config, sources: SourceImages) -> None:
        super().__init__(config, sources)
        alphas = config.alpha_inter, config.alpha_extra
        seed = derived_seed(config.seed, "styles")
        self.state = EDM(len(sources), self.name, config.eta, config.edm_momentum, *alphas, seed)  # type: ignore[arg-type]

    def draw_style(self, sources: Style, rng: np.random.Generator) -> Style:
        count = len(sources.mean)
        if (mixed := self.config.batch_domains(count)) < count:
            among = rng.choice(count, mixed, replace=False)
            sources = Style(sources.mean[among], sources.std[among])
        return self.state.sampler.draw(sources, rng)

    def in_training(self, images: Tensor, domains: Tensor, rng: np.random.Generator) -> Tensor:
        # As in the paper, training follows running averages of its batches' styles.
        if (mixed := self.config.batch_domains(len(self.sources))) == len(self.sources):
            return self.state(images, domains)
        return self.state(images, domains, among=domains[:: len(domains) // mixed])

    def caution(self) -> str | None:
        sampler, mixed = self.state.sampler, self.config.batch_domains(len(self.sources))
        if (kept := sampler.contrast_kept(mixed)) >= LEAST_CONTRAST:
            return None
        remedy = "Lower `alpha_inter`."
        if mixed > FEW_DOMAINS:
            remedy = (
                f"With `domains_per_batch={FEW_DOMAINS}` in training they keep "
                f"{sampler.contrast_kept(FEW_DOMAINS):.2f}."
            )
        return (
            f"{self.name} mixes {mixed:,} sources, so its synthetic images fade to {kept:.2f} of "
            f"the real contrast. {remedy}"
        )


@register
class InterpolatedStyles(ExtrapolatedStyles):
    """The sources' colour statistics mixed, without extrapolation."""

    name = "inter"
    settings = ("alpha_inter", "edm_momentum")


@register
class WideStyles(ExtrapolatedStyles):
    """EDM with mean and contrast drawn separately, and the mean extrapolated further."""

    name = "edm-wide"
    settings = ("alpha_extra", "alpha_inter", "edm_momentum")


@register
class JitteredStyles(ExtrapolatedStyles):
    """Random colour statistics with EDM's spread."""

    name = "jitter"


@register
class AimedStyles(Restyling):
    """The colour statistics of a few of the target's images. It reads no label, but is not blind.

    A small sample's style scatters about the target's own, as widely as the target varies.
    """

    name = "aimed"
    reads_target = True

    def draw_style(self, sources: Style, rng: np.random.Generator) -> Style:
        if not (targets := self.sources.target_styles):
            raise InputError("aimed takes its styles from the target's images. Give a `target`.")
        images = targets[rng.integers(len(targets))]
        return Style(*np.split(pooled_style(rng.choice(images, AIMED_IMAGES)), 2))
