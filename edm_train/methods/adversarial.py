"""Methods that train against a second network: DANN, CrossGrad and PAR."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, nll_loss

from edm_train.config.settings import Share
from edm_train.methods.base import Context, Method, register
from edm_train.methods.batch import Batch
from edm_train.methods.erm import ERM
from edm_train.methods.gradients import reverse_gradient
from edm_train.methods.layers import BatchNorm, intercepted, map_shapes, passes
from edm_train.networks.classifier import Classifier

HIDDEN = 256
"""The width of the discriminator's hidden layers."""


@register
class DANN(ERM):
    """A discriminator learns each image's domain from features that learn to hide it.

    Domain-adversarial training (Ganin et al. 2016). The synthetic images have a domain label of
    their own. The reference's `alpha` of 1 is for pretrained networks: from scratch it drowns the
    class gradient, so it is then 0.01.
    """

    class Settings(ERM.Settings):
        alpha: NonNegativeFloat | None = None
        """The weight of the discriminator's reversed gradient on the features. By default 1 with
        pretrained weights and 0.01 without, where 1 stops the classes from being learned."""
        synthetic_domain: Literal["new", "source"] = "new"
        """The domain label of a synthetic image: one more, as in the paper, or its source's, as
        in the authors' code."""
        domain_loss: Literal["cross-entropy", "entropy"] = "cross-entropy"
        """The paper's loss, or the default of its authors' code: the entropy of the
        discriminator's prediction, which uses no domain labels."""

    name = "dann"
    shapes_features = True
    min_sources = 2
    distributable = True
    compilable = True
    settings: Settings
    network: Classifier

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        default_alpha = 1.0 if context.pretrained else 0.01
        self.alpha = default_alpha if settings.alpha is None else settings.alpha
        outputs = context.num_domains if settings.synthetic_domain == "new" else context.num_sources
        self.discriminator = nn.Sequential(
            *_hidden_layer(self.network.head.in_features),
            *_hidden_layer(HIDDEN),
            nn.Linear(HIDDEN, outputs),
        )

    def loss(self, batch: Batch) -> Tensor:
        features = self.features(batch)
        class_loss = cross_entropy(self.network.logits(features), batch.labels)
        domain_loss = self.domain_loss(reverse_gradient(features, self.alpha), batch)
        return self.scaled(class_loss + domain_loss, batch)

    def domain_loss(self, features: Tensor, batch: Batch) -> Tensor:
        # Normalising each domain alone would erase what the discriminator looks for.
        parts = [batch] if self.batch_norm == "per-domain" else passes(batch, self.batch_norm)
        shares = features.split([len(part) for part in parts])
        logits = torch.cat([self.discriminator(share) for share in shares])
        if self.settings.domain_loss == "entropy":
            return cross_entropy(logits, logits.softmax(1))
        if self.settings.synthetic_domain == "source" and batch.synthetic is not None:
            return cross_entropy(logits, batch.real.domains.repeat(2))
        return cross_entropy(logits, batch.domains)


def _hidden_layer(inputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, HIDDEN), nn.BatchNorm1d(HIDDEN), nn.ReLU()]


LARGEST_SLOPE = 0.1
"""The gradient that perturbs an image is clipped to this, in each pixel."""


@register
class CrossGrad(Method):
    """A class network and a domain network each also train on images that trouble the other.

    Shankar et al. 2018, in Dassl's form: two networks, each trained on the other's perturbation.
    The EDM authors' code instead shares one backbone, and trains each head on its own perturbation.
    """

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "pooled"
        epsilon: NonNegativeFloat = 1.0
        """The multiple of the loss's gradient that is added to the images."""
        alpha: Share = 0.5
        """The perturbed images' share of each network's loss."""

    name = "crossgrad"
    needs_images = "moves pixels along gradients"
    min_sources = 2
    settings: Settings

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.domain_network = context.classifier(context.num_domains)

    def class_loss(self, batch: Batch) -> Tensor:
        return cross_entropy(self.logits(batch), batch.labels)

    def domain_loss(self, batch: Batch) -> Tensor:
        # Always one pass: normalising each domain alone would erase what this network looks for.
        return cross_entropy(self.domain_network(batch.images), batch.domains)

    def backward(self, batch: Batch) -> Tensor:
        clean_loss, harder_to_classify = self.clean_pass(self.class_loss, batch)
        _, harder_to_place = self.clean_pass(self.domain_loss, batch)
        (self.settings.alpha * self.domain_loss(harder_to_classify)).backward()
        perturbed_loss = self.settings.alpha * self.class_loss(harder_to_place)
        perturbed_loss.backward()
        return clean_loss + perturbed_loss

    def clean_pass(self, loss_of: Callable[[Batch], Tensor], batch: Batch) -> tuple[Tensor, Batch]:
        """Backpropagate the clean share of a loss. Returns it, and the batch moved uphill on it."""
        # A view, since the hooks that count FLOPs for `bench` refuse the gradient of a leaf.
        images = batch.images.detach().requires_grad_().view_as(batch.images)
        loss = loss_of(replace(batch, images=images))
        (slope,) = torch.autograd.grad(loss, images, retain_graph=True)
        share = (1 - self.settings.alpha) * loss
        share.backward()
        shift = self.settings.epsilon * slope.clamp(-LARGEST_SLOPE, LARGEST_SLOPE)
        return share, replace(batch, images=batch.images + shift)


STEM = "act1"
"""The layer whose maps the adversary reads."""


@register
class PAR(Method):
    """An adversary reads the class from each position of the stem, which learns to hide it.

    Patch-wise adversarial regularisation (Wang et al. 2019). The reference has AlexNet, two
    alternating optimisers, and a ReLU on the adversary's logits. Ours has a reversed gradient and
    no ReLU.
    """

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
