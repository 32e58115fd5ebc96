"""Users' own methods and augmentations: running their file, and registering its classes."""

import importlib.util
import re
import sys
from pathlib import Path
from typing import TypeVar

from edm_train.base.errors import InputError

T = TypeVar("T")

_loaded: dict[str, tuple[Path, bytes]] = {}
"""The file and the source that each plugin module came from."""


def load_plugin(path: str | Path) -> None:
    """Run a user's file, so that its classes register themselves. It runs again only if edited."""
    path = Path(path)
    spec = importlib.util.spec_from_file_location(f"edm_plugin_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"`plugin` needs a Python file, and {path} is not one.")
    version = path.resolve(), path.read_bytes()
    if _loaded.get(spec.name) != version:
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        _loaded[spec.name] = version


def add_to_registry(registry: dict[str, type[T]], cls: type[T], kind: str) -> None:
    """Enter a class under its `name`, which a flag must be able to choose."""
    name = vars(cls).get("name")
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9-]*", name):
        raise InputError(
            f"{cls.__name__} needs a name of lower-case letters, digits and hyphens, "
            f'as in: name = "my-{kind}".'
        )
    if registry.get(name, cls).__module__ != cls.__module__:
        raise InputError(f"The {kind} name '{name}' is taken. Give yours another `name`.")
    registry[name] = cls
