"""Feature extractors by name: `tiny`, any model of timm, or any image encoder of transformers."""

import json
from pathlib import Path, PureWindowsPath
from types import ModuleType
from typing import Any

from torch import nn

from edm_train.base.errors import InputError
from edm_train.data.images.preprocessing import Preprocessing
from edm_train.networks import hub, timm_backbone, transformers_backbone
from edm_train.networks.timm_backbone import FOLDER, HUB
from edm_train.networks.tiny import Tiny
from edm_train.networks.weights import load_weights, require_weights_file

NAMED_WEIGHTS = "pretrained", "none"


def tagged_name(name: str) -> str:
    """The name as a run records it: timm's with its weight tag, or a folder's absolute path."""
    if name == "tiny":
        return name
    if name.startswith((HUB, "hf_hub:")):
        name = HUB + name.partition(":")[2]
        _require_timm_config(name)
        return name
    path = Path(name.removeprefix(FOLDER)).expanduser()
    is_bare = not _has_separator(name) and not name.startswith(FOLDER)
    if is_bare and (not path.is_dir() or timm_backbone.is_registered(name)):
        return timm_backbone.current_name(name)
    if path.is_file():
        raise InputError(f"{path} is a file. Give its folder as `backbone`, or it as `weights`.")
    is_local = name.startswith((".", "~", FOLDER)) or "\\" in name or PureWindowsPath(name).anchor
    if is_local and not path.is_dir():
        raise InputError(f"There is no backbone folder {path}.")
    repo = str(path.resolve()) if path.is_dir() else name
    prefix = FOLDER if path.is_dir() else HUB
    config = hub.read_config(repo)
    if "model_type" in config:  # A transformers model, whose name takes no prefix.
        return repo
    _require_timm_config(prefix + repo)
    return prefix + repo


def preprocessing_for(
    name: str, image_size: int, center_crop: float, frozen: bool = False
) -> Preprocessing:
    """With the channel means and deviations that the backbone's weights expect.

    A frozen backbone gets its own interpolation too. One that is trained learns from bilinear
    crops, so it is evaluated on bilinear views.
    """
    if name == "tiny":
        return Preprocessing(image_size, center_crop)
    name = tagged_name(name)
    mean, std, is_bilinear = _library(name).expected_input(name)
    resizing: Any = "bicubic" if frozen and not is_bilinear else "bilinear"
    return Preprocessing(image_size, center_crop, mean, std, interpolation=resizing)


def has_pretrained_weights(name: str, weights: str) -> bool:
    return weights != "none" and (name, weights) != ("tiny", "pretrained")


def weights_file(
    name: str, weights: str, revision: str | None = None
) -> tuple[str | None, list[Path]]:
    """The hub commit, if any, and the local files of the initial weights, fetched if need be."""
    if not has_pretrained_weights(name, weights):
        return None, []
    if weights != "pretrained":
        return None, [require_weights_file(Path(weights))]
    name = tagged_name(name)
    return _library(name).weight_files(name, revision)


def backbone_config(tagged: str) -> str | None:
    """The JSON that defines a backbone from the hub or a folder, for a checkpoint to keep."""
    return json.dumps(_library(tagged).config_file(tagged)) if _has_separator(tagged) else None


def create_backbone(
    name: str,
    image_size: int,
    weights: str = "none",
    revision: str | None = None,
    config: str | None = None,
    mean_patch: bool = False,
) -> nn.Module:
    """A module from images to pooled features. `weights` is "pretrained", "none" or a file.

    `revision` pins the hub commit. With the `config` that `backbone_config` gave, a backbone
    without pretrained weights needs neither the hub nor its folder. With `mean_patch`, a class
    token is followed by the mean of the patch tokens.
    """
    if name == "tiny":
        backbone: nn.Module = Tiny()
    else:
        pretrained = weights == "pretrained"
        stored = json.loads(config) if config and not pretrained else None
        name = name if stored else tagged_name(name)
        backbone = _library(name).build(name, image_size, pretrained, revision, stored)
    if weights not in NAMED_WEIGHTS:
        is_wrapped = isinstance(backbone, transformers_backbone.TransformersBackbone)
        load_weights(backbone.get_submodule("model" if is_wrapped else ""), Path(weights), name)
    return _library(name).with_mean_patch(backbone) if mean_patch else backbone


def feature_width(backbone: Any) -> int:
    return getattr(backbone, "head_hidden_size", None) or backbone.num_features


def _has_separator(name: str) -> bool:
    """As a hub name has, or a folder on any system. A model that timm registers has none."""
    return "/" in name or "\\" in name


def _library(tagged: str) -> ModuleType:
    is_timm = not _has_separator(tagged) or tagged.startswith((HUB, FOLDER))
    return timm_backbone if is_timm else transformers_backbone


def _require_timm_config(name: str) -> None:
    if not isinstance((timm_backbone.config_file(name) or {}).get("architecture"), str):
        raise InputError(
            f"{name.partition(':')[2]} is not a timm model: its config.json names no architecture. "
            "A transformers model has a model_type there, and its name takes no prefix."
        )
