"""Every estimate that a subject allows, with the reason for each that it does not."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from typing import Any

from edm_theory.estimates.bound import Bound, Certificates
from edm_theory.estimates.distances import Distances
from edm_theory.estimates.lipschitz import Lipschitz
from edm_theory.estimates.radius import StylePlane
from edm_theory.maths.curves import Radius
from edm_theory.maths.forecast import Forecast
from edm_theory.reporting.next_steps import NextStep, next_steps
from edm_theory.reporting.parts import Part, Request, all_parts
from edm_theory.targets import MOST_NAMED
from edm_train.features.subject import Subject


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """Of one model and one of its targets."""

    name: str
    sources: list[str]
    target: str | None
    radius: Radius | None
    style_plane: StylePlane | None
    distances: dict[str, Distances]
    lipschitz: Lipschitz | None
    bound: Bound | None
    certificates: Certificates | None
    forecast: Forecast | None
    left_out: dict[str, list[str]]
    """For each estimate, why all or part of it could not be computed."""
    findings: list[str] = field(default_factory=list)
    others: dict[str, Any] = field(default_factory=dict)
    """The results of the parts that have no field above."""
    ranking: Radius | None = None
    """Every augmentation, by how far it shortens r."""
    next_steps: list[NextStep] = field(default_factory=list)
    in_full: bool = True
    """Among many targets, all but the worst get only a forecast."""

    @property
    def title(self) -> str:
        return self.name if self.target is None else f"{self.name}, target {self.target}"

    def results(self) -> Iterator[tuple[Part[Any], Any]]:
        """Each part that applies, with its result, which is None if it was left out."""
        every = vars(self) | self.others
        for part in all_parts():
            if part.key in every:
                yield part, None if every[part.key] == {} else every[part.key]


def analyse(subject: Subject, compared: int, seed: int | None, **flags: Any) -> Iterator[Analysis]:
    """One analysis for each target. `flags` holds the other fields of a `Request`."""
    parts = {part.key: part for part in all_parts() if part.applies(subject)}
    named = {each.name for each in fields(Analysis)}

    @cache
    def compute(key: str, target: str | None) -> tuple[Any, list[str]]:
        request = Request(subject, target, compared, seed, **flags)
        return request.attempt(partial(parts[key].compute, request)), request.left_out

    def forecast_error(target: str | None) -> float:
        forecast, _ = compute("forecast", target)
        return forecast.predicted_error if forecast else -1

    targets: list[str | None] = [*subject.targets] or [None]
    # Forecasts come first, so that a faulty --labels or --second-opinion stops the report at once.
    worst = max(targets, key=forecast_error)
    for target in targets:
        in_full = len(targets) <= MOST_NAMED or target == worst
        found: dict[str, tuple[Any, list[str]]] = {
            key: compute(key, target if part.per_target else None)
            if in_full or key in ("forecast", "new_domain")
            else ({} if key == "distances" else None, [])
            for key, part in parts.items()
        }
        results = {key: result for key, (result, _) in found.items()}
        request = Request(subject, target, **flags)
        yield Analysis(
            name=subject.name,
            sources=subject.sources,
            target=target,
            **{key: result for key, result in results.items() if key in named},
            others={key: result for key, result in results.items() if key not in named},
            left_out={key: reasons for key, (_, reasons) in found.items() if reasons},
            next_steps=next_steps(request, results["forecast"], results.get("ranking")),
            in_full=in_full,
        )


def analyses(subject: Subject, **settings: Any) -> list[Analysis]:
    """`analyse`, with each analysis's findings filled in."""
    return [replace(found, findings=[*findings(found)]) for found in analyse(subject, **settings)]


def findings(analysis: Analysis) -> Iterator[str]:
    if analysis.target is None:
        yield "There is no target, so only the sources are analysed. Name one with --target."
    for part, result in analysis.results():
        if result is not None:
            yield from part.findings(result, analysis)
