"""The options of `radius`. `--help` imports this, so it imports nothing heavy."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Annotated, Any, Literal, Self

import tyro
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    SkipValidation,
    model_validator,
)

from edm_theory.common.options import DrawOptions
from edm_theory.maths.definition import Definition
from edm_train.base.errors import InputError

Space = Literal["style", "features", "heads"]
RadiusEstimator = Literal["exact", "energy"]
Curves = Sequence[str] | Mapping[str, str | Callable[..., Any]]
EDM_SETTINGS = "eta", "alpha_inter", "alpha_extra"


def _as_several(value: Any) -> Any:
    if value is None:
        return ()
    return (value,) if isinstance(value, Real) else value


Several = BeforeValidator(_as_several)
"""In Python, such an option also takes a lone number."""


class RadiusOptions(DrawOptions):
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
    max_synthetic: NonNegativeInt | None = None
    """The most synthetic domains. By default 32, and 64 in style space."""
    repeats: Annotated[int, Field(ge=2)] | None = None
    """Draws of folds, samples and styles. By default 4; 100 in style space; 20 for `sampling`."""
    images: Annotated[int, Field(ge=2)] | None = None
    """Images that each synthetic domain alters in each fold. By default up to 16, and then more
    for the domains that a blend uses."""
    eta: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], Several] = ()
    """EDM's threshold. One value replaces the run's. Several are compared in style space."""
    alpha_inter: Annotated[tuple[PositiveFloat, ...], Several] = ()
    """The concentration of EDM's mixing weights: one value or several, as for `eta`."""
    alpha_extra: Annotated[tuple[PositiveFloat, ...], Several] = ()
    """The concentration of its extrapolation: one value or several, as for `eta`."""
    estimator: RadiusEstimator | None = None
    """In feature space: exact W1, or the energy distance, which has no floor. By default, both."""
    real: bool = False
    """Count real sources, over 64 random subsets, in place of synthetic domains."""

    @property
    def design_changes(self) -> dict[str, Any]:
        """The options that are fields of a `Design` too. None leaves a field as it is."""
        changes = {name: getattr(self, name) for name in ("repeats", "images", "seed")}
        given = {name: getattr(self, name) for name in EDM_SETTINGS}
        return changes | {name: values[0] for name, values in given.items() if len(values) == 1}

    @property
    def compared(self) -> dict[str, tuple[float, ...]]:
        """EDM's settings that were given several values."""
        given = {name: getattr(self, name) for name in EDM_SETTINGS}
        return {name: values for name, values in given.items() if len(values) > 1}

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
        sets_edm = self.eta or self.alpha_inter or self.alpha_extra
        if self.real and (not in_features or self.curves or self.max_synthetic or sets_edm):
            raise InputError(
                "`real` counts real domains in feature space, so it takes no `curves`, "
                "`max_synthetic`, `eta` or other `space`."
            )
        return self
