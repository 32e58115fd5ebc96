"""What is kept of a run and of a benchmark: small JSON files without images, weights or paths."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from analysis.probes import Embedding, Probes
from edm_theory.maths.curves import Radius
from edm_theory.maths.forecast import Forecast
from edm_theory.maths.theorem import Terms
from edm_train.config.settings import FORMAT_VERSION
from edm_train.errors import InputError
from edm_train.files import read_json
from edm_train.results.settings import file_name
from edm_train.runs.result import Result

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Record(Result):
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
    """Under the run's own augmentation, or under EDM if that restyles nothing."""
    bound: dict[str, Terms] | None = None
    forecast: Forecast | None = None
    probes: Probes | None = None
    embedding: Embedding | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each part that is None does not apply to this run."""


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


def read_stored(path: Path, kind: type[T]) -> T:
    try:
        return TypeAdapter(kind).validate_python(read_json(path, FORMAT_VERSION))
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(
            f"{path} is not a whole {kind.__name__.lower()} (at {place}). Delete it, and make it "
            "again."
        ) from error


def without_paths(config: Mapping[str, Any]) -> dict[str, Any]:
    places = ("data", "weights", "plugin", "class_split", "from_run", "labels")
    named = {k: file_name(v) if k in places and v else v for k, v in config.items()}
    return named | {"target": [file_name(target) for target in config["target"]]}


def short_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
