"""The options of the bound, the guarantees and the Lipschitz constants."""

from typing import Annotated, Any

import tyro
from pydantic import Field, NonNegativeInt, PositiveInt, ValidationInfo, field_validator

from edm_theory.common.options import DesignOptions, Options

# NaN is let through to the validator below, which refuses it in the same words as any other value.
Level = Annotated[float, Field(allow_inf_nan=True)]


class GuaranteeOptions(Options):
    """How sure a guarantee is."""

    delta: Level = 0.05
    """The probability that a bound is allowed to fail."""
    epsilon: Level = 0.1
    """The share of styles, or of new domains, that a tail certificate may miss."""

    @field_validator("delta", "epsilon")
    @classmethod
    def _is_a_probability(cls, value: float, info: ValidationInfo) -> float:
        if not 0 < value < 1:
            raise ValueError(f"`{info.field_name}` must lie strictly between 0 and 1, not {value}.")
        return value


class CertificateOptions(GuaranteeOptions):
    """Which styles the certificates cover."""

    compared: int | None = None
    """How many checkpoints you compared on the validation images, if more than this run's own
    evaluations."""
    curve: Annotated[Any, tyro.conf.arg(constructor=str, help_behavior_hint="(default: edm)")] = (
        "edm"
    )
    """The augmentation whose styles are drawn. In Python it may also be a style generator."""
    eta: Annotated[float, Field(gt=0, lt=1)] | None = None
    """EDM's threshold. By default, the run's."""
    seed: NonNegativeInt | None = None
    """Seeds every draw. By default 0, or a features file's own."""


class BoundOptions(DesignOptions, CertificateOptions):
    """How sure the bounds are, and how much is drawn for them."""

    max_synthetic: NonNegativeInt | None = None
    """The most synthetic domains in the what-if: by default 16, or fewer for a slow network, or
    none."""


class LipschitzOptions(Options):
    """Where the slopes are measured."""

    images: PositiveInt | None = None
    """Images per domain at which the Jacobian is measured. By default 32; fewer beyond ten domains,
    and one for a frozen encoder on a CPU."""
    seed: NonNegativeInt | None = None
    """Seeds the choice of images and styles, 0 by default."""
