"""Patch-wise adversarial regularisation (Wang et al. 2019)."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, nll_loss

from edm_train.methods.base import Context, Method
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import BatchNorm
from edm_train.methods.gradients import reverse_gradient
from edm_train.methods.layers import intercepted, map_shapes
from edm_train.methods.registry import register
from edm_train.models.networks import Classifier

STEM = "act1"


@register
class PAR(Method):
    """An adversary reads the class from each position of the stem, which learns to hide it."""

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "pooled"
        adversary_weight: NonNegativeFloat = 0.01
        """The weight of the adversary's reversed gradient on the stem."""

    name = "par"
    needs_images = "trains the backbone's first layer"
    distributable = True
    settings: Settings
    network: Classifier

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        channels = map_shapes(self.network, [STEM], self.name)[0][0]
        self.adversary = nn.Conv2d(channels, context.num_classes, kernel_size=1)

    def loss(self, batch: Batch) -> Tensor:
        stems: list[Tensor] = []
        with intercepted(self.network, [STEM], stems.append):
            logits = self.logits(batch)
        guesses = torch.cat([self.guess(maps.to(logits.dtype)) for maps in stems])
        return cross_entropy(logits, batch.labels) + nll_loss(guesses, batch.labels)

    def guess(self, maps: Tensor) -> Tensor:
        """The adversary's log-probabilities, averaged over each image's positions."""
        logits = self.adversary(reverse_gradient(maps, self.settings.adversary_weight))
        return logits.log_softmax(1).mean((2, 3))
