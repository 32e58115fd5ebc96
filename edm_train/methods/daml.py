"""Domain-augmented meta-learning (Shu et al. 2021), to first order."""

from dataclasses import dataclass

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div

from edm_train.devices import upload
from edm_train.methods.base import Method
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import BatchNorm
from edm_train.methods.ensemble import EnsembleMethod
from edm_train.methods.gradients import add_gradients, gradients_of, shifted
from edm_train.methods.mixing import soft_labels, with_synthetic_parts
from edm_train.methods.registry import register
from edm_train.models.networks import Classifier

# Dirichlet concentrations of the domains that a blend leans to, and of the rest.
MAJOR, MINOR = 0.6, 0.2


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
    """Each source's network takes a trial step on it, and must then do well on the others."""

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
            + self.settings.mix_weight * self.mix_loss(view, own=MAJOR, others=MINOR)
            + self.settings.distill_weight * self.distill_loss(view, views)
            for view in views
        ]
        return torch.stack(losses).sum()

    def meta_loss(self, batch: Batch) -> Tensor:
        losses = []
        for view in self.views(batch):
            others = [n for n in range(batch.num_sources) if n != view.source]
            losses += [self.settings.meta_weight * view.loss(other) for other in others]
            mix_loss = self.mix_loss(view, own=MINOR, others=MAJOR)
            losses.append(self.settings.meta_mix_weight * mix_loss)
        return torch.stack(losses).sum()

    def views(self, batch: Batch) -> list[View]:
        pairs = zip(self.network.members, with_synthetic_parts(batch, self.step.rng), strict=True)
        return [
            View(source, member, part, self.domain_features(part, member))
            for source, (member, part) in enumerate(pairs)
        ]

    def mix_loss(self, view: View, own: float, others: float) -> Tensor:
        features, labels = self.mix(view, own, others)
        return cross_entropy(view.member.logits(features), labels)

    def mix(self, view: View, own: float, others: float) -> tuple[Tensor, Tensor]:
        """Blends of one random image's features from every domain, and their blended labels."""
        features, labels = [], []
        for unshuffled, group in zip(view.features, view.batch.groups(), strict=True):
            rows = upload(self.step.rng.permutation(len(group)), unshuffled.device)
            features.append(unshuffled[rows])
            labels.append(soft_labels(group, self.context.num_classes)[rows])
        concentration = np.where(np.arange(len(features)) == view.source, own, others)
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
