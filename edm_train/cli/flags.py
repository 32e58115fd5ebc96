"""The flags of `fit` and `bench`, built from `Config` and from each method's settings."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

import tyro
from pydantic import BaseModel

from edm_train.base.errors import InputError, unknown
from edm_train.base.plugins import load_plugin
from edm_train.cli.dispatch import gathered
from edm_train.config.presets import PRESETS
from edm_train.config.settings import (
    Config,
    configure,
    leaves_nothing_to_a_preset,
    read_config_file,
)

FIRST = (
    *("data", "target", "preset", "from_run", "labels", "group_column"),
    *("method", "augment", "max_images", "seed", "device"),
)
"""What --help shows, with the command's own flags."""


def parse_run_flags(
    argv: Sequence[str], prog: str, description: str, **command_flags: Any
) -> tuple[Config, dict[str, Any]]:
    """The configuration, and the values given for `command_flags`, each made by `flag`."""
    argv = gathered([re.sub(r"^--from(?==|$)", "--from-run", word) for word in argv])
    fields = _flags(Config, PRESETS) | command_flags
    del fields["method_settings"]
    fields["config"] = flag(Path, "A TOML or JSON file of settings. Flags override it.")
    fields["help_all"] = flag(bool, "Show every flag, with each method's own settings.")
    if {"-h", "--help"} & {*argv}:
        shown = {name: fields[name] for name in (*FIRST, *command_flags, "config", "help_all")}
        _parse(shown, prog, description, ["--help"])

    given, rest = _parse(fields, prog, description, argv)
    path = given.pop("config", None)
    from_file = read_config_file(path) if path else {}
    if given.get("help_all") or any("." in word for word in rest if word.startswith("--")):
        # Methods import torch, which takes seconds, so only when their flags are wanted.
        of_methods = _method_flags(given.get("plugin") or from_file.get("plugin"))
        fields |= of_methods
        if given.get("help_all"):
            _parse(fields, prog, description, ["--help"])
        settings, rest = _parse(of_methods, prog, description, rest)
        for name, value in settings.items():
            method, setting = name.split(".")
            given.setdefault(method, {})[setting] = value
    _refuse(rest, fields)

    values = {name: given.pop(name) for name in command_flags if name in given}
    overrides_preset = (
        "preset" in given and "preset" in from_file and given["preset"] != from_file["preset"]
    )
    if overrides_preset and leaves_nothing_to_a_preset(path):
        raise InputError(f"{path} fixes every setting, so --preset would change nothing.")
    if "out" in from_file:
        values.setdefault("out", Path(str(from_file.pop("out"))))
    if "from" in from_file:
        from_file["from_run"] = from_file.pop("from")
    return configure(from_file, given), values


def flag(kind: Any, text: str, hint: str = "") -> Any:
    """An optional flag. One that is not given is absent, so it overrides nothing."""
    return NotRequired[Annotated[kind, tyro.conf.arg(help=text, help_behavior_hint=hint)]]


def _parse(
    fields: dict[str, Any], prog: str, text: str, argv: Sequence[str]
) -> tuple[dict[str, Any], list[str]]:
    """The flags that were given, and the words that are none of them."""
    options = TypedDict("options", fields)  # type: ignore[misc]
    style = (tyro.conf.DisallowNone,)
    given, rest = tyro.cli(
        options, prog=prog, description=text, args=argv, config=style, return_unknown_args=True
    )
    return dict(given), rest


def _refuse(words: Sequence[str], fields: Collection[str]) -> None:
    if words and words[0].startswith("--"):
        valid = [f"--{name}".replace("_", "-") for name in fields]
        raise unknown("flag", words[0].partition("=")[0], valid)
    if words:
        raise InputError(f"'{words[0]}' belongs to no flag. Put quotes around a name with spaces.")


def _flags(model: type[BaseModel], presets: dict[str, dict[str, Any]]) -> dict[str, Any]:
    flags = {}
    for name, field in model.model_fields.items():
        defaults = [
            f"{preset}: {values[name]}" for preset, values in presets.items() if name in values
        ]
        if not field.is_required() and field.default not in (None, (), ""):
            defaults.insert(0, f"default: {field.default}")
        hint = f"({'; '.join(defaults)})" if defaults else ""
        flags[name] = flag(field.annotation, " ".join((field.description or "").split()), hint)
    return flags


def _method_flags(plugin: str | None) -> dict[str, Any]:
    from edm_train.methods import METHODS

    if plugin:
        load_plugin(plugin)
    return {
        f"{name}.{setting}": annotation
        for name, method in METHODS.items()
        for setting, annotation in _flags(method.Settings, {}).items()
    }
