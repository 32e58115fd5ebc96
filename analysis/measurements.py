"""A study's records: one table of measurements for each data set, in OUT/records."""

from pathlib import Path

import pandas as pd

from edm_train.base.errors import InputError
from edm_train.base.files import read_json, write_json

FORMAT_VERSION = 1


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
