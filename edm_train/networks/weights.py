"""Finding a backbone's weights in a file that another trainer wrote. None of its code is run."""

import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from edm_train.base.errors import InputError, warn

WRAPPERS = re.compile(r"\b(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
"""What torch.compile, activation checkpointing and FSDP insert anywhere in a tensor's name."""
OLD_FORMAT_OBJECTS = ["argparse.Namespace", "numpy.core.multiarray.scalar", "numpy.dtype"]
"""The usual ones in files from before torch 1.6, whose objects cannot be listed."""

State = dict[str, Tensor]


def load_weights(backbone: nn.Module, path: Path, name: str) -> None:
    """Load every tensor of `backbone` from `path`, which may hold a classifier and more besides."""
    stored = _read_state(path)
    wanted = {
        key: tensor
        for key, tensor in backbone.state_dict().items()
        if "num_batches_tracked" not in key
    }
    found = dict(_states_like(backbone, stored))
    problems = {prefix: _mismatch(backbone, wanted, state) for prefix, state in found.items()}
    fitting = sorted((prefix for prefix in found if not problems[prefix]), key=_preference)
    if not fitting:
        names = f"its tensors have names such as {next(iter(stored))}, not {next(iter(wanted))}"
        raise InputError(
            f"{path} does not hold weights for {name}: {next(iter(problems.values()), names)}. "
            "Give the `backbone` and `image_size` that they were trained with. `backbone` may be "
            "the folder of a saved timm or transformers model."
        )
    chosen = found[fitting[0]]
    others = [
        prefix
        for prefix in fitting
        if not all(found[prefix][key].equal(chosen[key]) for key in wanted)
    ]
    if others:
        warn(
            f"{path} holds several sets of weights for {name}. Those under '{fitting[0][:-1]}' are "
            f"used, not '{others[0][:-1]}'; to use another, save it as a file of its own."
        )
    backbone.load_state_dict({key: chosen[key] for key in wanted}, strict=False)


def _states_like(backbone: nn.Module, stored: State) -> Iterator[tuple[str, State]]:
    """Each prefix under which the backbone's first tensor lies, and the tensors there."""
    from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn

    stages = [stage for stage, _ in backbone.named_children()]
    first = next(iter(backbone.state_dict()))
    # nn.Sequential(*model.children()) is a usual way to drop a classifier, and numbers the stages.
    numbered = {str(place): stage for place, stage in enumerate(stages)}
    for names in ({}, numbered):
        first_as_stored = _renamed(first, {stage: place for place, stage in names.items()})
        matches = [key for key in stored if f".{key}".endswith(f".{first_as_stored}")]
        for match in matches:
            prefix = match.removesuffix(first_as_stored)
            under = (key for key in stored if key.startswith(prefix))
            state = {_renamed(key.removeprefix(prefix), names): stored[key] for key in under}
            if isinstance(backbone, VisionTransformer):
                # As for timm's own downloads: it resizes positions, and reads DINOv2's names.
                state = checkpoint_filter_fn(state, backbone)
            yield prefix, state


def _renamed(key: str, stages: dict[str, str]) -> str:
    stage, dot, rest = key.partition(".")
    return stages.get(stage, stage) + dot + rest


def _preference(prefix: str) -> tuple[bool, bool, bool, int]:
    """The model itself comes before its moving average and other copies."""
    is_average = "ema" in re.split(r"[._]", prefix.lower())
    elsewhere = not prefix.startswith("state_dict."), not prefix.startswith("model.")
    return is_average, *elsewhere, prefix.count(".")


def _mismatch(backbone: nn.Module, wanted: State, state: State) -> str | None:
    for key, tensor in wanted.items():
        if key not in state:
            return f"it lacks {key}"
        if state[key].shape != tensor.shape:
            return f"its {key} is {tuple(state[key].shape)} instead of {tuple(tensor.shape)}"
    # A deeper network of the same family has all the right tensors, and more in the same stages.
    classifier = getattr(backbone, "pretrained_cfg", {}).get("classifier") or ()
    heads = ["head", *([classifier] if isinstance(classifier, str) else classifier)]
    stages = {key.partition(".")[0] for key in wanted} - {key.partition(".")[0] for key in heads}
    known = backbone.state_dict().keys() | dict(backbone.named_buffers()).keys()
    for key in state:
        if key.partition(".")[0] in stages and key not in known and not key.endswith("mask_token"):
            return f"it has more tensors, such as {key}"
    return None


def require_weights_file(path: Path) -> Path:
    if path.is_dir():
        raise InputError(
            f"{path} is a folder. Give the weights file in it, or a saved timm or transformers "
            "model's folder as `backbone`."
        )
    if not path.is_file():
        raise InputError(
            f"There is no weights file {path}. Put it there or, for a new run, give another file, "
            "'pretrained' or 'none'."
        )
    return path


def _read_state(path: Path) -> dict[str, Tensor]:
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
