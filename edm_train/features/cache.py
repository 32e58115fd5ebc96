"""Arrays kept on disk under a digest of everything that decides them, so that none is stale."""

import hashlib
import zipfile
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from torch import nn

from edm_train.console import warn
from edm_train.errors import InputError
from edm_train.files import atomic, cache_folder

FORMAT_VERSION = 1
"""Part of every key: raise it when the same weights and images would give other arrays."""


def digest(*parts: object) -> str:
    """Of arrays by content, and of anything else by its `repr`."""
    result = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            result.update(repr((part.dtype, part.shape)).encode() + part.tobytes())
        else:
            result.update(repr(part).encode() + b"\0")
    return result.hexdigest()


def weights_digest(network: nn.Module) -> str:
    state = network.state_dict()
    return digest(*state, *(tensor.cpu().numpy() for tensor in state.values()))


def cached(key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """The stored array, or else `compute()`, which is then stored. Damage counts as absence."""
    path = cache_folder() / "features" / f"{digest(FORMAT_VERSION, key)}.npz"
    damage = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile
    with suppress(*damage), path.open("rb") as file, np.load(file) as stored:
        return stored["array"]
    array = compute()
    try:
        with atomic(path) as partial, partial.open("wb") as output:
            np.savez(output, format_version=FORMAT_VERSION, array=array)
    except InputError as error:
        warn(f"Going on without the feature cache. {error}")
    return array
