"""The report: one HTML file of results, with no script and nothing to fetch."""

from __future__ import annotations

import base64
import io
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
import pandas as pd
from PIL import Image

from edm_theory.bound.estimate import Bound, bound
from edm_theory.bound.guarantees import Certificates, NewDomain, new_domain
from edm_theory.bound.lipschitz import Lipschitz, lipschitz
from edm_theory.common.parts import attempt
from edm_theory.common.results import FLAGS, tables
from edm_theory.distances.estimate import MOST_PAIRED, Distances, distances
from edm_theory.forecast.estimate import Forecast, forecast
from edm_theory.radius.estimate import SPACES, Radius, StylePlane, radius, style_plane
from edm_train.base.destination import check_destination
from edm_train.base.display import PERCENT, Result, as_text, with_formats
from edm_train.base.files import write_text
from edm_train.base.words import some
from edm_train.config.messages import with_flags
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject

if TYPE_CHECKING:
    from edm_train.run.model import Model

MOST_IN_FULL, MOST_LISTED = 6, 10
"""Of more targets than the first, only the worst gets more than a forecast."""
ALL_ROWS = 1_000
"""The distances' work grows with the square of all domains' rows together, so they share these."""
POOR = 0.15
"""A model is worth teaching if its error may be this large."""
CHEAP_SECONDS = 4e-4
"""A network that makes a view this fast gets its radius in a few seconds."""
LARGEST_SIDE = 160


@dataclass(frozen=True)
class NextStep:
    why: str
    command: str = ""


