"""A study's measurements: one table for each data set, which is kept in OUT/records."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from edm_theory.api import Subject, from_checkpoint
from edm_train import fit
from edm_train.base.errors import InputError
from edm_train.base.files import read_json, write_json
from edm_train.data.layouts.discover import open_catalog

FORMAT_VERSION = 1
Trial = Callable[[Subject, int], Iterable[dict[str, Any]]]
"""From a run's images and a seed, some rows of measurements."""


def on_each_target(trial: Trial, data: Path, runs: Path, seeds: int) -> pd.DataFrame:
    """Fit the default model with each domain as the target in turn, and try it with each seed."""
    cells = []
    for target in open_catalog(data).domains:
        subject = from_checkpoint(fit(data, target=target, out=runs / data.stem / target))
        for seed in range(seeds):
            cells += [{"target": target} | cell for cell in trial(subject, seed)]
    return pd.DataFrame(cells)


def write_measurements(out: Path, data: str, measured: pd.DataFrame) -> None:
    record = {"format_version": FORMAT_VERSION} | measured.to_dict("list")
    write_json(out / "records" / f"{data}.json", record)


def read_measurements(out: Path) -> pd.DataFrame:
    """Those of every data set, which the column `data` names."""
    files = sorted(out.glob("records/*.json"), key=lambda path: path.stem.lower())
    if not files:
        raise InputError(f"{out} has no records. Give the data, to measure it.")
    return pd.concat(
        pd.DataFrame(read_json(file, FORMAT_VERSION)).assign(data=file.stem) for file in files
    )
