"""Writing files whole or not at all, and the JSON form of stored records."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs.unix import Unix
from pydantic_core import to_json as encode_json

from edm_train.base.errors import InputError

PARTIAL_SUFFIX = ".partial"


def cache_folder() -> Path:
    """Where decoded images and features are kept: $EDM_CACHE, or the user's cache folder."""
    # ~/.cache/edm on every system, since stored runs find their downloaded data there by name.
    return Path(os.environ.get("EDM_CACHE") or Unix("edm").user_cache_dir)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only once it is complete and on disk."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Free some space or choose a writable place, then run the command again."
        ) from error


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON for dataclasses, models, paths and arrays. NaN and infinity become null."""
    return encode_json(
        value,
        indent=indent,
        ensure_ascii=True,
        inf_nan_mode="null",
        fallback=lambda array: array.tolist(),
    ).decode()


def write_json(path: Path, value: Any) -> None:
    write_text(path, to_json(value, indent=2) + "\n")


def check_version(path: Path, record: Mapping[str, Any], supported: int) -> None:
    """Refuse a record that is not ours, or that a later release wrote."""
    version = str(record.get("format_version"))
    if not version.isdecimal():
        raise InputError(f"{path} has no format version, so EDM did not write it.")
    if int(version) > supported:
        raise InputError(
            f"{path} has format version {version}, from a newer release of EDM; "
            f"this one reads up to version {supported}. Upgrade EDM to open it."
        )


def read_json(path: Path, supported: int) -> dict[str, Any]:
    """A stored record, whose `format_version` is at most `supported`."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}. Restore it from a copy.") from error
    check_version(path, record if isinstance(record, dict) else {}, supported)
    return record
