"""Checking the --out file of `predict` and `export`, before their work."""

from pathlib import Path

from edm_train.destination import check_destination
from edm_train.errors import InputError

RUN_FILES = "config.json", "result.json", "metrics.jsonl"


def check_output(out: Path) -> None:
    check_destination(out.parent, out.name)
    is_run_file = out.name in RUN_FILES and (out.parent / "best.safetensors").exists()
    if out.exists() and (is_run_file or out.suffix == ".safetensors"):
        raise InputError(f"Writing {out} would destroy part of a run. Change --out.")
