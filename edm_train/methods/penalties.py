"""Methods that compare the domains' features or losses: MMD, CORAL, GroupDRO, VREx and DIFEX."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, l1_loss, mse_loss, normalize

from edm_train.methods.base import Context, Method, register
from edm_train.methods.batch import Batch
from edm_train.methods.layers import BatchNorm
from edm_train.networks.classifier import Classifier

KERNEL_SCALES = 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3


def mmd(domains: Sequence[Tensor]) -> Tensor:
    """The mean over pairs of domains of mean k(X,X) + mean k(Y,Y) − 2·mean k(X,Y).

    k(u,v) = Σ_s exp(−s‖u−v‖²) over `KERNEL_SCALES`, and a point is also paired with itself.
    """
    points = torch.cat(list(domains))
    points = points - points.mean(0)
    products = points @ points.T
    # Lengths read off the diagonal put each point at exactly zero from itself, where the
    # narrowest kernel would magnify any rounding a thousandfold.
    lengths = products.diagonal()
    distances = (lengths[:, None] + lengths - 2 * products).clamp_min(0)
    kernel = torch.stack([(-scale * distances).exp() for scale in KERNEL_SCALES]).sum(0)
    averaging = torch.block_diag(*[points.new_full((1, len(x)), 1 / len(x)) for x in domains])
    means, count = averaging @ kernel @ averaging.T, len(domains)
    return 2 * (count * means.diagonal().sum() - means.sum()) / (count * (count - 1))


def coral(domains: Sequence[Tensor]) -> Tensor:
    """The mean over pairs of domains of ‖μ_X − μ_Y‖²/m + ‖C_X − C_Y‖²/m², for m features."""
    means = torch.stack([x.mean(0) for x in domains])
    centred = [x - mean for x, mean in zip(domains, means, strict=True)]
    covariances = torch.stack([x.T @ x / (len(x) - 1) for x in centred])
    # The mean squared difference over pairs is twice the unbiased variance.
    return 2 * (means.var(0).mean() + covariances.var(0).mean())


class Alignment(Method):
    """The mean of the domains' losses, plus a penalty on how their features differ."""

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "per-domain"
        gamma: NonNegativeFloat = 1.0
        """The weight of the penalty."""

    shapes_features = True
    min_sources = 2
    settings: Settings

    def penalty(self, features: list[Tensor]) -> Tensor:
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        features = self.domain_features(batch)
        losses = torch.stack(self.domain_losses(batch, features))
        return losses.mean() + self.settings.gamma * self.penalty(features)


@register
class MMD(Alignment):
    """Penalises the maximum mean discrepancy between the domains' features."""

    name = "mmd"
    compilable = True

    def penalty(self, features: list[Tensor]) -> Tensor:
        return mmd(features)


@register
class CORAL(Alignment):
    """Penalises differences in the mean and covariance of the domains' features.

    Sun and Saenko 2016.
    """

    name = "coral"
    min_batch_size = 2
    compilable = True

    def penalty(self, features: list[Tensor]) -> Tensor:
        return coral(features)


@register
class GroupDRO(Method):
    """A weighted sum of the domains' losses, in which weight drifts to the hardest.

    Group distributionally robust optimisation (Sagawa et al. 2020). DeepDG's default `eta` of 1 is
    a hundred times its largest tuned value, so ours is 0.01.
    """

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "per-domain"
        eta: NonNegativeFloat = 0.01
        """Each step multiplies a domain's weight by exp(eta · its loss)."""

    name = "groupdro"
    min_sources = 2
    compilable = True
    settings: Settings

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.log_weights = nn.Buffer(torch.zeros(context.num_domains).log_softmax(0))

    def loss(self, batch: Batch) -> Tensor:
        losses = torch.stack(self.domain_losses(batch))
        if len(losses) < len(self.log_weights):
            return self.sampled_loss(losses, batch)
        raised = self.log_weights + self.settings.eta * losses.detach()
        self.log_weights.copy_(raised.log_softmax(0))
        return (self.log_weights.exp() * losses).sum()

    def sampled_loss(self, losses: Tensor, batch: Batch) -> Tensor:
        """For K of the N sources. Each counts N/K times, as it is drawn that much less often."""
        domains = torch.cat([group.domains[:1] for group in batch.groups()])
        scale = torch.ones_like(losses)
        scale[: batch.num_sources] = self.context.num_sources / batch.num_sources
        raised = self.log_weights.index_add(0, domains, self.settings.eta * scale * losses.detach())
        self.log_weights.copy_(raised.log_softmax(0))
        return ((self.log_weights[domains] + scale.log()).softmax(0) * losses).sum()


@register
class VREx(Method):
    """The mean of the domains' losses, plus a multiple of their variance.

    Variance risk extrapolation (Krueger et al. 2021).
    """

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "pooled"
        penalty_weight: NonNegativeFloat = 1.0
        """The weight of the variance after the warm-up. During it the weight is 1."""
        warmup_steps: NonNegativeInt | None = None
        """The step at which that weight starts and momentum is cleared. The default scales with
        --steps: 500 at 12,000."""

    name = "vrex"
    min_sources = 2
    compilable = True
    settings: Settings
    weight: Tensor

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.warmup_steps = context.steps_or_share(settings.warmup_steps, 500 / 12_000)
        # A tensor, so that a compiled loss need not know the step.
        self.register_buffer("weight", torch.ones(()), persistent=False)

    def backward(self, batch: Batch) -> Tensor:
        is_warm = self.step.index >= self.warmup_steps
        self.weight.fill_(self.settings.penalty_weight if is_warm else 1.0)
        return super().backward(batch)

    def loss(self, batch: Batch) -> Tensor:
        losses = torch.stack(self.domain_losses(batch))
        return losses.mean() + self.weight * losses.var(correction=0)

    def resets_optimizer(self) -> bool:
        return self.step.index == self.warmup_steps


HALF_WIDTH = 128
"""Of the features. The teacher's are as wide as the half that learns from them."""


def fourier_phase(batch: Batch) -> Batch:
    return replace(batch, images=torch.fft.fft2(batch.images).angle())


class DIFEX(Method):
    """Half the features copy a teacher that sees only Fourier phase; half align across domains.

    Domain-invariant feature exploration (Lu et al. 2022). The teacher trains first. A reward for
    the distance between the halves keeps them different. DeepDG's optimiser omits the student's
    last hidden layer. Here it trains, and its BatchNorm has no scale or shift, or the reward for
    distance could grow without limit. The default weights are the middles of DeepDG's grids,
    rounded down. The teacher sees only real images.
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
        first, second = zip(*[of_domain.chunk(2, dim=1) for of_domain in features], strict=True)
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
