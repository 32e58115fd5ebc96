"""What an estimate gives to the report. Its folder's `section.py` lists its `PARTS`."""

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from edm_theory.registry import ESTIMATES
from edm_theory.theme import Panel
from edm_train.features.errors import UnavailableError
from edm_train.features.subject import Subject
from edm_train.tables import Table

if TYPE_CHECKING:
    from edm_theory.reporting.analysis import Analysis

T = TypeVar("T")


@dataclass
class Attempts:
    reasons: dict[str, list[str]] = field(default_factory=dict)

    def first(self, name: str, *ways: Callable[[], T]) -> T | None:
        for way in ways:
            try:
                return way()
            except UnavailableError as error:
                self.reasons[name] = [*dict.fromkeys([*self.reasons.get(name, ()), str(error)])]
        return None


@dataclass(frozen=True)
class Request:
    """The model and target to report on, and the report's flags."""

    subject: Subject
    target: str | None = None
    compared: int = 1
    seed: int | None = None
    max_synthetic: int | None = None
    repeats: int | None = None
    second_opinion: str | None = None
    labels: Path | None = None
    left_out: list[str] = field(default_factory=list)
    """Why all or some of the part in hand could not be computed."""

    @property
    def draws(self) -> dict[str, Any]:
        return {"max_synthetic": self.max_synthetic, "repeats": self.repeats, "seed": self.seed}

    def attempt(self, *ways: Callable[[], T]) -> T | None:
        """The result of the first way that has what it needs. Bad input still stops the report."""
        attempts = Attempts()
        result = attempts.first("", *ways)
        self.leave_out(*attempts.reasons.get("", ()))
        return result

    def leave_out(self, *reasons: str) -> None:
        self.left_out[:] = dict.fromkeys([*self.left_out, *reasons])


@dataclass(frozen=True)
class Picture:
    description: str
    svg: bytes


@dataclass(frozen=True)
class Section:
    opening: str
    """One plain sentence that answers the heading."""
    panels: Sequence[Panel] = ()
    caption: str = ""
    """One line under the panels."""
    tables: Sequence[Table] = ()
    method: str = ""
    """How the numbers were obtained, shown with the tables."""
    pictures: Sequence[Picture] = ()
    """The panels, once the page has drawn them."""


@dataclass(frozen=True)
class Strip:
    """A row of sample images."""

    name: str
    pictures: list[bytes]
    """PNG files."""
    captions: list[str]


@dataclass(frozen=True, kw_only=True)
class Part(Generic[T]):
    key: str
    """The result's name in `Analysis` and in the JSON."""
    heading: str
    compute: Callable[[Request], T | None]
    """Raises `UnavailableError` if the subject lacks something that it needs."""
    section: Callable[[T, "Analysis"], Section]
    per_target: bool = False
    """Otherwise it is computed once for a model, with no target in the request."""
    applies: Callable[[Subject], bool] = lambda _: True
    """Where it does not, the page says nothing of it."""
    findings: Callable[[T, "Analysis"], Iterable[str]] = lambda *_: ()
    """Sentences for `Analysis.findings`."""
    cells: Callable[[T, "Analysis"], Mapping[str, str]] = lambda *_: {}
    """Its rows in the table that compares models."""
    strips: Callable[[T, Request], Sequence[Strip]] = lambda *_: ()


def all_parts() -> list[Part[Any]]:
    modules = (importlib.import_module(f"edm_theory.reporting.{name}") for name in ESTIMATES)
    return [part for module in modules for part in module.PARTS]
