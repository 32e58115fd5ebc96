import itertools

import pytest

from analysis.paper.evidence import load_evidence
from analysis.paper.records import RunRecord
from edm_train import Config
from edm_train.base.files import write_json
from edm_train.data.benchmarks import PACS


@pytest.fixture
def add(tmp_path):
    """Writes the record of a PACS run. `facts` are fields of the record, and the rest settings."""
    numbers = itertools.count()

    def write(accuracy, target="sketch", facts=None, **settings):
        config = Config(data="PACS", benchmark="pacs", preset="small").replace(**settings)
        values = dict.fromkeys(["h_score", "h_score_oracle", "auroc", "threshold", "crops_from"])
        values |= config.model_dump(include={"preset", "method", "augment", "seed"})
        values |= dict.fromkeys(["selection", "hardware"], "") | {
            "data": "pacs",
            "data_copy": "a test copy",
            "data_fingerprint": "d1",
            "weights_fingerprint": "w1",
            "val_accuracy": 0.9,
            "target_accuracy": accuracy,
            "target_scores": {},
            "classes": PACS.classes,
            "sources": ("a", "b", "c"),
            "targets": (target,),
            "selected_step": 1,
            "split": "random",
            "skipped_images": 0,
            "step_ms": 777.0,
            "config": config.model_dump(mode="json"),
        }
        write_json(tmp_path / f"records/{next(numbers)}.json", RunRecord(**values | (facts or {})))

    return write


@pytest.fixture
def evidence(tmp_path):
    return lambda: load_evidence(tmp_path)


@pytest.fixture
def cells():
    """Gives each cell's text in a sheet, by row and column."""
    return lambda sheet: {
        (row[0], column): getattr(cell, "text", cell)
        for row in sheet.rows
        for column, cell in zip(sheet.columns, row, strict=True)
    }