@dataclass
class Analysis:
    """Of one model and one of its targets. A part that was not computed is None."""

    name: str
    sources: list[str]
    target: str | None
    caveats: tuple[str, ...]
    forecast: Forecast | None = None
    new_domain: NewDomain | None = None
    distances: dict[str, Distances] = field(default_factory=dict)
    radius: Radius | None = None
    ranking: Radius | None = None
    """Every augmentation, by how far it shortens r."""
    style_plane: StylePlane | None = None
    bound: Bound | None = None
    certificates: Certificates | None = None
    lipschitz: Lipschitz | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each part that is missing could not be computed."""
    next_steps: list[NextStep] = field(default_factory=list)
    in_full: bool = True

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
        matrix = self.distances.get("features")
        return matrix.about(self.target) if matrix and self.target else ""


@dataclass(frozen=True, repr=False)
class Report(Result):
    path: Path
    analyses: list[Analysis]
    answers: dict[str, list[str]]
    """The first screen's lines, by the analysis's title."""

    def __str__(self) -> str:
        headlines = [f"{title}: {lines[0]}" for title, lines in self.answers.items()]
        return "\n".join([*headlines, f"Report: {self.path}"])

    def table(self) -> pd.DataFrame:
        return accuracies(self.analyses)


def write_report(
    subjects: Model | Subject | str | Sequence[Model | Subject | str],
    path: str | Path,
    *,
    target: str | Path | None = None,
    full: bool = False,
    images: bool = True,
    max_synthetic: int | None = None,
    repeats: int | None = None,
    seed: int | None = None,
    second_opinion: str | None = None,
    labels: str | Path | Sequence[str | Path] = (),
    announce: Callable[[str], None] | None = None,
) -> Report:
    """Analyse each model and each of its targets, and write the page to `path`.

    The arguments are the flags of `edm-theory report`. `announce`, such as `print`, is given each
    part of the answer as soon as it is known.
    """
    path, announce = Path(path), announce or (lambda _: None)
    check_destination(path.parent, path.name)
    if isinstance(subjects, str) or not isinstance(subjects, Sequence):
        subjects = [subjects]
    opened = [as_subject(model, target) for model in subjects]
    labels = [labels] if isinstance(labels, str | Path) else labels
    evidence = {"second_opinion": second_opinion, "labels": labels or None}
    by_model, overviews = {}, {}
    for subject in opened:
        by_model[subject] = analyses = forecasts(subject, len(opened), evidence)
        if len(analyses) > MOST_IN_FULL:
            lines, table = overviews[subject.name] = overview(analyses)
            announce("\n".join([*lines, as_text(table).to_string(index=False), ""]))
        for own in analyses:
            if own.in_full:
                announce("\n  ".join([own.title, *own.answer(), *own.caveats]))

    # Whoever picks a model from this page has compared them all on the same held-out images.
    compared, shown = sum(subject.compared for subject in opened), []
    draws = {"max_synthetic": max_synthetic, "repeats": repeats, "seed": seed}
    for subject, analyses in by_model.items():
        in_full = [own for own in analyses if own.in_full]
        add_theory(in_full, subject, full, compared, draws)
        shown += [(subject, own) for own in in_full]
    for subject, own in shown:
        own.next_steps = [*next_steps(own, subject, labels)]
        steps = [f"{step.why}\n    {step.command}".strip() for step in own.next_steps]
        lines = [own.title if len(shown) > 1 else "", own.novelty(), *steps]
        announce("\n".join(["", *filter(None, lines)]))
    write_text(path, page(shown, overviews, images, seed))
    every = [own for analyses in by_model.values() for own in analyses]
    return Report(path, every, {own.title: own.answer() for _, own in shown})


def forecasts(subject: Subject, models: int, evidence: dict[str, Any]) -> list[Analysis]:
    analyses = []
    targets: list[str | None] = [*subject.targets]
    for target in targets or [None]:
        analyses.append(own := Analysis(subject.name, subject.sources, target, subject.caveats))
        own.forecast = attempt(own.left_out, "forecast", forecast, subject, target, **evidence)
    if subject.has_many_targets:
        worst = max(analyses, key=lambda own: own.forecast.high if own.forecast else -1)
        delta = 0.05 / models  # The guarantee must hold for whichever of the models is picked.
        worst.new_domain = attempt(worst.left_out, "new_domain", new_domain, subject, delta=delta)
        for own in analyses:
            own.in_full = own is worst or len(analyses) <= MOST_IN_FULL
    return analyses


def add_theory(
    analyses: Sequence[Analysis], subject: Subject, full: bool, compared: int, draws: dict[str, Any]
) -> None:
    """Unless `full`, only the radius of a cheap network passes new images through it."""
    domains, seed = len(subject.sources + subject.targets), draws["seed"]
    is_few, left_out = domains <= MOST_PAIRED, dict[str, str]()
    cached_only = nullcontext if full else subject.origin.views.cached_only
    sampling: dict[str, Any] = {
        "max_samples": max(ALL_ROWS // domains, 16),
        "estimator": None if is_few else "energy",
    }
    measure = partial(distances, subject, seed=seed or 0, **sampling)
    spaces = SPACES if full and is_few else ["features"]
    matrices = {s: attempt(left_out, f"distances_in_{s}", measure, space=s) for s in spaces}
    with cached_only():
        constants = attempt(left_out, "lipschitz", lipschitz, subject, seed=seed)
    quick = {"max_synthetic": 0, "as_proved": False} | ({} if is_few else {"repeats": 2})

    def part(name: str, estimate: Callable[..., Any], **options: Any) -> Any:
        return attempt(own.left_out, name, estimate, subject, target=own.target, **options)

    for own in analyses:
        own.distances = {space: matrix for space, matrix in matrices.items() if matrix}
        own.lipschitz, own.left_out = constants, own.left_out | left_out
        if own.target is None:
            return
        with cached_only() if subject.origin.views.seconds > CHEAP_SECONDS else nullcontext():
            own.radius = part("radius", radius, estimator=None if full else "energy", **draws)
        if own.radius or full:
            own.style_plane = part("style_plane", style_plane, seed=seed)
        with cached_only():
            own.ranking = part("ranking", radius, curves=["all"], **draws)
            found = part("bound", bound, compared=compared, **(draws if full else draws | quick))
        own.bound = found and replace(found, new_domain=None)
        own.certificates = found and found.in_styles


def accuracies(analyses: Sequence[Analysis]) -> pd.DataFrame:
    """Where a forecast cannot tell, it has a range but nothing is expected."""

    def errors(own: Forecast) -> list[float | None]:
        expected = None if own.cannot_tell else own.predicted_error
        return [expected, own.high, own.low, own.validation_error, own.true_error_oracle]

    formats = dict.fromkeys(["Expected", "From", "To"], "{:.0%}")
    formats |= dict.fromkeys(["Source validation", "True (oracle)"], PERCENT)
    rows = [errors(own.forecast) if own.forecast else [None] * len(formats) for own in analyses]
    frame = 1 - pd.DataFrame(rows, columns=[*formats], dtype=float)
    # Rounded outward, as in each forecast's own sentence.
    frame["From"] = np.floor(100 * frame["From"] + 1e-9) / 100
    frame["To"] = np.ceil(100 * frame["To"] - 1e-9) / 100
    frame.insert(0, "Target", [own.target for own in analyses])
    frame.insert(0, "Model", [own.name for own in analyses])
    return with_formats(frame, formats)


def overview(analyses: Sequence[Analysis]) -> tuple[list[str], pd.DataFrame]:
    """For one model's many targets: a few sentences, and the worst targets."""
    table = accuracies(analyses).drop(columns=["Model", "Source validation"])
    mean, told = table["Expected"].mean(), table["Expected"].count()
    opening = []
    if told:
        opening.append(f"Expect about {mean:.0%} accuracy, on average over {told:,} targets.")
    if untold := len(table) - told:
        opening.append(f"Cannot tell without labels for {untold:,} of {len(table):,} targets.")
    lines = [
        " ".join(opening),
        *(str(own.new_domain) for own in analyses if own.new_domain),
        "These may be the lowest. `target` shows any one in full, and `json` has them all.",
    ]
    return lines, table.sort_values("From").head(MOST_LISTED)


