"""The settings that make a difference to a run, and what a difference in each one means."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath
from typing import Any, Literal

from edm_train.augment import AUGMENTATIONS
from edm_train.base.errors import InputError, unknown
from edm_train.config.presets import CHOSEN, method_values
from edm_train.config.settings import EXECUTION_SETTINGS, Config
from edm_train.methods.base import method_defaults
from edm_train.run.result import Result

AUGMENT_SETTINGS = ("eta", "alpha_extra", "alpha_inter", "edm_momentum", "blur_limit")
PRESET_INPUTS = ("data", "preset", "setting", "benchmark")
LONGEST_NAME = 255
"""Bytes, on most file systems."""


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
        unused |= {"crop_area", "crop_originals", "flip", "color_jitter", "grayscale"}
        unused.add("trivial_augment")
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
    defaults |= method_values(config["preset"], config["method_settings"])
    own = {k: v for k, v in config["method_settings"].items() if v != defaults.get(k)}
    return found | dotted(config["method"], own)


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


Role = Literal["protocol", "row", "candidate"]
SettingValues = dict[str, Any]

ROWS = ("method", "augment", "average", "ema_decay", "views", *AUGMENT_SETTINGS)
CANDIDATES = ("lr", "weight_decay")
# Runs that differ in these saw different images, in training or before it, so never share a table.
ALWAYS_PROTOCOL = (
    *("data", "benchmark", "setting", "source_count", "source_order"),
    *("split", "split_seed", "val_fraction"),
    *("sources", "holdout_domains", "max_sources", "max_images", "frozen", "from_run"),
    *("target_informed", "labels"),
)
UNSELECTABLE = (*ALWAYS_PROTOCOL, "seed", "target", "trial", "searched")
# The data's fingerprint and `crops_from` record all that the last two can change.
IGNORED = EXECUTION_SETTINGS | {"seed", "target", "method_settings", "skip_unreadable", "cache_gb"}
DEFAULTS = Config(data="any", preset="fast").model_dump(mode="json")
PER_TRIAL = "one for each trial"
DEPENDENT_SETTINGS = {"steps": "eval_every", "backbone": "weights", "optimizer": "nesterov"}


def settings_of(result: Result) -> SettingValues:
    """All that decides a run, apart from its target and seed. A method's own have a dot."""
    config = DEFAULTS | result.config  # An older run lacks the settings added since.
    ignored = IGNORED | unused_settings(config)
    settings = {name: value for name, value in config.items() if name not in ignored}
    own = method_defaults(config["method"]) | config["method_settings"]
    settings |= dotted(config["method"], own)
    if settings.pop("trial") is not None:  # It stands in for the seed, and fixes the split.
        settings["split_seed"] = PER_TRIAL
    if not settings["searched"]:
        del settings["searched"]
    if result.margin_threshold is not None:  # Other runs reject by confidence.
        settings["rejects_by"] = "margin"
    weights = f"{file_name(config['weights'])} ({result.weights_fingerprint})"
    if result.encoder_choice:  # Each run chose its own, as part of one protocol.
        settings["backbone"], weights = CHOSEN, "pretrained"
    return settings | {
        "data": result.data_fingerprint,
        "weights": weights if result.weights_fingerprint else "none",
        "split": result.split,
        "source_count": len(result.sources),
        "source_order": [] if list(result.sources) == sorted(result.sources) else result.sources,
        "crops_from": result.crops_from,
        "precision": result.precision,
    }


@dataclass(frozen=True)
class Roles:
    """The default roles, with the exceptions that the user names."""

    select: Collection[str] = ()
    rows: Collection[str] = ()

    def of(self, name: str, value: Any) -> Role:
        for role, names in (("candidate", self.select), ("row", self.rows)):
            if name in names or name in map(DEPENDENT_SETTINGS.get, names):
                return role  # type: ignore[return-value]
        if "." in name:  # A method's switches give rows, and its numbers are tuned.
            return "row" if isinstance(value, str | bool) else "candidate"
        # An unlisted setting separates tables, so it is never averaged over.
        return "row" if name in ROWS else "candidate" if name in CANDIDATES else "protocol"

    def part(self, settings: SettingValues, role: Role) -> SettingValues:
        searched = [name for name in settings.get("searched", ()) if name not in self.rows]
        roles = replace(self, select=[*self.select, *searched])
        own = {name: value for name, value in settings.items() if roles.of(name, value) == role}
        own.pop("searched", None)
        return own

    def check(self, results: Iterable[Result]) -> None:
        known = {name for result in results for name in settings_of(result)}
        for name in (*self.select, *self.rows):
            if name in UNSELECTABLE:
                raise InputError(f"{name} can be neither selected nor made a row. Leave it out.")
            if name not in known:
                raise unknown("setting of these runs", name, sorted(known - set(UNSELECTABLE)))
            if name in self.select and name in (*self.rows, "method", "augment"):
                raise InputError(f"{name} makes rows, so it cannot also be in `select`.")
