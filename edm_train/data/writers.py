"""`writers`: MNIST's training digits, with each writer as a domain."""

import re
from pathlib import Path

from edm_train.data.catalog import Catalog
from edm_train.files import cache_folder

NAME = "writers"
HOME = "https://github.com/facebookresearch/qmnist"
TERMS = (
    "MNIST is by LeCun, Cortes and Burges, from NIST's forms. QMNIST (Yadav and Bottou, 2019) "
    "recovered its writers; its licence is at that address."
)
DIGITS = tuple("0123456789")


def default_folder() -> Path:
    """Where `download` puts it, and where `--data writers` looks."""
    return cache_folder() / "datasets" / NAME


def domain_name(writer: int) -> str:
    return f"w{writer:04}"


def holds_writers(catalog: Catalog) -> bool:
    """Whether it is this data set or a part of it, wherever it lies."""
    named = all(re.fullmatch(r"w\d{4}", domain) for domain in catalog.domains)
    return named and set(catalog.classes) <= set(DIGITS)
