"""Getting a data set from its mirror into <domain>/[<split>/]<class>/<image> folders."""

import hashlib
import logging
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
from PIL import Image

from edm_train.base.console import track
from edm_train.base.errors import InputError
from edm_train.config.reading import ReadOptions
from edm_train.data.benchmarks import BENCHMARKS, WRITERS
from edm_train.data.layouts.parquet import Shards

WRITERS_TERMS = (
    "MNIST is by LeCun, Cortes and Burges, from NIST's forms. QMNIST (Yadav and Bottou, 2019) "
    "recovered its writers; its licence is at https://github.com/facebookresearch/qmnist."
)
FEWEST_DIGITS = 100
"""A writer with fewer digits is left out, as too small a domain. Set by hand."""
# Columns of QMNIST's table of labels.
CLASS_COLUMN = 0
WRITER_COLUMN = 2
ELSEWHERE = (
    "Run the command again, log in with `hf auth login`, choose another mirror as `endpoint`, "
    "or get the data in another way and pass its path as `data`."
)


def download(name: str, folder: Path, endpoint: str | None = None) -> None:
    """Create `folder` whole or not at all. Called again, it keeps the files that had arrived."""
    if endpoint and not endpoint.startswith(("http://", "https://")):
        raise InputError(f"The endpoint {endpoint} must start with https:// or http://.")
    endpoint = endpoint and endpoint.rstrip("/")
    staging = folder.with_name(f".{folder.name}.download")
    parts = staging / name
    images = staging / "images"
    try:
        parts.mkdir(parents=True, exist_ok=True)
        with FileLock(staging / "lock", timeout=0):
            shutil.rmtree(images, ignore_errors=True)
            if name == WRITERS:
                files = _writers(parts, endpoint)
            else:
                files = _mirrored(BENCHMARKS[name].mirror, parts, endpoint)
            for path, encoded in files:
                (images / path).parent.mkdir(parents=True, exist_ok=True)
                with (images / path).open("xb") as file:
                    file.write(encoded)
            images.rename(folder)
        shutil.rmtree(staging, ignore_errors=True)
    except Timeout as error:
        raise InputError(f"Another process is downloading to {folder}. Wait for it.") from error
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder.parent}: {error.strerror or error}. "
            "Put that right and run the command again, or choose another `out`."
        ) from error


def _mirrored(
    mirror: Mapping[str, Any], parts: Path, endpoint: str | None
) -> Iterator[tuple[str, bytes]]:
    for partial in parts.rglob("*.incomplete"):  # What a killed download left.
        partial.unlink()
    # The parquet files and their images lie side by side until the end.
    needed = 2 * mirror["size"] - sum(path.stat().st_size for path in parts.glob("data/*"))
    free = shutil.disk_usage(parts).free
    if free < needed:
        raise InputError(
            f"The download needs {needed / 1e9:.1f} GB in {parts.parent.parent}, which has "
            f"{free / 1e9:.1f} GB free. Free some space, or choose another `out`."
        )
    place = {
        "repo_id": mirror["repository"],
        "revision": mirror["revision"],
        "repo_type": "dataset",
        "endpoint": endpoint or os.environ.get("HF_ENDPOINT"),
    }
    paths = [
        _fetch(place, f"data/{name}", sha256, parts) for name, sha256 in mirror["files"].items()
    ]
    size = sum(path.stat().st_size for path in paths)
    if size != mirror["size"]:
        shutil.rmtree(parts)
        raise InputError(f"The files have {size:,} bytes, not {mirror['size']:,}. {ELSEWHERE}")
    shards = Shards(paths, ReadOptions())
    for path in paths:
        yield from shards.images(path)


def _fetch(place: Mapping[str, Any], name: str, sha256: str, parts: Path) -> Path:
    url = hf_hub_url(filename=name, **place)
    try:
        expected = sha256 or get_hf_file_metadata(url).etag  # A large file's tag is its SHA-256.
        path = Path(hf_hub_download(filename=name, local_dir=parts, **place))
    except Exception as error:  # The hub's releases differ in HTTP library, and so in errors.
        reason = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot download {url}: {reason}. {ELSEWHERE}") from error
    logging.getLogger(__name__).info("Verifying %s", path.name)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if digest != expected:
        path.unlink()
        raise InputError(f"{url} gave the SHA-256 checksum {digest}, not {expected}. {ELSEWHERE}")
    return path


def _writers(parts: Path, endpoint: str | None) -> Iterator[tuple[str, bytes]]:
    """`endpoint` is a copy of QMNIST's folder of files."""
    from torchvision.datasets import QMNIST  # Slow to import.

    files = [
        (f"{endpoint}/{url.rpartition('/')[2]}" if endpoint else url, checksum)
        for url, checksum in QMNIST.resources["train"]
    ]
    # torchvision takes the addresses from the class, and names its folder after the class.
    mirrored_qmnist = type("QMNIST", (QMNIST,), {"resources": {"train": files}})
    try:
        data = mirrored_qmnist(parts, download=True)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Cannot download QMNIST from {files[0][0].rpartition('/')[0]}: {error}. Run the "
            "command again, or name a copy of its files as `endpoint`."
        ) from error
    digits, writers = data.targets[:, [CLASS_COLUMN, WRITER_COLUMN]].T.tolist()
    counts = Counter(writers)
    for index in track(range(len(digits)), "Writing the images", len(digits)):
        if counts[writers[index]] >= FEWEST_DIGITS:
            file = BytesIO()
            Image.fromarray(data.data[index].numpy()).save(file, "PNG")
            yield f"w{writers[index]:04}/{digits[index]}/{index:05}.png", file.getvalue()
