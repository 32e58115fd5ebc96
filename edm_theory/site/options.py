"""The options of `label`, `certify` and `monitor`. `--help` imports this, so it stays light."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, get_args

import tyro
from pydantic import AfterValidator, field_validator

from edm_theory.common.options import Options
from edm_train.base.errors import InputError, unknown

Purpose = Literal["checking", "training"]
LabelFiles = str | Path | Sequence[str | Path]
LabelsOption = Annotated[LabelFiles | None, tyro.conf.arg(constructor=tuple[Path, ...])]

DEFAULT_COUNTS: dict[Purpose, int] = {"checking": 50, "training": 20}


def as_files(labels: LabelFiles | None) -> list[str | Path]:
    if isinstance(labels, str | Path):
        return [labels]
    return list(labels or ())


def _check_accuracy(accuracy: float | None) -> float | None:
    if accuracy is not None and not 0 < accuracy < 1:
        raise InputError(f"Give `accuracy` as a fraction under 1, such as 0.9, not {accuracy:g}.")
    return accuracy


Accuracy = Annotated[float | None, AfterValidator(_check_accuracy)]


class LabelOptions(Options):
    """Which images to pick."""

    purpose: Annotated[Purpose, tyro.conf.arg(name="for")] = "checking"
    """Checking draws a random sample, for `certify`. Training picks what teaches most."""
    count: int | None = None
    """How many images. By default, 50 for checking and 20 for training."""
    labels: LabelsOption = ()
    """Files that you have filled in already. The new one goes on from them."""
    accuracy: Accuracy = None
    """The promise to check, such as 0.9. Stating it before the labels saves about half of them."""
    site: str | None = None
    """The certified site that these images are later ones of. A check of them can withdraw or
    renew its promise. By default, the target is a site of its own."""
    seed: int = 0
    """Which sample."""

    @field_validator("purpose", mode="before")
    @classmethod
    def _check_purpose(cls, purpose: str) -> str:
        if purpose not in get_args(Purpose):
            raise unknown("purpose", purpose, get_args(Purpose))
        return purpose

    @field_validator("count")
    @classmethod
    def _check_count(cls, count: int | None) -> int | None:
        if count is not None and count < 1:
            raise InputError("Give a `count` of 1 or more.")
        return count

    @field_validator("seed")
    @classmethod
    def _check_seed(cls, seed: int) -> int:
        if not 0 <= seed < 2**32:
            raise InputError(f"Give a `seed` from 0 to {2**32 - 1}.")
        return seed


class CertifyOptions(Options):
    """What to certify, and from which labels."""

    labels: LabelsOption = ()
    """The files from `edm-theory label`, filled in. A partly labelled target needs none."""
    accuracy: Accuracy = None
    """How often accepted images must be right, such as 0.9. The threshold of confidence that
    achieves it is kept with the run, for `predict` and `export`. By default, what `label` was
    given."""
    site: str | None = None
    """The certified site that these images are later ones of. By default, as for `label`."""
    out: Path | None = None
    """The statement to sign, ending in .html, or a folder for it. By default, the run's."""


class MonitorOptions(Options):
    """How to read the new images."""

    device: str = "auto"
    """auto, cpu, cuda or cuda:INDEX."""
    pixel_range: tuple[float, float] | None = None
    """The values of black and white in 16-bit or float files, if not the run's."""
    site: str | None = None
    """Which certified site to compare with, if the run has several."""
