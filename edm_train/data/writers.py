"""`writers`: MNIST's training digits, with each writer of 100 or more as a domain."""

import re
import shutil
from collections import Counter
from pathlib import Path

from PIL import Image

from edm_train.console import track
from edm_train.data.catalog import Catalog
from edm_train.errors import InputError
from edm_train.files import cache_folder

NAME = "writers"
HOME = "https://github.com/facebookresearch/qmnist"
TERMS = (
    "MNIST is by LeCun, Cortes and Burges, from NIST's forms. QMNIST (Yadav and Bottou, 2019) "
    "recovered its writers; its licence is at that address."
)
DIGITS = tuple("0123456789")
FEWEST_IMAGES = 100
CLASS_COLUMN, WRITER_COLUMN = 0, 2


def default_folder() -> Path:
    """Where `download` puts it, and where `--data writers` looks."""
    return cache_folder() / "datasets" / NAME


def domain_name(writer: int) -> str:
    return f"w{writer:04}"


def download_writers(folder: Path, endpoint: str | None = None) -> None:
    """Create `folder` whole or not at all. `endpoint` is a copy of QMNIST's folder of files."""
    from torchvision.datasets import QMNIST  # Slow to import.

    if endpoint and not endpoint.startswith(("http://", "https://")):
        raise InputError(f"The endpoint {endpoint} must start with https:// or http://.")
    files = [
        (f"{endpoint.rstrip('/')}/{url.rpartition('/')[2]}" if endpoint else url, checksum)
        for url, checksum in QMNIST.resources["train"]
    ]
    mirrored = type("QMNIST", (QMNIST,), {"resources": {"train": files}})
    staging = folder.with_name(f".{folder.name}.download")
    staging.mkdir(parents=True, exist_ok=True)
    try:
        data = mirrored(staging, download=True)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Cannot download QMNIST from {files[0][0].rpartition('/')[0]}: {error}. Run the "
            "command again, or name a copy of its files with --endpoint."
        ) from error
    shutil.rmtree(images := staging / "images", ignore_errors=True)
    digits, writers = data.targets[:, [CLASS_COLUMN, WRITER_COLUMN]].T.tolist()
    counts = Counter(writers)
    for index in track(range(len(digits)), "Writing the images", len(digits)):
        if counts[writers[index]] >= FEWEST_IMAGES:
            own = images / domain_name(writers[index]) / DIGITS[digits[index]]
            own.mkdir(parents=True, exist_ok=True)
            Image.fromarray(data.data[index].numpy()).save(own / f"{index:05}.png")
    images.rename(folder)
    shutil.rmtree(staging)


def holds_writers(catalog: Catalog) -> bool:
    """Whether it is this data set or a part of it, wherever it lies."""
    named = all(re.fullmatch(r"w\d{4}", domain) for domain in catalog.domains)
    return named and set(catalog.classes) <= set(DIGITS)
