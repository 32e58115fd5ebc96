"""Every estimate that a subject allows, with the reason for each that it does not."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, get_args

from edm_theory.bound.certificates import Certificates, certificates
from edm_theory.bound.estimate import Bound, bound
from edm_theory.distances.estimate import Distances, distances
from edm_theory.forecast.estimate import forecast
from edm_theory.lipschitz.estimate import Lipschitz, lipschitz
from edm_theory.maths.curves import Radius, Space
from edm_theory.maths.forecast import Forecast
from edm_theory.radius.estimate import radius
from edm_theory.radius.style_plane import StylePlane, style_plane
from edm_train.features.errors import UnavailableError
from edm_train.features.subject import Subject

T = TypeVar("T")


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

    @property
    def title(self) -> str:
        return self.name if self.target is None else f"{self.name}, target {self.target}"


@dataclass
class Attempts:
    reasons: dict[str, list[str]] = field(default_factory=dict)

    def first(self, name: str, *ways: Callable[[], T]) -> T | None:
        """The first way that has what it needs. Bad input still stops the report."""
        for way in ways:
            try:
                return way()
            except UnavailableError as error:
                if str(error) not in self.reasons.setdefault(name, []):
                    self.reasons[name].append(str(error))
        return None


def analyse(subject: Subject, compared: int, seed: int | None, **draws: Any) -> Iterator[Analysis]:
    """One analysis for each target. `draws` holds `max_synthetic` and `repeats`."""
    shared = Attempts()
    matrices = {
        space: shared.first("distances", partial(distances, subject, space=space, seed=seed or 0))
        for space in get_args(Space)
    }
    plane = shared.first("style_plane", partial(style_plane, subject, seed=seed))
    constants = shared.first("lipschitz", partial(lipschitz, subject, seed=seed))
    certify = partial(certificates, subject, compared=compared, seed=seed)
    certified = shared.first("certificates", certify)
    targets: list[str | None] = [*subject.targets] or [None]
    for target in targets:
        own = Attempts()
        curves = partial(radius, subject, target=target, seed=seed, **draws)
        fallbacks = partial(curves, space="style"), partial(curves, max_synthetic=0)
        theorem = partial(bound, subject, target=target, compared=compared, seed=seed, **draws)
        yield Analysis(
            name=subject.name,
            sources=subject.sources,
            target=target,
            radius=own.first("radius", curves, *fallbacks),
            style_plane=plane,
            distances={space: matrix for space, matrix in matrices.items() if matrix},
            lipschitz=constants,
            bound=own.first("bound", theorem),
            certificates=certified,
            forecast=own.first("forecast", partial(forecast, subject, target=target)),
            left_out=shared.reasons | own.reasons,
        )
