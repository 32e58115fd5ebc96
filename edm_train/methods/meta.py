"""Methods that rehearse meeting a new domain: MLDG, Feature-Critic, Epi-FCR and DAML."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy, kl_div, linear

from edm_train.base.devices import upload
from edm_train.methods.base import Context, Method, register
from edm_train.methods.batch import Batch
from edm_train.methods.erm import EnsembleMethod
from edm_train.methods.gradients import add_gradients, gradients_of, shifted, trainable
from edm_train.methods.layers import BatchNorm, statistics_unchanged
from edm_train.methods.mixing import soft_labels, with_synthetic_parts
from edm_train.networks.classifier import Classifier


@register
class MLDG(Method):
    """The mean of ∇L_i(θ) + β·∇L_j(θ − α∇L_i) over neighbours i, j in a random ring of domains.

    Meta-learning for domain generalization (Li et al. 2018), to first order. The reference runs
    every pass on a copy, with a fresh optimiser. Ours takes a plain gradient step, and the first
    pass of each pair updates BatchNorm's statistics.
    """

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "per-domain"
        inner_lr: NonNegativeFloat = 0.01
        """The rate α of the trial step on one domain."""
        beta: NonNegativeFloat = 1.0
        """The weight of the next domain's loss after that step."""

    name = "mldg"
    min_sources = 2
    settings: Settings

    def backward(self, batch: Batch) -> Tensor:
        ring = self.step.rng.permutation(len(batch.sizes))
        losses = []
        for meta_train, meta_test in zip(ring, np.roll(ring, -1), strict=True):
            loss = self.loss_on(batch, meta_train)
            gradients = gradients_of(loss, self.network)
            add_gradients(self.network, gradients, 1 / len(ring))
            trial_step = shifted(self.network, gradients, -self.settings.inner_lr)
            with trial_step, statistics_unchanged(self.network):
                meta_loss = self.settings.beta * self.loss_on(batch, meta_test)
                (meta_loss / len(ring)).backward()
            losses.append(loss + meta_loss)
        return torch.stack(losses).mean()

    def loss_on(self, batch: Batch, domain: int) -> Tensor:
        if self.batch_norm == "pooled":
            return self.domain_losses(batch)[domain]
        return self.domain_losses(batch.groups()[domain])[0]


HIDDEN = 100
"""The width of the critic's hidden layer."""


@register
class FeatureCritic(Method):
    """A critic of features adds to the loss, and learns to make that help a held-out domain.

    Feature-Critic networks (Li et al. 2019). In the reference, one of PACS's three sources sits out
    each step. Here every domain but the held-out one trains, and the critic uses the run's
    optimiser at its own rate.
    """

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


@register
class EpiFCR(Method):
    """Backbone and head each learn to work with a partner that was not trained for the domain.

    Episodic training of the feature extractor and classifier (Li et al. 2019). The partners are the
    halves of one specialist network per source, and a random head. The specialists' heads cover all
    classes, for the open setting, and the synthetic domain has no specialist. The logged loss
    leaves out the episodic terms.
    """

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "frozen"
        feature_weight: NonNegativeFloat = 2.0
        """The weight of the loss of the backbone under another domain's head."""
        classifier_weight: NonNegativeFloat = 0.05
        """The weight of the loss of the head on another domain's backbone."""
        random_weight: NonNegativeFloat = 0.1
        """The weight of the loss of the backbone under the random head."""
        warmup_steps: NonNegativeInt | None = None
        """Steps of plain cross-entropy first. The default scales with --steps: 500 at 3,030."""

    name = "epi-fcr"
    shapes_features = True
    min_sources = 2
    network_per_source = True
    min_batch_size = 2
    settings: Settings
    network: Classifier
    specialists: list[Classifier]

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        specialists = [context.classifier() for _ in range(context.num_sources)]
        self.specialists = nn.ModuleList(specialists)  # type: ignore[assignment]
        self.random_head = nn.Linear(self.network.head.in_features, context.num_classes)
        self.random_head.requires_grad_(False)
        self.warmup_steps = context.steps_or_share(settings.warmup_steps, 500 / 3_030)

    def backward(self, batch: Batch) -> Tensor:
        source_groups = self.step.draw_batch().real.groups()
        for specialist, group in zip(self.specialists, source_groups, strict=True):
            cross_entropy(specialist(group.images), group.labels).backward()
        features = self.domain_features(batch)
        loss = torch.stack(self.domain_losses(batch, features)).sum()
        warming_up = self.step.index < self.warmup_steps
        (loss if warming_up else loss + self.episode_loss(batch, features)).backward()
        # Logging the episodes too would make the curve jump when they start.
        return loss

    def episode_loss(self, batch: Batch, features: list[Tensor]) -> Tensor:
        rng, groups = self.step.rng, batch.groups()
        domain = rng.integers(len(groups))
        partner = self.specialists[rng.choice([n for n in range(batch.num_sources) if n != domain])]
        episode = groups[domain]
        with torch.no_grad(), statistics_unchanged(partner):
            foreign_features = partner.features(episode.images)
        foreign_head = partner.head.weight.detach(), partner.head.bias.detach()
        feature_loss = cross_entropy(linear(features[domain], *foreign_head), episode.labels)
        classifier_loss = cross_entropy(self.network.logits(foreign_features), episode.labels)
        pairs = zip(features, groups, strict=True)
        random_losses = [cross_entropy(self.random_head(x), group.labels) for x, group in pairs]
        return (
            self.settings.feature_weight * feature_loss
            + self.settings.classifier_weight * classifier_loss
            + self.settings.random_weight * torch.stack(random_losses).sum()
        )


