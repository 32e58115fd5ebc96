"""How sentences, tables and figures write a curve's name, a space and a distance."""

import math

from edm_theory.radius.options import Space
from edm_theory.radius.results import RESOLUTION

SPACES: dict[Space, str] = {
    "style": "style space",
    "features": "feature space",
    "heads": "heads space",
}


def title(curve: str) -> str:
    return {"edm": "EDM", "inter": "Inter"}.get(curve, curve)


def number_format(distance: float) -> str:
    """A format with enough decimals to show a hundredth of `distance`."""
    decimals = max(0, 2 - math.floor(math.log10(distance))) if distance > RESOLUTION else 3
    return f".{decimals}f"
