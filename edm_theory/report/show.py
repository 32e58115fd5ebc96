"""The report's findings in sentences, tables and commands to paste."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from edm_theory.report.findings import Findings, StepCode
from edm_theory.site.sample.stored import stored_certificates
from edm_train.base.display import PERCENT, Result, as_text, with_formats
from edm_train.features.subject import Subject

MOST_LISTED = 10
"""How many of a model's many targets its overview lists. Set by hand, to fit a screen."""

# What the advised commands ask for. They are starting points that were set by hand.
TEACHING_LABELS = 20
CHECKING_LABELS = 60
ACCURACY_TO_CERTIFY = 0.9


@dataclass(frozen=True)
class NextStep:
    code: StepCode
    why: str
    command: str = ""


@dataclass
class Analysis(Findings):
    """What the report says of one model and one of its targets."""

    next_steps: list[NextStep] = field(default_factory=list)

    @property
    def title(self) -> str:
        return self.name if self.target is None else f"{self.name}, target {self.target}"

    def answer(self) -> list[str]:
        if self.target is None:
            return ["There is no target, so only the sources are analysed."]
        if self.forecast is None:
            return [f"There is no forecast for {self.target}.", self.left_out["forecast"]]
        return str(self.forecast).splitlines()

    def novelty(self) -> str:
        """How far the target lies from the sources, or nothing if that was not measured."""
        matrix = self.distances.get("features")
        return matrix.about(self.target) if matrix and self.target else ""

    def opening(self) -> str:
        """For the terminal, as soon as the forecast is known."""
        return "\n  ".join([self.title, *self.answer(), *self.caveats])

    def closing(self, with_title: bool) -> str:
        """For the terminal, once the theory is done. It starts with a blank line."""
        lines = [self.title if with_title else "", self.novelty()]
        lines += [f"{step.why}\n    {step.command}".strip() for step in self.next_steps]
        return "\n".join(["", *filter(None, lines)])


@dataclass(frozen=True, repr=False)
class WrittenReport(Result):
    path: Path
    analyses: list[Analysis]
    answers: dict[str, list[str]]
    """The first screen's lines, by the analysis's title."""

    def __str__(self) -> str:
        headlines = [f"{title}: {lines[0]}" for title, lines in self.answers.items()]
        return "\n".join([*headlines, f"Report: {self.path}"])

    def table(self) -> pd.DataFrame:
        return accuracies(self.analyses)


def accuracies(analyses: Sequence[Findings]) -> pd.DataFrame:
    """One row for each forecast. One that cannot tell has a range, but no expected accuracy."""
    formats = dict.fromkeys(["Expected", "From", "To"], "{:.0%}")
    formats |= dict.fromkeys(["Source validation", "True (oracle)"], PERCENT)

    def errors(analysis: Findings) -> dict[str, float | None]:
        forecast = analysis.forecast
        if forecast is None:
            return {}
        return {
            "Expected": None if forecast.cannot_tell_codes else forecast.predicted_error,
            "From": forecast.high,
            "To": forecast.low,
            "Source validation": forecast.validation_error if forecast.has_split else None,
            "True (oracle)": forecast.true_error_oracle,
        }

    frame = 1 - pd.DataFrame(map(errors, analyses), columns=list(formats), dtype=float)
    # Round outward, as each forecast's sentence does. The 1e-9 keeps a whole percent where it is.
    frame["From"] = np.floor(100 * frame["From"] + 1e-9) / 100
    frame["To"] = np.ceil(100 * frame["To"] - 1e-9) / 100
    frame.insert(0, "Target", [analysis.target for analysis in analyses])
    frame.insert(0, "Model", [analysis.name for analysis in analyses])
    return with_formats(frame, formats)


@dataclass(frozen=True)
class Overview:
    """One model's many targets: a few sentences, and a table of the worst."""

    lines: list[str]
    worst: pd.DataFrame

    def __str__(self) -> str:
        return "\n".join([*self.lines, as_text(self.worst).to_string(index=False), ""])


def overview(analyses: Sequence[Findings]) -> Overview:
    table = accuracies(analyses).drop(columns=["Model", "Source validation"])
    told = table["Expected"].count()
    opening = []
    if told:
        mean = table["Expected"].mean()
        opening.append(f"Expect about {mean:.0%} accuracy, on average over {told:,} targets.")
    if untold := len(table) - told:
        opening.append(f"Cannot tell without labels for {untold:,} of {len(table):,} targets.")
    lines = [
        " ".join(opening),
        *(str(analysis.new_domain) for analysis in analyses if analysis.new_domain),
        "These may be the lowest. `target` shows any one in full, and `json` has them all.",
    ]
    return Overview(lines, table.sort_values("From").head(MOST_LISTED))


def next_step(
    code: StepCode, findings: Findings, subject: Subject, label_files: Sequence[str | Path]
) -> NextStep:
    """An advised step, with its reason and the command that takes it."""
    model = subject.origin.model
    assert model, "Steps are advised only for a run."
    # A command must repeat the data and the target wherever they are not the run's.
    location: list[object] = []
    if subject.origin.data != model.config.data:
        location += ["--data", subject.origin.data]
    if findings.target is not None and tuple(model.targets) != (findings.target,):
        location += ["--target", subject.origin.locate(findings.target)]

    def theory(name: str, *flags: object) -> list[object]:
        return ["edm-theory", name, "--ckpt", subject.name, *location, *flags]

    words: list[object] = []
    match code:
        case "finish_run":
            why = "Finish the run: its own edm-train fit command resumes it."
        case "name_target":
            why = "Name a folder of the new site's images, labelled or not."
            words = theory("report", "--target", "FOLDER")
        case "teach":
            why = f"To improve it, label the {TEACHING_LABELS} images that would teach it most."
            words = theory("label", "--for", "training", "--count", TEACHING_LABELS)
            words += ["--out", "teach.csv"]
        case "certify":
            why = "For a statement to sign, and a rule for which images to refer, certify it."
            words = theory("certify", "--labels", *label_files, "--accuracy", ACCURACY_TO_CERTIFY)
        case "certified":
            promise = stored_certificates(subject)[str(findings.target)].promise
            assert promise
            why = (
                f"It was certified on {promise.date}: with {1 - promise.accepted_share:.0%} of the "
                f"images referred, at least {100 * promise.accuracy:g}% of the others are right. "
                "Watch new images for drift."
            )
            words = ["edm-theory", "monitor", "--ckpt", subject.name, "--target", "FOLDER"]
            words += ["--site", promise.site]
        case "check":
            why = (
                f"For a guarantee on this model as it is, label {CHECKING_LABELS} images that are "
                "picked at random."
            )
            words = theory("label", "--count", CHECKING_LABELS, "--out", "check.csv")
        case "augment":
            assert findings.ranking
            name = findings.ranking.recommended
            why = f"Or train with {name}, the augmentation that brings the sources closest to it."
            words = ["edm-train", "fit", "--config", model.folder / "config.json"]
            words += ["--augment", name, "--target-informed", *location]
            words += ["--out", f"{model.folder.resolve()}-{name}"]
    return NextStep(code, why, shlex.join(map(str, words)))
