"""Typed, documented settings, and reading them from a file."""

import json
import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from edm_train.base.errors import InputError, unknown


class Settings(BaseModel):
    """Immutable and checked on construction. The text under a field is its help."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError("\n".join(map(self._explain, error.errors()))) from None

    @classmethod
    def _explain(cls, error: Any) -> str:
        if error["type"] == "value_error":
            return str(error["ctx"]["error"])
        name = str(error["loc"][0])
        if error["type"] == "extra_forbidden":
            return str(unknown("setting", name, cls.model_fields))
        if error["type"] == "missing":
            return f"The setting '{name}' is required."
        return f"Invalid {name} {error['input']!r}: {error['msg'].lower()}."


def read_table(path: Path) -> dict[str, Any]:
    """The contents of a TOML or JSON file."""
    from edm_train.base.text import read_text

    text = read_text(path)
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
    try:
        table = json.loads(text) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid {'JSON' if is_json else 'TOML'}: {error}. "
            'Text needs straight quotes, and a Windows path forward slashes: "C:/data".'
        ) from error
    if not isinstance(table, dict):
        raise InputError(f"{path} must map names to values, but holds a {type(table).__name__}.")
    return table
