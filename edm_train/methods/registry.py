"""Finding methods by name, users' own included."""

from typing import TypeVar

from edm_train.errors import unknown
from edm_train.methods.base import Method
from edm_train.plugins import add_to_registry, load_plugin

M = TypeVar("M", bound=type[Method])

METHODS: dict[str, type[Method]] = {}


def register(method: M) -> M:
    """A class decorator that makes a method available under its `name`."""
    add_to_registry(METHODS, method, "method")
    return method


def find_method(name: str, plugin: str | None = None) -> type[Method]:
    if plugin:
        load_plugin(plugin)
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]
