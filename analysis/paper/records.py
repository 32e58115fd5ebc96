"""What is kept of a run and of a timing: small records without images, weights or paths."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from analysis.paper.probes import Embedding, Probes
from edm_theory.api import Radius
from edm_theory.bound.show import Terms
from edm_train.config.formats import FORMAT_VERSION
from edm_train.run.result import RunResult
from edm_train.studies.settings import file_name


@dataclass(frozen=True, kw_only=True)
class RecordedForecast:
    """The part of `edm-theory forecast`'s result that the tables compare."""

    predicted_error: float
    estimates: dict[str, float]
    validation_error: float
    true_error_oracle: float | None


@dataclass(frozen=True, kw_only=True)
class RunRecord(RunResult):
    """A run's result, and what was measured on its checkpoint."""

    data: str
    data_copy: str
    """Which copy of the data, in words. `data_fingerprint` tells copies apart."""
    preset: str
    method: str
    augment: str
    seed: int
    styles: dict[str, list[float]] | None = None
    """Each domain's channel means and then deviations."""
    radius: Radius | None = None
    """In style space. An older record has that as the `style` of a radius in feature space."""
    bound: dict[str, Terms] | None = None
    forecast: RecordedForecast | None = None
    probes: Probes | None = None
    embedding: Embedding | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each part that is None does not apply to this run."""

    @property
    def style_radius(self) -> Radius | None:
        if self.radius is None or self.radius.space == "style":
            return self.radius
        return self.radius.style


@dataclass(frozen=True, kw_only=True)
class Timing:
    """The part of `edm-train bench`'s result that Table 4 shows."""

    format_version: int = FORMAT_VERSION
    step_ms: float
    baseline_step_ms: float
    rounds_ms: list[tuple[float, float]]
    hardware: str
    torch_version: str
    config: dict[str, Any]


def without_paths(config: Mapping[str, Any]) -> dict[str, Any]:
    """Each path is cut down to its last part."""
    cut = dict(config)
    for name in ("data", "weights", "plugin", "class_split", "from_run"):
        if config.get(name):
            cut[name] = file_name(config[name])
    for name in ("target", "labels"):
        if config[name]:
            cut[name] = [file_name(path) for path in config[name]]
    return cut


def short_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
