"""Cross-gradient training (Shankar et al. 2018), in Dassl's form."""

from collections.abc import Callable
from dataclasses import replace

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

from edm_train.config.settings import Share
from edm_train.methods.base import Context, Method
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import BatchNorm
from edm_train.methods.registry import register

LARGEST_SLOPE = 0.1


@register
class CrossGrad(Method):
    """A class network and a domain network each also train on images that trouble the other."""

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
        images = batch.images.detach().requires_grad_()
        loss = loss_of(replace(batch, images=images))
        (slope,) = torch.autograd.grad(loss, images, retain_graph=True)
        share = (1 - self.settings.alpha) * loss
        share.backward()
        shift = self.settings.epsilon * slope.clamp(-LARGEST_SLOPE, LARGEST_SLOPE)
        return share, replace(batch, images=batch.images + shift)
