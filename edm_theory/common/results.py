"""What any result gives: its JSON form, and its tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

if TYPE_CHECKING:
    from pandas import DataFrame

    from edm_train.base.display import Result


FORMAT_VERSION = 1


def record(result: Any, caveats: Sequence[str] = ()) -> dict[str, Any]:
    """What --json prints and a result's file holds."""
    fields = to_jsonable_python(result, fallback=lambda array: array.tolist())
    if caveats:
        fields["caveats"] = list(caveats)
    return {"format_version": FORMAT_VERSION} | fields


def tables(result: Result) -> dict[str, DataFrame]:
    """By title. A result with more than its one `table()` to show defines `tables()`."""
    return result.tables() if hasattr(result, "tables") else {"": result.table()}
