"""The files of a model on the Hugging Face Hub or in a local folder. Cached files come first."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from edm_train.base.errors import InputError


class DownloadError(InputError):
    """The hub cannot be reached."""


def is_downloaded(repo: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    return isinstance(try_to_load_from_cache(repo, "model.safetensors"), str)


def find_file(repo: str, filenames: Sequence[str], revision: str | None = None) -> Path | None:
    """The first of `filenames` that `repo` has: a hub name, or a folder's absolute path."""
    if (folder := Path(repo)).is_absolute():
        return next((folder / name for name in filenames if (folder / name).is_file()), None)
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        cached = [try_to_load_from_cache(repo, name, revision=revision) for name in filenames]
        if found := [Path(path) for path in cached if isinstance(path, str)]:
            return found[0]
        for name, known_absent in zip(filenames, cached, strict=True):
            if not known_absent:
                with suppress(errors.RemoteEntryNotFoundError):
                    return Path(hf_hub_download(repo, name, revision=revision))
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise InputError(
            f"The backbone {repo} is neither a folder nor a model that you can read on "
            "huggingface.co. Check the name, and run `hf auth login` if it is gated or private."
        ) from error
    except Exception as error:  # The hub's client raises its HTTP library's errors unwrapped.
        raise DownloadError(
            f"Cannot download {repo} ({type(error).__name__}). Check the name and the "
            "connection to huggingface.co. Offline, give the model's file as `weights`, or its "
            "folder as `backbone`."
        ) from error
    return None


def require_file(repo: str, filenames: Sequence[str], revision: str | None = None) -> Path:
    if path := find_file(repo, filenames, revision):
        return path
    raise InputError(f"The backbone {repo} has no {' or '.join(filenames)}.")


def commit_of(repo: str, file: Path) -> str | None:
    """The hub's cache keeps each file under snapshots/COMMIT. A local folder has no commit."""
    if Path(repo).is_absolute():
        return None
    return next(folder.name for folder in file.parents if folder.parent.name == "snapshots")


def read_settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot read {path}: {error}. Restore it from a copy.") from error


def read_config(repo: str, revision: str | None = None) -> dict[str, Any]:
    return read_settings(require_file(repo, ["config.json"], revision))
