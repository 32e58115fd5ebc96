"""What the benchmark keeps of a target: each model's and judge's logits, and the labels."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edm_theory.estimates.forecast import PRESETS, open_judge
from edm_train import Config, fit, from_checkpoint
from edm_train.data.discover import open_catalog
from edm_train.files import read_json, write_text

FORMAT_VERSION = 1
IMAGES = 300
STEP = 0.1
RESNET = {"backbone": "resnet18.tv_in1k", "frozen": True}
MODELS: dict[str, dict[str, Any]] = {
    "weak": RESNET | {"image_size": 64},
    "middling": RESNET | {"image_size": 160},
    "strong": {"preset": "frozen"},
}


@dataclass(frozen=True)
class Record:
    """Rows are the sources' validation images, and then the target's."""

    data: str
    target: str
    validation_images: int
    labels: np.ndarray
    logits: dict[str, np.ndarray]
    """By the name of the model, or of the judge's preset."""


def record_targets(data: str, runs: Path, out: Path) -> None:
    """Train every model for every target of `data` under `runs`, and write a record of each."""
    name = Path(data).name
    for target in open_catalog(data).domains:
        logits = {}
        for model, settings in MODELS.items():
            run = runs / name / target / model
            fit(Config(data=data, target=(target,), max_images=IMAGES, **settings), run)
            subject = from_checkpoint(run)
            rows = np.append(subject.held_out(), subject.rows(target))
            logits[model] = subject.column("logits", rows)
        logits |= {judge: open_judge(subject, judge).logits(rows) for judge in PRESETS}
        record = {
            "format_version": FORMAT_VERSION,
            "data": name,
            "target": target,
            "validation_images": len(subject.held_out()),
            "labels": subject.labels(rows).tolist(),
            "steps_below_top": {key: _steps(each).tolist() for key, each in logits.items()},
        }
        write_text(out / f"{name}-{target}.json", json.dumps(record, separators=(",", ":")) + "\n")


def _steps(logits: np.ndarray) -> np.ndarray:
    """Rounded up, so that no prediction changes."""
    return np.ceil((logits.max(axis=1, keepdims=True) - logits) / STEP).astype(int)


def read_record(path: Path) -> Record:
    stored = read_json(path, FORMAT_VERSION)
    return Record(
        stored["data"],
        stored["target"],
        stored["validation_images"],
        np.array(stored["labels"]),
        {key: -STEP * np.array(steps) for key, steps in stored["steps_below_top"].items()},
    )