# Dirichlet concentrations of the domains that a blend leans to, and of the rest.
MAJOR = 0.6
MINOR = 0.2


@dataclass(frozen=True)
class View:
    """What the network of one source makes of the sources, and of its share of synthetic images."""

    source: int
    member: Classifier
    batch: Batch
    features: list[Tensor]

    def logits(self, domain: int) -> Tensor:
        return self.member.logits(self.features[domain])

    def loss(self, domain: int) -> Tensor:
        return cross_entropy(self.logits(domain), self.batch.groups()[domain].labels)


@register
class DAML(EnsembleMethod):
    """Each source's network takes a trial step on it, and must then do well on the others.

    Domain-augmented meta-learning (Shu et al. 2021), to first order. The synthetic images are dealt
    out to the networks, and enter only the feature blends. As in the reference, passes at trial
    weights update BatchNorm's statistics.
    """

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "per-domain"
        mix_weight: NonNegativeFloat = 3.0
        """The weight of the loss on feature blends that lean to a network's own source."""
        distill_weight: NonNegativeFloat = 1.0
        """The weight of the divergence from the other networks' predictions."""
        meta_weight: NonNegativeFloat = 1.0
        """After the trial step, the weight of the loss on each other source."""
        meta_mix_weight: NonNegativeFloat = 3.0
        """After the trial step, the weight of the loss on blends that lean to the others."""
        temperature: PositiveFloat = 2.0
        """Softens the predictions that are distilled."""
        inner_lr: NonNegativeFloat = 0.01
        """The rate of the trial step."""

    name = "daml"
    settings: Settings

    def backward(self, batch: Batch) -> Tensor:
        loss = self.train_loss(batch)
        gradients = gradients_of(loss, self.network)
        add_gradients(self.network, gradients)
        # As in the reference, these passes update BatchNorm's running statistics too.
        with shifted(self.network, gradients, -self.settings.inner_lr):
            meta_loss = self.meta_loss(self.step.draw_batch())
            meta_loss.backward()
        return loss + meta_loss

    def train_loss(self, batch: Batch) -> Tensor:
        views = self.views(batch)
        losses = [
            view.loss(view.source)
            + self.settings.mix_weight * self.mix_loss(view, alpha_source=MAJOR, alpha_others=MINOR)
            + self.settings.distill_weight * self.distill_loss(view, views)
            for view in views
        ]
        return torch.stack(losses).sum()

    def meta_loss(self, batch: Batch) -> Tensor:
        losses = []
        for view in self.views(batch):
            others = [n for n in range(batch.num_sources) if n != view.source]
            losses += [self.settings.meta_weight * view.loss(other) for other in others]
            mix_loss = self.mix_loss(view, alpha_source=MINOR, alpha_others=MAJOR)
            losses.append(self.settings.meta_mix_weight * mix_loss)
        return torch.stack(losses).sum()

    def views(self, batch: Batch) -> list[View]:
        pairs = zip(self.network.members, with_synthetic_parts(batch, self.step.rng), strict=True)
        return [
            View(source, member, part, self.domain_features(part, member))
            for source, (member, part) in enumerate(pairs)
        ]

    def mix_loss(self, view: View, alpha_source: float, alpha_others: float) -> Tensor:
        features, labels = self.mix(view, alpha_source, alpha_others)
        return cross_entropy(view.member.logits(features), labels)

    def mix(self, view: View, alpha_source: float, alpha_others: float) -> tuple[Tensor, Tensor]:
        """Blends of one random image's features from every domain, and their blended labels."""
        features, labels = [], []
        for unshuffled, group in zip(view.features, view.batch.groups(), strict=True):
            rows = upload(self.step.rng.permutation(len(group)), unshuffled.device)
            features.append(unshuffled[rows])
            labels.append(soft_labels(group, self.context.num_classes)[rows])
        is_its_source = np.arange(len(features)) == view.source
        concentration = np.where(is_its_source, alpha_source, alpha_others)
        shares = self.draw_shares(concentration, features[0])
        return (shares * torch.stack(features)).sum(0), (shares * torch.stack(labels)).sum(0)

    def distill_loss(self, student: View, views: list[View]) -> Tensor:
        """T²·KL(a random blend of the other networks' predictions ‖ the student's)."""
        temperature, source = self.settings.temperature, student.source
        with torch.no_grad():
            logits = torch.stack([view.logits(source) for view in views if view is not student])
            shares = self.draw_shares(np.ones(len(logits)), logits[0])
            taught = (shares * (logits / temperature).softmax(2)).sum(0)
        predicted = (student.logits(source) / temperature).log_softmax(1)
        return temperature**2 * kl_div(predicted, taught, reduction="batchmean")

    def draw_shares(self, concentration: np.ndarray, rows: Tensor) -> Tensor:
        """A Dirichlet draw for each of `rows`, shaped components × rows × 1."""
        shares = upload(self.step.rng.dirichlet(concentration, len(rows)), rows.device)
        return shares.to(rows.dtype).T[:, :, None]
