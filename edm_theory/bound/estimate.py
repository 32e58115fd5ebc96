"""How large a target's error can be: the paper's Theorem 1, beside what can be measured."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from edm_theory.bound.guarantees import (
    Certificate,
    Certificates,
    NewDomain,
    TailCertificate,
    certificates,
    new_domain,
    styles_needed,
)
from edm_theory.bound.lipschitz import loss_constant, weight_constant
from edm_theory.bound.theorem import Inputs, Terms, Version, theorem_1
from edm_theory.common.parts import attempt
from edm_theory.forecast.rehearsals import Rehearsals, rehearse
from edm_theory.maths.heads import losses, mean_loss
from edm_theory.maths.radius import Reach, doublings
from edm_theory.maths.transport import w1
from edm_theory.radius.estimate import Draws, title
from edm_train.base.display import Result
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from edm_train.features.views import Curve
    from edm_train.run.model import Model

MOST_SOURCES = 6


@dataclass(frozen=True, kw_only=True, repr=False)
class Bound(Result):
    target: str
    sources: list[str]
    curve: str
    """Whose synthetic domains the what-if counts and the certificates cover."""
    as_printed: Terms
    as_proved: Terms | None
    estimate: Rehearsals | None
    """Source error + L·r, with L measured by leaving each source out."""
    certificate: Certificate | None
    tail_certificate: TailCertificate | None
    r: float
    """By W1 in feature space, from the real sources."""
    floor: float
    left_out: dict[str, str]
    """Why each part that is missing could not be computed."""
    new_domain: NewDomain | None = None
    """With several labelled targets: a guarantee for one more."""

    @property
    def versions(self) -> dict[str, Terms]:
        both = {"As printed": self.as_printed, "As proved": self.as_proved}
        return {name: terms for name, terms in both.items() if terms}

    @property
    def in_styles(self) -> Certificates | None:
        return Certificates(self.certificate, self.tail_certificate) if self.certificate else None

    def __str__(self) -> str:
        lines = [f"{name}, Theorem 1 {terms.vacuity()}" for name, terms in self.versions.items()]
        if self.estimate:
            lines.append(f"Source error + L·r is an estimate, and no bound. {self.estimate}")
        return "\n".join([*map(str, filter(None, [self.new_domain])), *lines])

    def table(self) -> pd.DataFrame:
        """Theorem 1's terms and inputs, for the loss 1 − p(true class)."""
        farthest = np.argsort(self.as_printed.inputs.distances)[::-1][:3]
        listed = range(len(self.sources)) if len(self.sources) <= MOST_SOURCES else farthest

        def column(terms: Terms) -> dict[str, float]:
            inputs = terms.inputs
            numbers = {
                "Empirical risk": terms.empirical,
                "Environment term": terms.environment,
                "Task term": terms.task,
                "Total": terms.total,
                "r, by W1": inputs.r,
                "L as printed, G as proved": inputs.constant,
                "L₀": terms.environment_constant,
            }
            for n in listed:
                numbers[f"{self.sources[n]}: images M"] = inputs.sizes[n]
                numbers[f"{self.sources[n]}: risk"] = inputs.risks[n]
                numbers[f"{self.sources[n]}: W1 to the target"] = inputs.distances[n]
                numbers[f"{self.sources[n]}: L"] = terms.task_constants[n]
            return numbers

        columns = {f"{name} ({own.kind})": column(own) for name, own in self.versions.items()}
        frame = pd.DataFrame(columns).reset_index(names="Quantity")
        notes = [f"The target's floor, between two samples of itself, is {self.floor:.4g}."]
        if listed is farthest:
            notes.append("Only the farthest sources are listed; `json` has all.")
        notes += [f"Left out: {key.replace('_', ' ')}. {why}" for key, why in self.left_out.items()]
        frame.attrs = {"formats": dict.fromkeys(columns, "{:,.5g}"), "notes": notes}
        return frame

    def tables(self) -> dict[str, pd.DataFrame]:
        terms = self.as_printed
        heading = f"Theorem 1 for {self.target}, with N = {terms.n} and δ = {terms.inputs.delta}"
        tables = {"A new domain": self.new_domain.table()} if self.new_domain else {}
        tables[heading] = self.table()
        if (own := self.estimate) and own.estimate is not None and not own.is_beyond:
            row = own.source_error, own.slope, own.r, own.estimate, 1 - own.estimate
            names = ["Source error", "Measured L", "r, by energy", "Target error", "Accuracy"]
            tables["Source error + L·r: an estimate"] = frame = pd.DataFrame([row], columns=names)
            frame.attrs["formats"] = dict.fromkeys([names[0], *names[3:]], "{:.1%}")
        for name, terms in self.versions.items():
            if len(terms.what_if) > 1:
                tables[f"{name}, if {title(self.curve)}'s domains were real: a what-if"] = (
                    terms.against_n()
                )
        if styled := self.in_styles:
            tables[f"In {title(self.curve)}'s styles. {styled}"] = styled.table()
        return tables

    def plot(self) -> Figure:
        from edm_theory.common.theme import panels, theme

        with theme():
            figure, row = panels(len(self.versions))
            for (name, terms), axes in zip(self.versions.items(), row, strict=True):
                terms.draw(axes, name)
        return figure


