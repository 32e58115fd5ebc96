"""What a finished run reports: `result.json`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from edm_train.base.errors import InputError
from edm_train.base.files import read_json
from edm_train.config import formats
from edm_train.config.formats import FORMAT_VERSION
from edm_train.config.presets import ENCODER_NAMES
from edm_train.run.scores import Score
from edm_train.run.teaching import Round


@dataclass(frozen=True)
class TargetAccuracy:
    whole: float
    validation: float
    """On a random `val_fraction` of the target, which only the oracle selects on."""
    test: float
    """On the rest."""


@dataclass(frozen=True)
class CurvePoint:
    step: int
    val_accuracy: float
    targets: dict[str, TargetAccuracy]


@dataclass(frozen=True)
class EncoderChoice:
    """What the `auto` preset found."""

    backbone: str
    scores: dict[str, float]
    """By backbone: the accuracy on left-out images. With one source, nothing is tried."""
    images: int
    left_out: Literal["source", "fifth of the sources", "fold"] | None
    """Random folds serve if the sources share few classes."""

    def __str__(self) -> str:
        chosen = ENCODER_NAMES.get(self.backbone, self.backbone)
        if not self.scores:
            return f"Chose the encoder {chosen}, since one source leaves none to try it on."
        scores = [
            f"{ENCODER_NAMES.get(name, name)} {accuracy:.1%}"
            for name, accuracy in self.scores.items()
        ]
        return (
            f"Chose the encoder {chosen}. On {self.images:,} source images, leaving each "
            f"{self.left_out} out: {', '.join(scores)}."
        )


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """Accuracies are fractions. Over several domains, each is their unweighted mean."""

    format_version: int = FORMAT_VERSION
    val_accuracy: float
    target_accuracy: float | None
    """On known classes, with no rejection. None without a labelled target."""
    h_score: float | None
    h_score_oracle: float | None
    auroc: float | None
    threshold: float | None
    """Only in older open-set runs: the confidence below which an image is called unknown."""
    target_scores: dict[str, Score]
    classes: tuple[str, ...]
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    selected_step: int
    selection: str
    split: str
    crops_from: str | None
    """Whether random crops came from the "cache" of shrunken copies or from the "originals"."""
    precision: str = "float32"
    """What the backbone trained in or, if frozen, ran in. `auto` leaves that to the device,
    and a GPU may make "tf32" of float32."""
    skipped_images: int
    data_fingerprint: str
    """Equal for runs on one copy of the data, whichever domains they hold out."""
    weights_fingerprint: str | None
    """Of the backbone's initial weights; None when trained from scratch."""
    step_ms: float
    """Wall time per step, with input and warm-up but not evaluation. `bench` measures it well."""
    hardware: str
    config: dict[str, Any] = field(repr=False)
    margin_threshold: float | None = None
    """Open setting: the margin below which an image is unknown. It overrules `threshold`."""
    unknown_accuracy: float | None = None
    """Open setting: the share of images of unknown classes that are rejected."""
    target_labels: int = 0
    """How many target images were labelled and trained on. The scores leave them out."""
    compiled: tuple[str, ...] | None = None
    """Which of "input", "loss" and "CUDA graphs" really ran compiled. Format 1 does not say."""
    target_curve: list[CurvePoint] = field(default_factory=list, repr=False)
    """Of a trial: every checkpoint's accuracy on the labelled targets."""
    teaching: Round | None = None
    """What this run's new target labels gained."""
    encoder_choice: EncoderChoice | None = None
    """With the `auto` preset."""


def read_result(run: str | Path) -> RunResult:
    path = Path(run) / "result.json"
    stored = read_json(path, FORMAT_VERSION)
    try:
        return TypeAdapter(RunResult).validate_python(stored | {"config": formats.settings(stored)})
    except (KeyError, TypeError, ValidationError) as error:
        raise InputError(f"{path} is damaged. Restore it from a copy.") from error
