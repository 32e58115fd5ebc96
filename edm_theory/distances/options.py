"""The options of `distances`. `--help` imports this, so it imports nothing heavy."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from edm_theory.common.options import Options
from edm_theory.radius.options import Space
from edm_train.base.errors import InputError

Estimator = Literal["exact", "sliced", "sinkhorn", "energy"]

FEWEST_ROWS = 4
"""A floor compares two disjoint samples of a domain, and each needs at least two rows."""


class DistancesOptions(Options):
    """What to measure, and how much to draw."""

    space: Space = "features"
    """What a domain is: its colour statistics, its features, or heads fitted to those."""
    estimator: Estimator | None = None
    """Exact W1, one of two stand-ins for large samples, or the energy distance, which has no floor.
    By default, the first and the last."""
    class_conditional: bool = False
    """Compare class with class, which takes label shift out. Reads labels."""
    max_samples: Annotated[int, Field(ge=FEWEST_ROWS)] = 2_000
    """The most rows per domain. Memory grows with its square."""
    repeats: Annotated[int, Field(ge=2)] | None = None
    """How many samples are drawn. By default 5, and 100 in style space."""
    seed: NonNegativeInt = 0
    """Seeds the samples."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.space == "style" and self.estimator not in (None, "exact"):
            raise InputError("A distance in style space has a closed form. Drop `estimator`.")
        if self.space == "heads" and self.estimator == "energy":
            raise InputError("The energy distance applies to feature space. Drop `estimator`.")
        if self.space == "heads" and self.class_conditional:
            raise InputError("A head needs more than one class. Drop `class_conditional`.")
        return self
