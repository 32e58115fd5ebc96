"""The confidence below which a person should decide: `referral.json`, beside a run's weights."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from edm_train.base.errors import InputError, warn
from edm_train.base.files import read_json, write_json
from edm_train.base.precision import Precision

FILE = "referral.json"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Referral:
    """What `certify` found. It holds for one set of weights, at one site."""

    threshold: float
    """An image is accepted if its calibrated confidence is at least this."""
    accuracy: float
    """The share of accepted images that are right is at least this."""
    accepted_share: float
    site: str
    date: str
    precisions: tuple[Precision, ...] = ("float32",)
    """Those that the labels were checked in. The model answers in no other."""

    def accepts(self, confidence: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        """An image without a confidence, or one that is called unknown, is always referred."""
        return (confidence >= self.threshold) & ~unknown


def weights_hash(checkpoint: Path) -> str:
    """What `sha256sum` prints for the file, which holds all that decides an answer."""
    with checkpoint.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_referral(checkpoint: Path, referral: Referral) -> None:
    header = {"format_version": FORMAT_VERSION, "model": weights_hash(checkpoint)}
    write_json(checkpoint.with_name(FILE), header | vars(referral))


def read_referral(checkpoint: Path) -> Referral | None:
    """None unless these very weights were certified."""
    path = checkpoint.with_name(FILE)
    if not path.exists():
        return None
    record = read_json(path, FORMAT_VERSION)
    if record.get("model") != weights_hash(checkpoint):
        warn(f"{path} is for other weights, so it is not used. Certify this model.")
        return None
    try:
        return TypeAdapter(Referral).validate_python(record)
    except ValidationError as error:
        raise InputError(f"{path} is damaged. Certify the model again.") from error
