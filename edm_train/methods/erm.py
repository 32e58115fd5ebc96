"""Empirical risk minimisation, with one network or with one for each source."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from edm_train.methods.base import Method, register
from edm_train.methods.batch import Batch
from edm_train.methods.layers import FROZEN_HELP, BatchNorm
from edm_train.networks.classifier import Ensemble

BatchNormOrApart = Annotated[
    Literal["pooled", "per-domain", "synthetic-apart", "frozen"],
    Field(
        description="One pass over the whole batch; one for each domain; or one for the real and "
        f"one for the synthetic images, as in the EDM authors' code. {FROZEN_HELP}"
    ),
]


@register
class ERM(Method):
    """Cross-entropy, averaged over all images."""

    class Settings(Method.Settings):
        batch_norm: BatchNormOrApart = "pooled"
        synthetic_loss: Literal["average", "add"] = "average"
        """Average the real and synthetic images' losses, as in the paper, or add them, as in its
        authors' code, which doubles the gradient."""

    name = "erm"
    distributable = True
    compilable = True
    settings: Settings

    def loss(self, batch: Batch) -> Tensor:
        return self.scaled(cross_entropy(self.logits(batch), batch.labels), batch)

    def scaled(self, mean_loss: Tensor, batch: Batch) -> Tensor:
        # Real and synthetic images are equally many, so their two means add to twice the one.
        adds = self.settings.synthetic_loss == "add" and batch.synthetic is not None
        return 2 * mean_loss if adds else mean_loss


class EnsembleMethod(Method):
    min_sources = 2
    network_per_source = True
    network: Ensemble

    def build_network(self) -> Ensemble:
        return Ensemble([self.context.classifier() for _ in range(self.context.num_sources)])


@register
class ERMEnsemble(EnsembleMethod):
    """A control for DAML: as many networks, each trained by ERM on batches of its own."""

    class Settings(Method.Settings):
        batch_norm: BatchNorm = "pooled"

    name = "erm-ensemble"
    distributable = True

    def backward(self, batch: Batch) -> Tensor:
        losses = []
        for index, member in enumerate(self.network.members):
            member_batch = self.step.draw_batch() if index else batch
            losses.append(cross_entropy(self.logits(member_batch, member), member_batch.labels))
            losses[-1].backward()
        return torch.stack(losses).mean()
