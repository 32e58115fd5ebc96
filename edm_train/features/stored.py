"""The views in a features file: the draws that were made when it was written, and no others."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edm_train.base.errors import InputError, UnavailableError, warn
from edm_train.features.layout import Arrays
from edm_train.features.views import (
    NEEDS_MODEL,
    STYLE_SETTINGS,
    TAIL_STYLES,
    Curve,
    Design,
    Folds,
    Trials,
    Views,
)


@dataclass(eq=False)
class StoredViews(Views):
    path: Path
    arrays: Arrays
    design: Design
    """What the file was written with."""
    has_all_sources: bool
    """False if the user left some out. The stored draws, which mix them all, are then useless."""

    @property
    def curves(self) -> tuple[str, ...]:
        return tuple(map(str, self.arrays.get("curves", super().curves)))

    def folds(self, held_out: Mapping[str, np.ndarray], design: Design, repeat: int) -> Folds:
        """The stored folds. Without synthetic domains, folds that it lacks can be drawn afresh."""
        is_stored = (
            "fold_sources" in self.arrays
            and self.has_all_sources
            and design.images == self.design.images
            and design.seed == self.design.seed
            and repeat < self.design.repeats
        )
        if not design.synthetic and not is_stored:
            return super().folds(held_out, design, repeat)
        remedy = "Write it with `edm-train features --synthetic K`, or set `max_synthetic=0`"
        synthetic = self._array("fold_synthetic", remedy)
        sources = self._array("fold_sources", remedy)
        self._check_written_with(design, *STYLE_SETTINGS, "images")
        if design.repeats > len(sources) or design.synthetic > synthetic.shape[1]:
            raise InputError(
                f"{self.path} holds {len(sources)} repeats of {synthetic.shape[1]} synthetic "
                "domains. Ask for no more, or write more with `edm-train features`."
            )
        return Folds(sources[repeat], synthetic[repeat, : design.synthetic])

    def of_folds(self, curve: Curve, folds: Folds, design: Design, repeat: int) -> np.ndarray:
        if curve not in self.curves:
            raise UnavailableError(
                f"{self.path} holds only the curves {', '.join(self.curves)}. Choose among them, "
                "write others with `edm-train features --curves`, or start from the checkpoint."
            )
        shape = len(self.curves), *self._array("fold_synthetic").shape
        rows = np.flatnonzero(self.arrays["role"] == "synthetic").reshape(shape)
        return self._array("features")[rows[self.curves.index(curve), repeat, : design.synthetic]]

    def features(
        self, curve: Curve, rows: np.ndarray, *position: int | str, design: Design | None = None
    ) -> np.ndarray:
        raise UnavailableError(NEEDS_MODEL)

    def trials(self, curve: Curve, design: Design, styles: int = TAIL_STYLES) -> Trials:
        trials = Trials(
            environment_wrong=self._array("environment_wrong"),
            tail_styles=self._array("tail_styles")[:styles],
            tail_wrong=self._array("tail_wrong")[:styles],
            tail_loss=self._array("tail_loss")[:styles],
        )
        if curve != "edm":
            raise UnavailableError("A features file certifies EDM's styles only. Give `ckpt`.")
        self._check_written_with(design, "eta")
        return trials

    def _array(self, name: str, remedy: str = "`edm-train features` writes it") -> np.ndarray:
        if name not in self.arrays:
            raise UnavailableError(f"{self.path} has no array '{name}'. {remedy}.")
        if not self.has_all_sources:
            raise UnavailableError(
                f"The synthetic domains of {self.path} were made from all its sources. Drop "
                "`sources`, or write it again with `edm-train features --sources`."
            )
        return self.arrays[name]

    def _check_written_with(self, design: Design, *settings: str) -> None:
        """Refuse other values of these settings. Another seed gets only a warning."""
        if design.seed != self.design.seed:
            warn(
                f"{self.path} was written with `seed={self.design.seed}`, which fixed its "
                "synthetic domains, source folds and certificates. Another changes none of them."
            )
        for name in settings:
            written = getattr(self.design, name)
            if getattr(design, name) != written:
                raise InputError(
                    f"{self.path} was written with `{name}={written}`. "
                    "For another value, write it again or start from the checkpoint."
                )
