"""The options of `radius`. `--help` imports this, so it imports nothing heavy."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import tyro
from pydantic import Field, SkipValidation, model_validator

from edm_theory.common.options import DesignOptions
from edm_theory.maths.definition import Definition
from edm_train.base.errors import InputError

Space = Literal["style", "features", "heads"]
RadiusEstimator = Literal["exact", "energy"]
Curves = Sequence[str] | Mapping[str, str | Callable[..., Any]]


class RadiusOptions(DesignOptions):
    """What to measure, and how much to draw."""

    space: Space | None = None
    """Where distances are measured. By default, both style and features."""
    definition: Annotated[Definition, tyro.conf.arg(name="radius")] = "hull"
    """To the domains' span, to the nearest, or on average; or `sampling`, the cost of seeing only
    N styles."""
    curves: Annotated[
        Curves | None, SkipValidation, tyro.conf.arg(constructor=tuple[str, ...])
    ] = ()
    """Values of --augment, or all, which ranks them and may recommend one. By default edm and
    inter, and edm-wide in style space. The other spaces always add a control."""
    repeats: Annotated[int, Field(ge=2)] | None = None
    """Draws of folds, samples and styles. By default 8; 100 in style space; 20 for `sampling`."""
    estimator: RadiusEstimator | None = None
    """In feature space: exact W1, or the energy distance, which has no floor. By default, both."""
    real: bool = False
    """Count real sources, over 64 random subsets, in place of synthetic domains."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        is_sampling = self.definition == "sampling"
        if is_sampling and self.space not in (None, "style"):
            raise InputError(
                'The sampling radius exists in style space only. Give `space="style"`.'
            )
        in_features = not is_sampling and self.space in (None, "features")
        if self.estimator == "energy" and not in_features:
            raise InputError("The energy distance applies to feature space. Drop `estimator`.")
        if self.real and (not in_features or self.curves or self.max_synthetic or self.eta):
            raise InputError(
                "`real` counts real domains in feature space, so it takes no `curves`, "
                "`max_synthetic`, `eta` or other `space`."
            )
        return self
