"""What to do after reading a report, as commands to paste."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

from edm_theory.maths.curves import Radius
from edm_theory.maths.forecast import Forecast
from edm_theory.reporting.parts import Request
from edm_train.features.extractor import Extractor
from edm_train.runs.checkpoint import BEST, Checkpoint

MOST_STEPS = 3
LARGE_DROP, POOR = 0.05, 0.85
"""A model is worth improving if it loses this much on the target, or is right less often."""
READING = "path_column", "label_column", "domain_column", "encoding", "max_images"


@dataclass(frozen=True)
class NextStep:
    why: str
    command: str = ""


def next_steps(
    request: Request, forecast: Forecast | None, ranking: Radius | None
) -> list[NextStep]:
    subject = request.subject
    if isinstance(subject, Extractor) and subject.checkpoint:
        run = Run(subject, subject.checkpoint, request)
        return list(islice(run.steps(forecast, ranking), MOST_STEPS))
    if forecast and not forecast.labels:
        why = "For a guarantee, label 50 random target rows in 'label', with −1 for the others."
        return [NextStep(why)]
    return []


@dataclass(frozen=True)
class Run:
    subject: Extractor
    checkpoint: Checkpoint
    request: Request

    def steps(self, forecast: Forecast | None, ranking: Radius | None) -> Iterator[NextStep]:
        config, request = self.checkpoint.config, self.request
        if not self.checkpoint.finished:
            yield NextStep("Finish the run: its own `edm-train fit` command resumes it.")
        if request.target is None:
            command = self.theory("report", "--target", "FOLDER")
            yield NextStep("Name a folder of the new site's images, labelled or not.", command)
        if forecast is None:
            return
        error, opinion = forecast.predicted_error, forecast.second_opinion
        is_weak = error > forecast.validation_error + LARGE_DROP or 1 - error < POOR
        stronger = {"frozen": "frozen-large", "frozen-large": None}.get(config.preset, "frozen")
        if stronger and not opinion and not forecast.labels:
            why = "Narrow the range without labels: check the model against a stronger one."
            yield NextStep(why, self.theory("report", "--second-opinion", stronger))
        if opinion and opinion.trust >= 0.5 and is_weak and opinion.name.startswith("frozen"):
            why = "Use the second opinion itself, which is likely to do better here."
            yield NextStep(why, self.fit(opinion.name, *self.own_data(), "--preset", opinion.name))
        if not forecast.labels:
            why = "For a guarantee, label 50 images that are picked at random."
            yield NextStep(why, self.theory("label", "--count", 50, "--out", "to-label.csv"))
        elif is_weak and request.labels:
            why = "Adapt the model with those labels. It is scored only on the other images."
            yield NextStep(why, self.fit("adapted", "--from", self.run, "--labels", request.labels))
        elif not is_weak:
            yield NextStep("If that range suits you, use the model.", self.predict())
        if is_weak and ranking and (name := ranking.recommended):
            why = f"Train with the augmentation {name}, which brings the sources closer to it."
            words = "--config", self.checkpoint.path.parent / "config.json", "--augment", name
            yield NextStep(why, self.fit(name, *words, "--target-informed"))

    @property
    def run(self) -> Path:
        path = self.checkpoint.path
        return path.parent if path.name == BEST else path

    def moved_data(self) -> list[object]:
        location = self.subject.pieces[0][0].catalog.location
        return ["--data", location] * (location != self.checkpoint.config.data)

    def target(self) -> str | None:
        """As --target takes it: a domain's name, or the folder of a new one."""
        first, name = self.subject.pieces[0][0], self.request.target
        store = next((s for s, part in self.subject.pieces if part.domain == name), first)
        return name if store is first else store.catalog.location

    def own_data(self) -> list[object]:
        config = self.checkpoint.config
        words: list[object] = ["--data", config.data] * (not self.moved_data())
        words += ["--sources", *self.checkpoint.task.sources] * (
            self.changes_target() or bool(config.sources)
        )
        for name in READING:
            words += [f"--{name.replace('_', '-')}", getattr(config, name)] * bool(
                getattr(config, name)
            )
        words += ["--pixel-range", *(config.pixel_range or ())] * bool(config.pixel_range)
        return words if self.changes_target() else [*words, *self.held_out()]

    def held_out(self) -> list[object]:
        config = self.checkpoint.config
        at_random = ["--holdout-domains", config.holdout_domains] * bool(config.holdout_domains)
        return [*["--target", *config.target] * bool(config.target), *at_random]

    def changes_target(self) -> bool:
        return self.request.target not in self.checkpoint.task.targets

    def theory(self, name: str, *words: object) -> str:
        is_implied = self.checkpoint.task.targets == (self.request.target,)
        target = ["--target", self.target()] * (not is_implied and self.request.target is not None)
        return line("edm-theory", name, "--ckpt", self.run, *self.moved_data(), *target, *words)

    def fit(self, suffix: str, *words: object) -> str:
        """Into a new folder beside the run. The run's own targets stay out of training."""
        folder = self.checkpoint.path.parent
        names = (f"{folder.resolve().name}-{suffix}{f'-{n}' * (n > 1)}" for n in count(1))
        beside = folder.parent if folder.name else folder.resolve().parent
        out = next(beside / name for name in names if not (beside / name).exists())
        targets = [*self.checkpoint.config.target, self.target()]
        target = ["--target", *targets] * self.changes_target()
        return line("edm-train", "fit", *words, *self.moved_data(), *target, "--out", out)

    def predict(self) -> str:
        return line("edm-train", "predict", "--ckpt", self.run, "FOLDER", "--out", "classes.csv")


def line(*words: object) -> str:
    return shlex.join(map(str, words))
