"""Getting a benchmark from its mirror into <domain>/[<split>/]<class>/<image> folders."""

import hashlib
import os
import shutil
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_hub import get_hf_file_metadata, hf_hub_url
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers

from edm_train.console import note
from edm_train.data.benchmarks import Mirror, Shard
from edm_train.data.layouts.parquet import Shards
from edm_train.errors import InputError

HUB = "https://huggingface.co"
ELSEWHERE = (
    "Run the command again to resume, log in with `hf auth login`, choose another mirror with "
    "--endpoint, or get the data in another way and pass its path to --data."
)


def download(mirror: Mirror, folder: Path, endpoint: str | None = None) -> None:
    """Create `folder` whole or not at all. After any interruption, calling again resumes."""
    endpoint = (endpoint or os.environ.get("HF_ENDPOINT") or HUB).rstrip("/")
    if not endpoint.startswith(("http://", "https://")):
        raise InputError(f"The endpoint {endpoint} must start with https:// or http://.")
    staging = folder.with_name(f".{folder.name}.download")
    # By revision, so that parts of another benchmark's download are never taken for this one's.
    parts = staging / mirror.revision
    try:
        parts.mkdir(parents=True, exist_ok=True)
        with FileLock(staging / "lock", timeout=0):
            shutil.rmtree(parts / "images", ignore_errors=True)
            _check_space(parts, mirror)
            for shard in mirror.shards:
                url = hf_hub_url(
                    mirror.repository,
                    f"data/{shard.name}",
                    repo_type="dataset",
                    revision=mirror.revision,
                    endpoint=endpoint,
                )
                fetch(url, parts / shard.name, shard, mirror.size)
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


def fetch(url: str, path: Path, shard: Shard, max_size: int) -> None:
    """Leave the verified file at `path`, or raise and keep what a later call can resume from.

    `hf_hub_download` would start again after a kill, and checks no digest.
    """
    if path.exists():
        return
    partial = path.with_suffix(".partial")
    with partial.open("ab") as file:
        try:
            stated = get_hf_file_metadata(url)
            # Asked first, so that a login page cannot replace what has already arrived.
            if stated.size != shard.size if shard.size else not stated.commit_hash:
                raise ValueError("the server offers a web page or some other file")
            headers, have = build_hf_headers(), file.tell()
            http_get(url, file, resume_size=have, headers=headers, expected_size=stated.size)
        except Exception as error:  # The hub's releases differ in HTTP library, and so in errors.
            if file.tell() > (shard.size or max_size):
                file.truncate(0)
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(f"Cannot download {url}: {reason}. {ELSEWHERE}") from error
    note(f"Verifying {path.name}")
    with partial.open("rb") as whole:
        digest = hashlib.file_digest(whole, "sha256").hexdigest()
    # The hub's tag for a large file is its SHA-256.
    if digest != (expected := shard.sha256 or stated.etag):
        partial.unlink()
        raise InputError(
            f"{url} gave a file with the SHA-256 checksum {digest}, not {expected}, "
            f"so it was deleted. {ELSEWHERE}"
        )
    partial.replace(path)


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
