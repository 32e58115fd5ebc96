"""Finding methods by name, users' own included."""

import importlib.util
import re
import sys
from pathlib import Path
from typing import TypeVar

from edm_train.errors import InputError, unknown
from edm_train.methods.base import Method

M = TypeVar("M", bound=type[Method])

METHODS: dict[str, type[Method]] = {}


def register(method: M) -> M:
    """A class decorator that makes a method available under its `name`."""
    name = vars(method).get("name")
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9-]*", name):
        raise InputError(
            f"{method.__name__} needs a name of lower-case letters, digits and hyphens, "
            'as in: name = "my-method".'
        )
    taken_by = METHODS.get(name, method)
    if taken_by.__module__ != method.__module__:
        raise InputError(f"The method name '{name}' is taken. Give yours another `name`.")
    METHODS[name] = method
    return method


def find_method(name: str, plugin: str | None = None) -> type[Method]:
    if plugin:
        load_plugin(Path(plugin))
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]


def load_plugin(path: Path) -> None:
    """Run a user's file, so that its methods register themselves."""
    spec = importlib.util.spec_from_file_location(f"edm_plugin_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"--plugin needs a Python file, and {path} is not one.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
