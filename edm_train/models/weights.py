"""Initial weights from a file."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from edm_train.errors import InputError


def load_weights(backbone: nn.Module, path: Path, name: str) -> None:
    stored = {
        str(key).removeprefix("module.").removeprefix("backbone."): tensor
        for key, tensor in _read_state_dict(path).items()
    }
    wanted = {k: v for k, v in backbone.state_dict().items() if "num_batches_tracked" not in k}
    unfit = [k for k, v in wanted.items() if getattr(stored.get(k), "shape", None) != v.shape]
    # A deeper network of the same family has all the right tensors, and more in the same stages.
    stages = {key.split(".")[0] for key in wanted}
    unfit += [
        k
        for k in stored.keys() - backbone.state_dict().keys()
        if k.split(".")[0] in stages and k.split(".")[1:2] != ["fc"]
    ]
    if unfit:
        raise InputError(
            f"{path} does not hold weights for {name}: {len(unfit)} tensors are missing, extra or "
            f"of another shape, such as {min(unfit)}. Give the matching --backbone."
        )
    backbone.load_state_dict({key: stored[key] for key in wanted}, strict=False)


def require_weights_file(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"There is no weights file {path}. Give a file, 'pretrained' or 'none'.")
    return path


def _read_state_dict(path: Path) -> Mapping[str, Tensor]:
    require_weights_file(path)
    remedy = "Give a plain state dict, saved with torch.save or as .safetensors."
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Unpickling a damaged file can raise anything.
        raise InputError(f"Cannot read weights from {path}. {remedy}") from error
    if not isinstance(stored, Mapping):
        raise InputError(f"{path} holds a {type(stored).__name__}. {remedy}")
    return stored.get("state_dict") or stored.get("model") or stored