def next_steps(
    analysis: Analysis, subject: Subject, labels: Sequence[object]
) -> Iterator[NextStep]:
    if (model := subject.origin.model) is None:
        return
    target, found = analysis.target, analysis.forecast
    where = [] if subject.origin.data == model.config.data else ["--data", subject.origin.data]
    if target is not None and tuple(model.targets) != (target,):
        where += ["--target", subject.origin.locate(target)]

    def theory(name: str, *words: object) -> str:
        return shlex.join(map(str, ["edm-theory", name, "--ckpt", subject.name, *where, *words]))

    if not model.finished:
        yield NextStep("Finish the run: its own edm-train fit command resumes it.")
    if target is None:
        why = "Name a folder of the new site's images, labelled or not."
        yield NextStep(why, theory("report", "--target", "FOLDER"))
    if found is None:
        return
    if is_weak := found.high >= POOR:
        why = "To improve it, label the 20 images that would teach it most."
        yield NextStep(
            why, theory("label", "--for", "training", "--count", 20, "--out", "teach.csv")
        )
    if labels and found.range_kind == "certified":
        why = "For a statement to sign, and a rule for which images to refer, certify it."
        yield NextStep(why, theory("certify", "--labels", *labels, "--accuracy", 0.9))
    else:
        why = "For a guarantee on this model as it is, label 60 images that are picked at random."
        yield NextStep(why, theory("label", "--count", 60, "--out", "check.csv"))
    if is_weak and analysis.ranking and (name := analysis.ranking.recommended):
        why = f"Or train with {name}, the augmentation that brings the sources closest to it."
        words = ["--config", model.folder / "config.json", "--augment", name, "--target-informed"]
        words += [*where, "--out", f"{model.folder.resolve()}-{name}"]
        yield NextStep(why, shlex.join(map(str, ["edm-train", "fit", *words])))


def page(
    shown: Sequence[tuple[Subject, Analysis]],
    overviews: dict[str, Any],
    images: bool,
    seed: int | None,
) -> str:
    from edm_theory.common.theme import render
    from edm_theory.radius.figures import Strip, sample_strips

    def samples(subject: Subject, analysis: Analysis) -> list[Strip]:
        return sample_strips(subject, analysis.target, seed=seed) if images else []

    def at_risk(subject: Subject, analysis: Analysis) -> Iterator[tuple[str, Any]]:
        """For each class, some target images with what the model calls them."""
        if images and subject.origin.pictures and (found := analysis.forecast):
            for name in [*found.at_risk()][:3]:
                rows = subject.rows(str(analysis.target))[found.classes[name].examples]
                called = np.array(subject.classes)[subject.require("logits")[rows].argmax(axis=1)]
                if len(rows):
                    yield name, zip(subject.origin.pictures.pixels(rows), called, strict=True)

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edm_theory"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "words": partial(with_flags, flags=FLAGS),
        "as_text": as_text,
        "tables": tables,
        "some": some,
        "png": png,
        "svg": lambda result: data_address("svg+xml", render(result.plot(), "svg")),
    }
    return environment.get_template("report.html").render(
        shown=shown,
        overviews=overviews,
        comparison=accuracies([analysis for _, analysis in shown]),
        samples=samples,
        at_risk=at_risk,
        version=version("edm-dg"),
    )


def png(picture: np.ndarray | Image.Image) -> str:
    image = Image.fromarray(np.asarray(picture))
    image.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    image.save(buffer := io.BytesIO(), "png")
    return data_address("png", buffer.getvalue())


def data_address(kind: str, image: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
