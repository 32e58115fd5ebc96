"""The flags of `fit`, built from `Config` and from each method's settings."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

import tyro
from pydantic import BaseModel

from edm_train.config.presets import PRESETS
from edm_train.config.settings import Config, configure, read_config_file
from edm_train.errors import InputError, unknown
from edm_train.plugins import load_plugin


def parse_run_flags(
    argv: Sequence[str], prog: str, description: str, **own: Any
) -> tuple[Config, dict[str, Any]]:
    """The configuration, and the values given for the command's `own` flags (see `flag`)."""
    early = argparse.ArgumentParser(prog, add_help=False, allow_abbrev=False)
    early.add_argument("--config", type=Path)
    early.add_argument("--plugin")
    early.add_argument("--target", nargs="*", action="extend")
    early.add_argument("--sources", nargs="*", action="extend")
    argv = [re.sub(r"^--from(?==|$)", "--from-run", word) for word in argv]
    known, _ = early.parse_known_args(argv)
    from_file = read_config_file(known.config) if known.config else {}

    fields = _flags(Config, PRESETS)
    del fields["method_settings"]
    fields |= own | {"config": flag(Path, "A TOML or JSON file of settings. Flags override it.")}
    names = [word.partition("=")[0].replace("_", "-") for word in argv if word.startswith("--")]
    # Methods import torch, which takes seconds, so only when their flags are wanted.
    if "-h" in argv or any(name == "--help" or "." in name for name in names):
        if plugin := known.plugin or from_file.get("plugin"):
            load_plugin(plugin)
        fields |= _registered_flags()
    valid = [f"--{name}".replace("_", "-") for name in (*fields, "help")]
    for name in names:
        if name not in valid and name.replace("--no-", "--", 1) not in valid:
            raise unknown("flag", name, valid)

    options = TypedDict("options", fields)  # type: ignore[misc]
    given: dict[str, Any] = dict(tyro.cli(options, prog=prog, description=description, args=argv))
    given.pop("config", None)
    values = {name: given.pop(name) for name in own if name in given}
    # Given twice, tyro would keep the last --target and so train on the first.
    given |= {name: listed for name in ("target", "sources") if (listed := getattr(known, name))}
    pinned = {name for values in PRESETS.values() for name in values} - {"evaluations", "frozen"}
    pins_everything = from_file.keys() >= {"preset", *pinned}
    if pins_everything and given.get("preset", from_file["preset"]) != from_file["preset"]:
        raise InputError(f"{known.config} fixes every setting, so --preset would change nothing.")
    if "out" in from_file:
        values.setdefault("out", Path(str(from_file.pop("out"))))
    for name in [name for name in given if "." in name]:
        method, setting = name.split(".")
        given.setdefault(method, {})[setting] = given.pop(name)
    if "from" in from_file:
        from_file["from_run"] = from_file.pop("from")
    taken = {}
    if (from_file | given).get("from_run"):
        from edm_train.training.warm_start import inherited

        taken = inherited({name.replace("-", "_"): v for name, v in (from_file | given).items()})
    return configure(taken, from_file, given), values


def flag(kind: Any, text: str, hint: str = "") -> Any:
    """An optional flag. One that is not given is absent, so it overrides nothing."""
    return NotRequired[Annotated[kind, tyro.conf.arg(help=text, help_behavior_hint=hint)]]


def _flags(model: type[BaseModel], presets: dict[str, dict[str, Any]]) -> dict[str, Any]:
    flags = {}
    for name, field in model.model_fields.items():
        defaults = [
            f"{preset}: {values[name]}" for preset, values in presets.items() if name in values
        ]
        if not field.is_required() and field.default not in (None, ()):
            defaults.insert(0, f"default: {field.default}")
        hint = f"({'; '.join(defaults)})" if defaults else ""
        flags[name] = flag(field.annotation, " ".join((field.description or "").split()), hint)
    return flags


def _registered_flags() -> dict[str, Any]:
    """Each method's settings, and --augment with the names that it takes."""
    from edm_train.augment import AUGMENTATIONS
    from edm_train.methods import METHODS

    augment = Config.model_fields["augment"]
    text = f"The synthetic copy of each batch: {', '.join(AUGMENTATIONS)}."
    return {"augment": flag(str, text, f"(default: {augment.default})")} | {
        f"{name}.{setting}": annotation
        for name, method in METHODS.items()
        for setting, annotation in _flags(method.Settings, {}).items()
    }
