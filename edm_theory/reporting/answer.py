"""The report's first screen: the answer in plain words, before any theory."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from edm_theory.estimates.bound import new_domain_sentence
from edm_theory.estimates.forecast import (
    MOST_AT_RISK,
    accuracy_range,
    at_risk,
    at_risk_sentences,
    forecast_sentences,
    trouble_words,
)
from edm_theory.reporting.analysis import Analysis
from edm_theory.reporting.distances import findings as distance_findings
from edm_theory.reporting.next_steps import NextStep
from edm_theory.reporting.parts import Strip
from edm_theory.reporting.samples import picture
from edm_train.data.spelling import some
from edm_train.features.extractor import Extractor
from edm_train.features.subject import Subject
from edm_train.tables import Table

MOST_TARGETS = 10
UNUSUAL_FROM = 1.25, 2.5


@dataclass(frozen=True)
class Answer:
    headline: str
    context: list[str]
    at_risk: list[str]
    strips: list[Strip]
    """A few images of the first classes at risk."""
    novelty: str | None
    cautions: list[str]
    next_steps: list[NextStep]

    def lines(self) -> list[str]:
        """For the terminal."""
        steps = [
            f"{'Then' if index else 'Next'}: {step.why}"
            + f"\n    {step.command}" * bool(step.command)
            for index, step in enumerate(self.next_steps)
        ]
        cautions = [f"Caution: {caution}" for caution in self.cautions]
        novelty = [self.novelty] if self.novelty else []
        return [self.headline, *self.context, *self.at_risk, *novelty, *cautions, *steps]


def answer(analysis: Analysis, subject: Subject) -> Answer:
    headline, context = "There is no target, so only the sources are analysed.", []
    if forecast := analysis.forecast:
        headline, *context = forecast_sentences(forecast)
    elif analysis.target is not None:
        headline, context = (
            f"There is no forecast for {analysis.target}.",
            analysis.left_out["forecast"],
        )
    return Answer(
        headline,
        context,
        at_risk_sentences(forecast) if forecast else [],
        risk_strips(analysis, subject),
        novelty(analysis),
        [*subject.caveats, *(forecast.cautions if forecast else ())],
        analysis.next_steps,
    )


def risk_strips(analysis: Analysis, subject: Subject) -> list[Strip]:
    forecast = analysis.forecast
    if not (forecast and isinstance(subject, Extractor) and subject.preprocessing):
        return []
    strips = []
    for name, own in [*at_risk(forecast).items()][:MOST_AT_RISK]:
        rows = subject.rows(str(analysis.target))[own.examples]
        pictures = [picture(image, subject.preprocessing) for image in subject.images(rows)]
        called = [subject.classes[at] for at in subject.column("logits", rows).argmax(axis=1)]
        strips.append(Strip(f"{name}: {trouble_words(own)}", pictures, called))
    return strips


def novelty(analysis: Analysis) -> str | None:
    """The target's distance from its nearest source, in distances between two sources.

    That takes the energy distance, since W1's floor would make every target look ordinary.
    Where it does not apply, the distance is in floors.
    """
    in_floors = next(distance_findings(analysis.distances, analysis), None)
    matrix, target = analysis.distances.get("features"), analysis.target
    if not (matrix := matrix and matrix.energy) or target not in matrix.domains:
        return in_floors
    sources = [at for at, name in enumerate(matrix.domains) if name in analysis.sources]
    own, pairs = matrix.domains.index(target), list(combinations(sources, 2))
    if not pairs or np.mean([matrix.low[a][b] for a, b in pairs]) <= 0:
        return in_floors
    nearest = min(sources, key=matrix.distance[own].__getitem__)
    usual = np.mean([matrix.distance[a][b] for a, b in pairs])
    ratio = max(matrix.distance[own][nearest], 0) / usual
    word = ("not unusual", "unusual", "very unusual")[bisect(UNUSUAL_FROM, ratio)]
    return (
        f"To this model, {target} is {word}: it lies {ratio:.1f} times as far from its nearest "
        f"source, {matrix.domains[nearest]}, as the sources lie from each other."
    )


def overview(analyses: Sequence[Analysis]) -> Table:
    """For one model's many targets."""
    forecasts = [each.forecast for each in analyses if each.forecast]
    worst = sorted(forecasts, key=lambda each: -each.predicted_error)[:MOST_TARGETS]
    rows = [
        [
            str(each.target),
            f"{1 - each.predicted_error:.0%}",
            accuracy_range(each),
            "–" if each.true_error_oracle is None else f"{1 - each.true_error_oracle:.1%}",
        ]
        for each in worst
    ]
    notes = [f"The {len(rows)} lowest. --target shows any one in full, and --json has them all."]
    if lacking := [str(each.target) for each in analyses if not each.forecast]:
        notes.append(f"Partial: there is no forecast for {some(lacking)}.")
    mean = 1 - np.mean([each.predicted_error for each in forecasts] or [np.nan])
    title = f"Expect about {mean:.0%} accuracy, on average over {len(forecasts):,} targets."
    title = title if forecasts else f"There is no forecast for any of {len(analyses):,} targets."
    if certified := analyses[0].others.get("new_domain"):
        title += f" {new_domain_sentence(certified)}"
    return Table(title, ["Target", "Expected accuracy", "Range", "True (oracle)"], rows, notes)