def bound(
    subject: Model | Subject,
    *,
    target: str | Path | None = None,
    curve: Curve = "edm",
    delta: float = 0.05,
    epsilon: float = 0.1,
    compared: int | None = None,
    max_synthetic: int | None = None,
    repeats: int | None = None,
    images: int | None = None,
    eta: float | None = None,
    seed: int | None = None,
    as_proved: bool = True,
) -> Bound:
    """Both versions of Theorem 1, each with its `what_if` against N, and the certificates.

    The arguments are the flags of `edm-theory bound`; `curve` may also be a style generator.
    Without `as_proved`, that version, which takes most of the time, is skipped.
    """
    styles_needed(delta, epsilon)
    subject = as_subject(subject, target)
    target, left_out = subject.farthest_target(target), dict[str, str]()
    subject.linear_head()
    for source in subject.sources:
        subject.labels(subject.training(source))
    name = curve if isinstance(curve, str) else getattr(curve, "__name__", "yours")
    if subject.origin.views.slow and max_synthetic is None:
        max_synthetic, left_out["what_if"] = 0, "The network is slow. Ask for `max_synthetic`."
    # W1 depends on the size of its samples, so a time budget must not shrink them.
    images = subject.origin.design.images if images is None else images
    asked = {"repeats": repeats, "images": images, "eta": eta, "seed": seed}
    draws = Draws.of(subject, target, {name: curve}, max_synthetic, **asked)
    found = attempt(left_out, "what_if", measure, draws, "printed", delta)
    if found is None:
        draws = replace(draws, design=draws.design.updated(synthetic=0))
    printed, floor = found or measure(draws, "printed", delta)
    proved = attempt(left_out, "as_proved", measure, draws, "proved", delta) if as_proved else None
    levels = {"delta": delta, "epsilon": epsilon}
    options = {"curve": curve, "compared": compared, "eta": eta, "seed": seed}
    styled = attempt(left_out, "certificate", certificates, subject, **options, **levels)
    estimate = attempt(left_out, "estimate", rehearse, subject, target=target)
    has_many = len(subject.targets) > 1
    fresh = attempt(left_out, "new_domain", new_domain, subject, **levels) if has_many else None
    return Bound(
        target=target,
        sources=[*subject.foldable],
        curve=name,
        as_printed=printed,
        as_proved=proved[0] if proved else None,
        estimate=estimate,
        certificate=styled.environment if styled else None,
        tail_certificate=styled.tail if styled else None,
        r=printed.inputs.r,
        floor=floor,
        left_out=left_out | (styled.left_out if styled else {}),
        new_domain=fresh,
    )


def measure(draws: Draws, version: Version, delta: float) -> tuple[Terms, float]:
    """One version's terms from inputs averaged over repeats, and the target's floor.

    A synthetic domain restyles every training image, so its M is the sources' sum. Its risk is
    measured on the held-out images that the radius restyled.
    """
    subject, design, (name,) = draws.subject, draws.design, draws.curves
    head, sources = subject.linear_head(), [*subject.foldable]
    table = subject.require("features")
    real = [(table[at], subject.label[at]) for at in map(subject.training, sources)]
    counts = [len(real) + k for k in doublings(design.synthetic)]
    repeats = []
    for repeat, features in enumerate(draws.repeats(f"Theorem 1 as {version}")):
        points = draws.heads(repeat, features) if version == "proved" else features
        reach = Reach(points.target, np.concatenate([points.sources, points.synthetic[name]]))
        labels = subject.label[subject.folds(design, repeat).synthetic]
        restyled = zip(map(np.vstack, features.synthetic[name]), map(np.ravel, labels), strict=True)
        risks = [
            mean_loss(points.target[1], z, y)
            if version == "proved"
            else losses(head.logits(z), y).mean()
            for z, y in (*real, *restyled)
        ]
        repeats.append((reach.along(counts, "hull")[0], reach.to_each(), risks, w1(*points.target)))
    radii, distances, risk, floor = (np.mean(each, axis=0) for each in zip(*repeats, strict=True))
    sizes = [*map(subject.training_size, sources)]
    sizes += [sum(sizes)] * design.synthetic
    is_proved = version == "proved"
    constant = weight_constant(table) if is_proved else loss_constant(head.weight)
    along = [
        theorem_1(
            Inputs(
                version=version,
                risks=risk[:n].tolist(),
                sizes=sizes[:n],
                distances=distances[:n].tolist(),
                r=float(r),
                constant=constant,
                delta=delta,
            )
        )
        for n, r in zip(counts, radii, strict=True)
    ]
    return replace(along[0], what_if=along), float(floor)
