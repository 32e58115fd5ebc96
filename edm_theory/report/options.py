"""The options of the report and of t-SNE."""

from pathlib import Path
from typing import Annotated, Any

import tyro
from pydantic import Field, NonNegativeInt

from edm_theory.common.options import DrawOptions, Options

IMAGES = 560
"""How many images t-SNE embeds by default. Set by hand."""
FEWEST_EMBEDDED = 10
"""t-SNE refuses fewer images than this. Set by hand."""


class ReportOptions(DrawOptions):
    """What the report rests on, and what it shows."""

    second_opinion: Annotated[Any, tyro.conf.arg(constructor=str | None, help_behavior_hint="")] = (
        None
    )
    """A stronger model to check against: auto, frozen, frozen-large or a run."""
    labels: Annotated[Any, tyro.conf.arg(constructor=tuple[Path, ...], help_behavior_hint="")] = ()
    """The file from `edm-theory label`, filled in. It makes the range a guarantee."""
    full: bool = False
    """Add the parts that pass new images through the network, which can take minutes. Otherwise
    they are shown only if an earlier command left them in the cache."""
    images: Annotated[bool, tyro.conf.arg(help_behavior_hint="")] = True
    """The page shows some of your images. Leave them out, and it can be passed on."""

    @property
    def label_files(self) -> list[str | Path]:
        """`labels` as a list, whether it names one file or several."""
        return [self.labels] if isinstance(self.labels, str | Path) else list(self.labels or ())


class TsneOptions(Options):
    """How many images t-SNE embeds, and from what seed."""

    images: Annotated[int, Field(ge=FEWEST_EMBEDDED)] = IMAGES
    """About how many images, of at most ten classes."""
    seed: NonNegativeInt = 0
    """Seeds t-SNE."""
