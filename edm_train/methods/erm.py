"""Empirical risk minimisation."""

from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from edm_train.methods.base import Method
from edm_train.methods.batch import Batch
from edm_train.methods.batchnorm import FROZEN_HELP
from edm_train.methods.registry import register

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
