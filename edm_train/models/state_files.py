"""The tensors in a file that another trainer wrote. Nothing stored in it is imported or run."""

import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from edm_train.errors import InputError

WRAPPERS = re.compile(r"\b(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
"""What torch.compile, activation checkpointing and FSDP insert anywhere in a tensor's name."""
OLD_FORMAT_OBJECTS = ["argparse.Namespace", "numpy.core.multiarray.scalar", "numpy.dtype"]
"""The usual ones in files from before torch 1.6, whose objects cannot be listed."""


def require_weights_file(path: Path) -> Path:
    if path.is_dir():
        raise InputError(
            f"{path} is a folder. Give the weights file in it, or a saved timm or transformers "
            "model's folder as --backbone."
        )
    if not path.is_file():
        raise InputError(
            f"There is no weights file {path}. Put it there or, for a new run, give another file, "
            "'pretrained' or 'none'."
        )
    return path


def read_state(path: Path) -> dict[str, Tensor]:
    """Every tensor, however deeply nested, under the keys that lead to it joined by dots."""
    require_weights_file(path)
    remedy = "Give a plain state dict, saved with torch.save or as .safetensors."
    try:
        tensors = {WRAPPERS.sub("", name): tensor for name, tensor in _flatten(_load(path))}
    except MemoryError:
        raise
    except Exception as error:  # Unpickling a damaged file can raise anything.
        raise InputError(
            f"Cannot read weights from {path}: it is damaged, of another format, or needs its own "
            f"code to open. {remedy}"
        ) from error
    if not tensors:
        raise InputError(
            f"{path} holds no tensors that can be read without running its code, as when a whole "
            f"model is pickled. {remedy}"
        )
    return tensors


def _load(path: Path) -> Any:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    # Trainers store their settings beside the weights, as objects of their own classes.
    names = OLD_FORMAT_OBJECTS
    if zipfile.is_zipfile(path):
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    dictionary = re.compile(r"(dict|CfgNode|Munch)$", re.IGNORECASE)
    ignored = [(_IgnoredDict if dictionary.search(name) else _Ignored, name) for name in names]
    with torch.serialization.safe_globals(ignored):  # type: ignore[arg-type]
        return torch.load(path, map_location="cpu", weights_only=True)


class _Ignored:
    """Stands in for a stored class or function, and discards whatever it is given."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _IgnoredDict:
    """Stands in for a subclass of dict, because torch fills only the standard dictionaries."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


def _flatten(stored: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[str, Tensor]]:
    if isinstance(stored, Tensor):
        yield ".".join(map(str, path)), stored
    elif isinstance(stored, Mapping | list | tuple):
        for key, value in stored.items() if isinstance(stored, Mapping) else enumerate(stored):
            yield from _flatten(value, (*path, key))
