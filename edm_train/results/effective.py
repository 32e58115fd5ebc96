"""The settings that make a difference to a run, so that equal runs are known to be equal."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any

from edm_train.augment import AUGMENTATIONS
from edm_train.config.settings import EXECUTION_SETTINGS, Config
from edm_train.methods import METHODS

EDM_SETTINGS = ("eta", "alpha_extra", "alpha_inter", "edm_momentum")
PRESET_INPUTS = ("data", "preset", "setting", "benchmark")
LONGEST_NAME = 255
"""Bytes, on most file systems."""


def unused_settings(config: Mapping[str, Any]) -> set[str]:
    """Those that this run never reads, such as `eta` without EDM."""
    # A plugin is never run just to read a result, so what it reads may be unknown.
    augmentation = AUGMENTATIONS.get(config["augment"])
    unused = set(EDM_SETTINGS) - set(augmentation.settings) if augmentation else set()
    if config["augment"] == "none":
        unused.add("views")
    if config["average"] != "ema":
        unused.add("ema_decay")
    if config["optimizer"] != "sgd":
        unused.add("nesterov")
    if not config["basic_augment"]:
        unused |= {"crop_area", "crop_originals", "flip", "color_jitter", "grayscale"}
    return unused


def departures(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a recorded configuration that its preset would not have given."""
    inputs = {name: config[name] for name in PRESET_INPUTS}
    preset = Config(**inputs, steps=config["steps"]).model_dump(mode="json")
    preset["steps"] = Config(**inputs).steps
    ignored = EXECUTION_SETTINGS | unused_settings(config)
    found = {k: v for k, v in config.items() if k not in ignored and v != preset.get(k)}
    found.pop("method_settings", None)
    defaults = method_defaults(config["method"])
    own = {k: v for k, v in config["method_settings"].items() if v != defaults.get(k)}
    return found | dotted(config["method"], own)


def method_defaults(name: str) -> dict[str, Any]:
    """A plugin is never run just to read a result, so its defaults may be unknown."""
    method = METHODS.get(name)
    return method.Settings.model_construct().model_dump(mode="json") if method else {}


def dotted(method: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{method}.{name}": value for name, value in settings.items()}


def data_name(config: Mapping[str, Any]) -> str:
    return config["benchmark"] or file_name(config["data"])


def folder_part(text: str) -> str:
    """A name that a file system takes, even for a run that holds out hundreds of domains."""
    name = re.sub(r"[^\w+-]", "_", text)
    if len(name.encode()) <= LONGEST_NAME:
        return name
    return f"{name[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def file_name(path: str) -> str:
    """The last part of a path that any system may have recorded."""
    return PureWindowsPath(path).name
