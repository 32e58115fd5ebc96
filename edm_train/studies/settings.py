"""The settings that make a difference to a run, and the names that are made from them.

Sweep folders and records are named by hashes of `departures` and `settings_of`. A change to what
either returns for an existing run would orphan its folder or its record.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

from edm_train.augment import AUGMENTATIONS
from edm_train.base.words import some
from edm_train.config.formats import precision_behind
from edm_train.config.presets import method_values
from edm_train.config.settings import EXECUTION_SETTINGS, Config
from edm_train.methods.base import method_defaults
from edm_train.run.result import RunResult

SettingValues = dict[str, Any]
"""By name. A method's settings have a dot, as in `dann.alpha`."""

AUGMENT_SETTINGS = ("eta", "alpha_extra", "alpha_inter", "edm_momentum", "blur_limit")
BASIC_SETTINGS = ("crop_area", "flip", "color_jitter", "grayscale")
"""Of the usual crop, flip and colour changes. `double` reads them even without `basic_augment`."""
PRESET_INPUTS = ("data", "preset", "setting", "benchmark")
# `skip_unreadable` and `cache_gb` can change a run, but only in ways that show in its data's
# fingerprint and its `crops_from`, which are compared instead.
IGNORED = EXECUTION_SETTINGS | {"seed", "target", "method_settings", "skip_unreadable", "cache_gb"}
DEFAULTS = Config(data="any", preset="fast").model_dump(mode="json")
PER_TRIAL = "one for each trial"
"""The `split_seed` of trials, which belong in one table although each has its own split."""
LONGEST_NAME = 255
"""Bytes, on most file systems."""
MOST_SPELLED = 12
"""A longer list is abbreviated when it is shown. Set by hand."""


def unused_settings(config: Mapping[str, Any]) -> set[str]:
    """Those that this run never reads, such as `eta` without EDM."""
    # A plugin is never run just to read a result, so what it reads may be unknown.
    augmentation = AUGMENTATIONS.get(config["augment"])
    unused = set(AUGMENT_SETTINGS) - set(augmentation.settings) if augmentation else set()
    if config["augment"] == "none":
        unused.add("views")
    if config["average"] != "ema":
        unused.add("ema_decay")
    if config["optimizer"] != "sgd":
        unused.add("nesterov")
    if not config["basic_augment"]:
        unused |= {"crop_originals", "trivial_augment"}
        if augmentation and not augmentation.recrops:
            unused.update(BASIC_SETTINGS)
    return unused


def departures(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a recorded configuration that its preset would not have given."""
    inputs = {name: config[name] for name in PRESET_INPUTS}
    # Defaults such as `eval_every` follow from the run's steps. The steps themselves are compared
    # with the preset's.
    preset = Config(**inputs, steps=config["steps"]).model_dump(mode="json")
    preset["steps"] = Config(**inputs).steps
    ignored = EXECUTION_SETTINGS | unused_settings(config) | {"method_settings"}
    changed = {
        name: value
        for name, value in config.items()
        if name not in ignored and value != preset.get(name)
    }

    method_settings = config["method_settings"]
    defaults = method_defaults(config["method"]) | method_values(config["preset"], method_settings)
    changed_in_method = {
        name: value for name, value in method_settings.items() if value != defaults.get(name)
    }
    return changed | dotted(config["method"], changed_in_method)


def settings_of(result: RunResult) -> SettingValues:
    """All that decides a run, apart from its target and seed."""
    config = DEFAULTS | result.config  # An older run lacks the settings added since.
    ignored = IGNORED | unused_settings(config)
    if not config["basic_augment"]:  # Stored records of `double` are named without the defaults.
        ignored |= {name for name in BASIC_SETTINGS if config[name] == DEFAULTS[name]}
    settings = {name: value for name, value in config.items() if name not in ignored}
    method_settings = method_defaults(config["method"]) | config["method_settings"]
    settings |= dotted(config["method"], method_settings)
    if settings.pop("trial") is not None:  # A trial's number is its seed and its split's seed.
        settings["split_seed"] = PER_TRIAL
    if not settings["searched"]:
        del settings["searched"]
    if result.margin_threshold is not None:  # Other runs reject by confidence.
        settings["rejects_by"] = "margin"
    weights = f"{file_name(config['weights'])} ({result.weights_fingerprint})"
    if result.encoder_choice:  # Runs that each chose their encoder still share one protocol.
        settings["backbone"] = "the encoder that each run chose"
        weights = "pretrained"
    sources_are_sorted = list(result.sources) == sorted(result.sources)
    return settings | {
        "data": result.data_fingerprint,
        "weights": weights if result.weights_fingerprint else "none",
        "split": result.split,
        "source_count": len(result.sources),
        "source_order": [] if sources_are_sorted else result.sources,
        "crops_from": result.crops_from,
        "precision": precision_behind(result.precision),
    }


def dotted(method: str, settings: Mapping[str, Any]) -> SettingValues:
    return {f"{method}.{name}": value for name, value in settings.items()}


def standard_name(name: str) -> str:
    """A user may type hyphens or underscores. Methods are named with one, settings the other."""
    method, dot, setting = name.rpartition(".")
    return method.replace("_", "-") + dot + setting.replace("-", "_")


def varying(alternatives: Sequence[SettingValues]) -> list[str]:
    """The settings that have several values among `alternatives`."""
    values = defaultdict(set)
    for settings in alternatives:
        for name, value in settings.items():
            values[name].add(as_key(value))
    return [name for name in values if len(values[name]) > 1]


def as_key(value: Any) -> str:
    """Text that equal values share, so that lists and tables can be hashed and sorted."""
    return json.dumps(value, sort_keys=True)


def spell(settings: SettingValues) -> list[str]:
    """Each as NAME=VALUE."""
    spelled = []
    for name, value in settings.items():
        if isinstance(value, list | tuple) and len(value) > MOST_SPELLED:
            value = f"[{some([str(item) for item in value], 3)}]"
        spelled.append(f"{name}={value}")
    return spelled


def data_name(config: Mapping[str, Any]) -> str:
    return config["benchmark"] or file_name(config["data"])


def folder_part(text: str) -> str:
    """A name that a file system takes, even for a run that holds out hundreds of domains."""
    name = re.sub(r"[^\w+-]", "_", text)
    if len(name.encode()) <= LONGEST_NAME:
        return name
    return f"{name[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def file_name(path: str) -> str:
    """The last part of a path, whether it was recorded with slashes or backslashes."""
    return PureWindowsPath(path).name
