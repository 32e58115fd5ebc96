"""Getting a benchmark from its mirror into <domain>/[<split>/]<class>/<image> folders."""

import os
import shutil
from pathlib import Path

from filelock import FileLock, Timeout

from edm_train.data.benchmarks import Mirror
from edm_train.data.fetch import fetch
from edm_train.data.layouts.parquet import Shards
from edm_train.errors import InputError

HUB = "https://huggingface.co"


def download(mirror: Mirror, folder: Path, endpoint: str | None = None) -> None:
    """Create `folder` whole or not at all. After any interruption, calling again resumes."""
    endpoint = (endpoint or os.environ.get("HF_ENDPOINT") or HUB).rstrip("/")
    if not endpoint.startswith(("http://", "https://")):
        raise InputError(f"The endpoint {endpoint} must start with https:// or http://.")
    base = f"{endpoint}/datasets/{mirror.repository}/resolve/{mirror.revision}/data"
    staging = folder.with_name(f".{folder.name}.download")
    # By revision, so that parts of another benchmark's download are never taken for this one's.
    parts = staging / mirror.revision
    try:
        parts.mkdir(parents=True, exist_ok=True)
        with FileLock(staging / "lock", timeout=0):
            shutil.rmtree(parts / "images", ignore_errors=True)
            _check_space(parts, mirror)
            for shard in mirror.shards:
                fetch(f"{base}/{shard.name}", parts / shard.name, shard, mirror.size)
            _unpack(parts, mirror)
            (parts / "images").rename(folder)
        shutil.rmtree(staging, ignore_errors=True)
    except Timeout as error:
        raise InputError(f"Another process is downloading to {folder}. Wait for it.") from error
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder.parent}: {error.strerror or error}. "
            "Put that right and run the command again to resume, or choose another --out."
        ) from error


def _check_space(parts: Path, mirror: Mirror) -> None:
    """The parquet files and their images lie side by side until the end."""
    needed = 2 * mirror.size - sum(path.stat().st_size for path in parts.iterdir())
    free = shutil.disk_usage(parts).free
    if free < needed:
        raise InputError(
            f"The download needs {needed / 1e9:.1f} GB in {parts.parent.parent}, which has "
            f"{free / 1e9:.1f} GB free. Free some space, or choose another --out."
        )


def _unpack(parts: Path, mirror: Mirror) -> None:
    paths = [parts / shard.name for shard in mirror.shards]
    try:
        if (size := sum(path.stat().st_size for path in paths)) != mirror.size:
            raise InputError(f"The files have {size:,} bytes, not the published {mirror.size:,}.")
        shards = Shards(paths)
        for path in paths:
            for name, encoded in shards.images(path):
                image = parts / "images" / name
                image.parent.mkdir(parents=True, exist_ok=True)
                with image.open("xb") as file:
                    file.write(encoded)
    except InputError as error:
        raise InputError(f"{error} To start afresh, delete {parts}.") from error
