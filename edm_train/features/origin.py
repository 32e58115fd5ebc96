"""Where a subject came from, and so what more can be had of it than its arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edm_train.features.views import Design, NoViews, Views

if TYPE_CHECKING:  # These import torch, of which a features file has no need.
    from torch import nn

    from edm_train.features.passes import Passes
    from edm_train.features.pictures import Pictures
    from edm_train.run.model import Model


@dataclass(kw_only=True, eq=False)
class Origin:
    """A run has all of these. A features file, a bare model or images alone have only some."""

    folder: Path = Path()
    """Where results go by default."""
    data: str | None = None
    """Where a run's data is now."""
    locations: dict[str, str] = field(default_factory=dict)
    """How a target was given, if not by its name: as a folder, or in another spelling."""

    model: Model | None = None
    network: nn.Module | None = None
    """From images to logits."""
    passes: Passes | None = None
    """Runs the model on some rows, for what the subject's arrays do not hold."""
    pictures: Pictures | None = None
    measure_style: Callable[[], np.ndarray | None] = lambda: None

    views: Views = field(default_factory=NoViews)
    """Gives the features of augmented images."""
    design: Design = field(default_factory=Design)
    """The draws to make unless told otherwise."""

    @cached_property
    def style(self) -> np.ndarray | None:
        """Measured on first use, since that takes reading every image."""
        return self.measure_style()

    def locate(self, target: str) -> str:
        """What another model takes as `target`, to see the same images."""
        return self.locations.get(target, target)

    def target_at(self, given: str | Path) -> str:
        """The name of the target that was given as this folder, or else `given` itself."""
        names = (name for name, place in self.locations.items() if Path(place) == Path(given))
        return next(names, str(given))
