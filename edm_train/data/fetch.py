"""Fetching one parquet file over HTTP, resumed and verified.

huggingface_hub is not used, because it neither resumes after a kill nor checks a digest.
"""

import hashlib
import re
import urllib.request
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from edm_train.console import note, progress
from edm_train.data.benchmarks import Shard
from edm_train.errors import InputError

MAGIC = b"PAR1"  # A parquet file starts and ends with this.
CHUNK_BYTES = 1 << 20
TIMEOUT_SECONDS = 60
ELSEWHERE = (
    "Try again later, choose another mirror with --endpoint, or get the data in another way "
    "and pass its path to --data."
)


class _DigestCatcher(urllib.request.HTTPRedirectHandler):
    """The hub states a file's SHA-256 on its redirect to the storage server."""

    sha256: str | None = None

    def http_error_302(self, req: Any, fp: Any, code: int, msg: str, headers: Any) -> Any:
        if match := re.fullmatch(r'"?([0-9a-f]{64})"?', headers.get("X-Linked-ETag", "")):
            self.sha256 = match[1]
        return super().http_error_302(req, fp, code, msg, headers)

    http_error_307 = http_error_302


def fetch(url: str, path: Path, shard: Shard, max_size: int) -> None:
    """Leave the verified file at `path`, or raise and keep what a later call can build on."""
    if path.exists():
        return
    partial = path.with_suffix(".partial")
    partial.touch()
    catcher = _DigestCatcher()
    furthest = partial.stat().st_size
    while True:
        reason = _receive(url, partial, catcher, shard.size or max_size)
        size = partial.stat().st_size
        if size >= shard.size if shard.size else _ends_as_parquet(partial):
            break
        if size <= furthest:
            kept = f" The {size:,} bytes so far are kept, to resume from." if size else ""
            raise InputError(f"The download of {url} is incomplete: {reason}.{kept} {ELSEWHERE}")
        furthest = size
    expected = shard.sha256 or catcher.sha256
    note(f"Verifying {path.name}")
    with partial.open("rb") as file:
        actual = hashlib.file_digest(file, "sha256").hexdigest()
    if expected and actual != expected:
        partial.unlink()
        raise InputError(
            f"{url} gave a file with the SHA-256 checksum {actual}, not {expected}, "
            f"so it was deleted. {ELSEWHERE}"
        )
    partial.replace(path)


def _receive(url: str, partial: Path, catcher: _DigestCatcher, max_size: int) -> str:
    """Make one request and store its answer. Returns why the transfer ended."""
    have = partial.stat().st_size
    if have >= max_size:
        return "the file is already too long"
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        response = urllib.request.build_opener(catcher).open(request, timeout=TIMEOUT_SECONDS)
    except HTTPError as error:
        error.close()
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return "the server has only part of the file"
        raise InputError(f"{url} answered {error.code} {error.reason}. {ELSEWHERE}") from error
    except (OSError, HTTPException) as error:
        return f"the server cannot be reached ({getattr(error, 'reason', error)})"

    with response:
        resumes = response.headers.get("Content-Range", "").startswith(f"bytes {have}-")
        start = have if resumes else 0
        chunk = _next_chunk(response)
        # Checked before writing, so that a login page cannot replace what has arrived.
        if start == 0 and not MAGIC.startswith(chunk[: len(MAGIC)]):
            kind = "a web page (HTML)" if chunk.lstrip().startswith(b"<") else "something else"
            raise InputError(f"{url} gave {kind} instead of a parquet file. {ELSEWHERE}")
        total = None if response.length is None else (start + len(chunk) + response.length) >> 20
        with (
            partial.open("r+b") as file,
            progress(f"Downloading {partial.stem} (MiB)", total, start >> 20) as advance,
        ):
            file.seek(start)
            while chunk and (before := file.tell()) <= max_size:
                file.write(chunk)
                advance((file.tell() >> 20) - (before >> 20))
                chunk = _next_chunk(response)
    if partial.stat().st_size > max_size:
        partial.unlink()
        raise InputError(f"{url} gave more than the expected {max_size:,} bytes. {ELSEWHERE}")
    return "the transfer ended early"


def _next_chunk(response: HTTPResponse) -> bytes:
    """Empty when the connection breaks, as at its end: the caller goes by what has arrived."""
    try:
        return response.read1(CHUNK_BYTES)
    except (OSError, HTTPException):
        return b""


def _ends_as_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(len(MAGIC), path.stat().st_size - len(MAGIC)))
        return file.read() == MAGIC
