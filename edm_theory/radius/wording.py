"""How sentences, tables and figures write a curve's name, a space and a distance."""

import math

from edm_theory.radius.options import Space
from edm_theory.radius.results import RESOLUTION, Variation
from edm_theory.radius.runs import RunGroup
from edm_train.base.words import counted

INTERVALS_OF_RUNS = (
    "The 95% intervals are over training seeds where runs are pooled, and otherwise over draws."
)
SPACES: dict[Space, str] = {
    "style": "style space",
    "features": "feature space",
    "heads": "heads space",
}


def title(curve: str) -> str:
    return {"edm": "EDM", "inter": "Inter"}.get(curve, curve)


def group_name(group: RunGroup) -> str:
    others = len(group.runs) - 1
    return f"{group.name} and {counted(others, 'other seed')}" if others else group.name


def variation_name(variation: Variation) -> str:
    if variation.setting == "without":
        return f"{variation.value} left out"
    symbols = {"eta": "η", "alpha_inter": "α inter", "alpha_extra": "α extra"}
    return f"{symbols[variation.setting]} = {variation.value:g}"


def number_format(distance: float) -> str:
    """A format with enough decimals to show a hundredth of `distance`."""
    decimals = max(0, 2 - math.floor(math.log10(distance))) if distance > RESOLUTION else 3
    return f"z.{decimals}f"
