"""A report's analyses, kept beside the features so that asking again only redraws the page."""

from dataclasses import fields
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter

import edm_theory
import edm_train
from edm_theory.report.analysis import Analysis, analyse
from edm_train.features.extractor import Extractor
from edm_train.features.subject import Subject

AS_JSON = TypeAdapter(list[Analysis], config=ConfigDict(ser_json_inf_nan="constants"))


def analyses(subject: Subject, **settings: Any) -> list[Analysis]:
    if not isinstance(subject, Extractor):
        return [*analyse(subject, **settings)]

    def compute() -> np.ndarray:
        return np.frombuffer(AS_JSON.dump_json([*analyse(subject, **settings)]), np.uint8)

    # The head is part of the weights, which have their own digest.
    facts = [getattr(subject, field.name) for field in fields(Subject) if field.name != "head"]
    rows = np.arange(len(subject.domain))
    stored = subject.remember(rows, compute, subject.weights_key, settings, *facts, *code())
    return AS_JSON.validate_json(stored.tobytes())


@cache
def code() -> list[str]:
    """All that computes an analysis, so that no other release's numbers are ever shown."""
    folders = [Path(package.__path__[0]) for package in (edm_theory, edm_train)]
    files = sorted(path for folder in folders for path in folder.rglob("*.py"))
    libraries = map(version, ("numpy", "pot", "scipy", "torch"))
    return [*(path.read_text(encoding="utf-8") for path in files), *libraries]
