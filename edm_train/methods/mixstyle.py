"""MixStyle (Zhou et al. 2021)."""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

from edm_train.augment.edm import restyle
from edm_train.config.settings import Share
from edm_train.devices import upload
from edm_train.errors import InputError
from edm_train.methods.base import Context, Method
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import FROZEN_HELP
from edm_train.methods.layers import intercepted, map_shapes
from edm_train.methods.mixing import blend
from edm_train.methods.registry import register
from edm_train.models.networks import Classifier

BatchNormInOnePass = Annotated[
    Literal["pooled", "frozen"],
    Field(description=f"Styles can only mix across domains in a single pass. {FROZEN_HELP}"),
]


def mix_styles(maps: Tensor, partners: np.ndarray, own_share: np.ndarray) -> Tensor:
    """Give each image a blend of its own and its partner's channel means and deviations."""
    exact = maps.detach().to(torch.promote_types(maps.dtype, torch.float32))
    variance, mean = torch.var_mean(exact, dim=(2, 3))
    std = (variance + 1e-6).sqrt()
    rows = upload(partners, maps.device)
    new_mean, new_std = blend(mean, mean[rows], own_share), blend(std, std[rows], own_share)
    return restyle(maps, mean, std, new_mean, new_std)


@register
class MixStyle(Method):
    """Cross-entropy while images trade feature statistics after the first residual stages."""

    class Settings(Method.Settings):
        batch_norm: BatchNormInOnePass = "pooled"
        stages: Annotated[int, Field(ge=1, le=4)] = 3
        """Mix after this many residual stages, from the first."""
        probability: Share = 0.5
        """The chance that a stage mixes in a given step."""
        alpha: PositiveFloat = 0.1
        """Each image blends in a proportion drawn from Beta(alpha, alpha)."""

    name = "mixstyle"
    needs_images = "mixes statistics inside the backbone"
    settings: Settings
    network: Classifier

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.stages = [f"layer{number}" for number in range(1, settings.stages + 1)]
        if any(shape[1:] == (1, 1) for shape in map_shapes(self.network, self.stages, self.name)):
            raise InputError(
                f"At {context.config.image_size} px, {self.stages[-1]} has one pixel left, which "
                "has no style to mix. Raise --image-size, or lower --mixstyle.stages."
            )

    def loss(self, batch: Batch) -> Tensor:
        with intercepted(self.network, self.stages, self.mix):
            return cross_entropy(self.logits(batch), batch.labels)

    def mix(self, maps: Tensor) -> Tensor:
        rng, alpha = self.step.rng, self.settings.alpha
        if not self.training or rng.random() >= self.settings.probability:
            return maps
        return mix_styles(maps, rng.permutation(len(maps)), rng.beta(alpha, alpha, len(maps)))
