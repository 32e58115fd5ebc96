"""Domain-invariant feature exploration (Lu et al. 2022)."""

from dataclasses import replace

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy, l1_loss, mse_loss, normalize

from edm_train.methods.alignment import coral
from edm_train.methods.base import Context, Method
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import BatchNorm
from edm_train.methods.registry import register
from edm_train.models.networks import Classifier

HALF_WIDTH = 128


def fourier_phase(batch: Batch) -> Batch:
    return replace(batch, images=torch.fft.fft2(batch.images).angle())


class DIFEX(Method):
    """Half the features copy a teacher that sees only Fourier phase; half align across domains.

    The teacher trains first. A reward for the distance between the halves keeps them different.
    """

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "pooled"
        distill_weight: NonNegativeFloat = 0.01
        """The weight of the first half's squared error from the teacher's features."""
        align_weight: NonNegativeFloat = 0.01
        """The weight of the CORAL penalty on the second half."""
        explore_weight: NonNegativeFloat = 0.1
        """The weight of the reward for distance between the halves."""
        teacher_steps: PositiveInt | None = None
        """Steps that train the teacher before the run's own. By default as many as --steps."""

    needs_images = "trains a teacher on the images' Fourier phase"
    min_sources = 2
    min_batch_size = 2
    settings: Settings

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.teacher = context.classifier(neck=HALF_WIDTH)
        self.preparation_steps = context.steps_or_share(settings.teacher_steps, 1)

    def build_network(self) -> Classifier:
        return self.context.classifier(neck=2 * HALF_WIDTH)

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        # This also overrides frozen BatchNorm: pretrained statistics say nothing about phases.
        self.teacher.train(self.step.index < 0)
        return self.teacher_loss(batch) if self.step.index < 0 else self.student_loss(batch)

    def teacher_loss(self, batch: Batch) -> Tensor:
        # Restyling leaves the phase of every frequency but zero as it was, so copies add nothing.
        phases = fourier_phase(batch.real)
        return cross_entropy(self.logits(phases, self.teacher), phases.labels)

    def student_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            taught = self.teacher.features(fourier_phase(batch).images).split(batch.sizes)
        features = self.domain_features(batch)
        first, second = zip(*[own.chunk(2, dim=1) for own in features], strict=True)
        by_domain = (
            torch.stack(self.domain_losses(batch, features))
            + self.settings.distill_weight * torch.stack(list(map(mse_loss, first, taught)))
            - self.settings.explore_weight * torch.stack(list(map(self.distance, first, second)))
        )
        return by_domain.mean() + self.settings.align_weight * coral(second)


@register
class DIFEXOri(DIFEX):
    """DIFEX, with the mean squared difference between the halves."""

    name = "difex-ori"

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        return mse_loss(first, second)


@register
class DIFEXNorm(DIFEX):
    """DIFEX, with the mean absolute difference between the halves at unit length."""

    name = "difex-norm"

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        return l1_loss(normalize(first), normalize(second))
