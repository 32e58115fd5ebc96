"""Feature-Critic networks (Li et al. 2019)."""

from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy

from edm_train.methods.base import Context, Method
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import BatchNorm, statistics_unchanged
from edm_train.methods.gradients import add_gradients, gradients_of, trainable
from edm_train.methods.registry import register
from edm_train.models.networks import Classifier

HIDDEN = 100


@register
class FeatureCritic(Method):
    """A critic of features adds to the loss, and learns to make that help a held-out domain."""

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "per-domain"
        beta: NonNegativeFloat = 0.01
        """The weight of the critic's score in the network's loss."""
        critic_weight: NonNegativeFloat = 1.0
        """The scale of the critic's own loss."""
        critic_lr: PositiveFloat = 1e-3
        """The critic's peak learning rate."""

    name = "fc"
    shapes_features = True
    min_sources = 2
    min_batch_size = 2
    settings: Settings
    network: Classifier

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        width = self.network.head.in_features
        self.critic = nn.Sequential(
            nn.Linear(width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1), nn.Softplus()
        )

    def parameter_groups(self) -> list[dict[str, Any]]:
        critic = {"params": trainable(self.critic), "lr": self.settings.critic_lr}
        return [{"params": trainable(self.network)}, critic]

    def backward(self, batch: Batch) -> Tensor:
        loss, critic_loss = self.episode(batch)
        add_gradients(self.critic, gradients_of(critic_loss, self.critic))
        return loss

    def episode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Leave the network's gradients. Returns its loss and the critic's."""
        groups = batch.groups()
        held_out = groups.pop(self.step.rng.integers(len(groups)))
        seen = _joined(groups)
        # The faster kernels for attention have no second derivative.
        with sdpa_kernel(SDPBackend.MATH):
            features = self.domain_features(seen)
        class_loss = torch.stack(self.domain_losses(seen, features)).sum()
        score = self.settings.beta * torch.stack([self.critic(x).mean() for x in features]).sum()

        backbone, rate = self.network.backbone, self.step.learning_rate
        plain = gradients_of(class_loss, self.network, retain_graph=True)
        advice = gradients_of(score, backbone, create_graph=True)
        add_gradients(self.network, plain)
        add_gradients(backbone, advice)

        # The backbone's parameters come first, so zip leaves the head's gradients out.
        old = [(p - rate * g).detach() for p, g in zip(trainable(backbone), plain, strict=False)]
        new = [p - rate * g for p, g in zip(old, advice, strict=True)]
        with torch.no_grad():
            unadvised = self.trial_loss(old, held_out)
        harm = self.trial_loss(new, held_out) - unadvised
        return class_loss + score, self.settings.critic_weight * harm.tanh()

    def trial_loss(self, weights: list[Tensor], batch: Batch) -> Tensor:
        """The loss with other weights in the backbone, differentiable with respect to them."""
        named = self.network.backbone.named_parameters(prefix="backbone")
        trial = dict(zip([name for name, p in named if p.requires_grad], weights, strict=True))
        with statistics_unchanged(self.network):
            return cross_entropy(functional_call(self.network, trial, batch.images), batch.labels)


def _joined(groups: list[Batch]) -> Batch:
    return Batch(
        torch.cat([group.images for group in groups]),
        torch.cat([group.labels for group in groups]),
        torch.cat([group.domains for group in groups]),
        tuple(map(len, groups)),
        sum(group.num_sources for group in groups),
    )
