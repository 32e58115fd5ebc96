"""Which estimates a report holds for each model and target, and which steps it advises."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from edm_theory.bound.estimate import bound, lipschitz, new_domain
from edm_theory.bound.show import Bound, Certificates, Lipschitz, NewDomain
from edm_theory.common.parts import attempt
from edm_theory.distances.estimate import Distances, distances
from edm_theory.distances.show import MOST_PAIRED
from edm_theory.forecast.estimate import Forecast, forecast
from edm_theory.radius.estimate import Radius, StylePlane, radius, style_plane
from edm_theory.radius.wording import SPACES
from edm_theory.report.options import ReportOptions
from edm_theory.site.certificate.record import kept_labels
from edm_theory.site.sample.stored import stored_certificates
from edm_train.features.subject import Subject

# All these thresholds were set by hand.
MOST_IN_FULL = 6
"""With more targets than this, each gets a forecast, but only the worst gets the rest."""
ALL_ROWS = 1_000
"""The distances' work grows with the square of all domains' rows together, so they share these."""
FEWEST_ROWS = 16
"""A domain's share of `ALL_ROWS` never falls below this."""
POOR_ERROR = 0.15
"""A model is worth teaching if its error may be this large."""
CHEAP_SECONDS = 4e-4
"""A network that makes a view this fast gets its radius in a few seconds."""
DELTA = 0.05
"""The probability that the guarantee for a new domain fails, for any model on the page."""

StepCode = Literal["finish_run", "name_target", "teach", "certify", "check", "certified", "augment"]


@dataclass
class Findings:
    """The estimates for one model and one of its targets. A part that was not computed is None."""

    name: str
    sources: list[str]
    target: str | None
    caveats: tuple[str, ...]
    forecast: Forecast | None = None
    new_domain: NewDomain | None = None
    distances: dict[str, Distances] = field(default_factory=dict)
    """By space."""
    radius: Radius | None = None
    ranking: Radius | None = None
    """Every augmentation, by how far it shortens r."""
    style_plane: StylePlane | None = None
    bound: Bound | None = None
    certificates: Certificates | None = None
    lipschitz: Lipschitz | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each part that is missing could not be computed."""
    in_full: bool = True
    """False for one of many targets that gets only its forecast."""


def forecast_targets(subject: Subject, options: ReportOptions, models: int) -> list[Findings]:
    """The quick part: each target's forecast. `models` is how many models share the page."""
    every_target = []
    targets: list[str | None] = [*subject.targets]
    for target in targets or [None]:
        findings = Findings(subject.name, subject.sources, target, subject.caveats)
        findings.forecast = attempt(
            findings.left_out,
            "forecast",
            forecast,
            subject,
            target,
            second_opinion=options.second_opinion,
            labels=options.label_files or (target and kept_labels(subject, target)),
        )
        every_target.append(findings)

    if subject.has_many_targets:
        worst = max(every_target, key=lambda each: each.forecast.high if each.forecast else -1)
        # A Bonferroni correction, so that the guarantee holds for whichever model is picked.
        delta = DELTA / models
        worst.new_domain = attempt(worst.left_out, "new_domain", new_domain, subject, delta=delta)
        if len(every_target) > MOST_IN_FULL:
            for findings in every_target:
                findings.in_full = findings is worst
    return every_target


def add_theory(
    targets: Sequence[Findings], subject: Subject, options: ReportOptions, compared: int
) -> None:
    """The slow part: fill in the other estimates for these targets of one model.

    Unless `options.full`, an estimate that would pass new images through the network is taken from
    the cache or left out. The one exception is the radius of a cheap network.
    """
    views = subject.origin.views
    unless_full = nullcontext if options.full else views.cached_only
    unless_cheap = unless_full if views.seconds > CHEAP_SECONDS else nullcontext
    draws = {
        "max_synthetic": options.max_synthetic,
        "repeats": options.repeats,
        "seed": options.seed,
    }
    bound_draws = dict(draws)
    if not options.full:
        bound_draws |= {"max_synthetic": 0, "as_proved": False}
        if _domain_count(subject) > MOST_PAIRED:
            bound_draws["repeats"] = 2

    # The distances and the Lipschitz constants are the model's, and the same for every target.
    left_out: dict[str, str] = {}
    by_space = _distances_by_space(subject, options, left_out)
    with unless_full():
        constants = attempt(left_out, "lipschitz", lipschitz, subject, seed=options.seed)

    def part(findings: Findings, name: str, estimate: Callable[..., Any], **asked: Any) -> Any:
        return attempt(findings.left_out, name, estimate, subject, target=findings.target, **asked)

    for findings in targets:
        findings.distances = by_space
        findings.lipschitz = constants
        findings.left_out |= left_out
        if findings.target is None:
            continue
        with unless_cheap():
            estimator = None if options.full else "energy"
            findings.radius = part(findings, "radius", radius, estimator=estimator, **draws)
        if findings.radius or options.full:
            findings.style_plane = part(findings, "style_plane", style_plane, seed=options.seed)
        with unless_full():
            findings.ranking = part(findings, "ranking", radius, curves=["all"], **draws)
            theorem = part(findings, "bound", bound, compared=compared, **bound_draws)
        if theorem:
            # The page has its own guarantee for a new domain, with δ shared among the models.
            findings.bound = replace(theorem, new_domain=None)
            findings.certificates = theorem.in_styles


def _domain_count(subject: Subject) -> int:
    return len(subject.sources) + len(subject.targets)


def _distances_by_space(
    subject: Subject, options: ReportOptions, left_out: dict[str, str]
) -> dict[str, Distances]:
    domains = _domain_count(subject)
    are_few = domains <= MOST_PAIRED
    by_space: dict[str, Distances] = {}
    for space in SPACES if options.full and are_few else ["features"]:
        matrix = attempt(
            left_out,
            f"distances_in_{space}",
            distances,
            subject,
            space=space,
            seed=options.seed or 0,
            max_samples=max(ALL_ROWS // domains, FEWEST_ROWS),
            estimator=None if are_few else "energy",
        )
        if matrix:
            by_space[space] = matrix
    return by_space


def advised_steps(findings: Findings, subject: Subject, options: ReportOptions) -> list[StepCode]:
    """What to do next. Every step is a command on the run, so a features file gets none."""
    model = subject.origin.model
    if model is None:
        return []
    steps: list[StepCode] = []
    if not model.finished:
        steps.append("finish_run")
    if findings.target is None:
        steps.append("name_target")
    if findings.forecast is None:
        return steps

    is_weak = findings.forecast.high >= POOR_ERROR
    if is_weak:
        steps.append("teach")
    has_random_labels = options.label_files and findings.forecast.range_kind == "certified"
    certificate = stored_certificates(subject).get(findings.target or "")
    if certificate and certificate.promise:
        steps.append("certified")
    else:
        steps.append("certify" if has_random_labels else "check")
    if is_weak and findings.ranking and findings.ranking.recommended:
        steps.append("augment")
    return steps
