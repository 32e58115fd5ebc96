"""How a result shows itself: a sentence in a terminal, and a table too in a notebook."""

from __future__ import annotations

import html
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame

PERCENT = "{:.1%}"


class Result(ABC):
    """Declare a subclass with `@dataclass(frozen=True, repr=False)`, to keep the short repr."""

    @abstractmethod
    def __str__(self) -> str:
        """The answer, in a sentence or a few."""

    @abstractmethod
    def table(self) -> DataFrame:
        """The numbers behind the answer."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        table = as_text(self.table()).to_html(index=False, border=0, max_rows=30)
        return f"<p>{html.escape(str(self))}</p>{table}"


def with_formats(frame: DataFrame, formats: Mapping[str, str]) -> DataFrame:
    """Say how some columns are shown, such as `{"accuracy": PERCENT}`. They remain numbers."""
    frame.attrs["formats"] = dict(formats)
    return frame


def as_text(frame: DataFrame) -> DataFrame:
    """Every cell as people read it. A missing value is a dash."""
    formats = frame.attrs.get("formats", {})
    text = frame.astype(object)
    for name, column in frame.items():
        pattern = formats.get(name, "{:.3g}" if column.dtype.kind == "f" else "{}")
        text[name] = text[name].map(pattern.format, na_action="ignore").where(column.notna(), "–")
    return text
