"""One self-contained HTML file: no script, and nothing to fetch."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path

import jinja2

from edm_theory.reporting.analysis import Analysis, analyses
from edm_theory.reporting.answer import answer, overview
from edm_theory.reporting.findings import comparison
from edm_theory.reporting.parts import Picture, Request, Section
from edm_theory.targets import MOST_NAMED
from edm_theory.theme import Panel, panels, render, theme
from edm_train.console import say
from edm_train.data.spelling import some
from edm_train.destination import check_destination
from edm_train.features.subject import Subject
from edm_train.files import write_text
from edm_train.tables import Table, print_tables


@dataclass(frozen=True)
class Report:
    path: Path
    analyses: list[Analysis]
    answers: dict[str, list[str]] = field(default_factory=dict)
    """The first screen's lines, by the analysis's title."""
    overviews: list[Table] = field(default_factory=list)
    """For each model with many targets."""


def write_report(
    subjects: Sequence[Subject],
    path: str | Path,
    *,
    max_synthetic: int | None = None,
    repeats: int | None = None,
    seed: int | None = None,
    second_opinion: str | None = None,
    labels: Path | None = None,
) -> Report:
    """Analyse each subject and each of its targets, and write the page to `path`.

    `second_opinion` and `labels` are as in `forecast`.
    """
    path = Path(path)
    check_destination(path.parent, path.name)
    # Whoever picks a model from this page has compared them all on the same held-out images.
    compared = sum(subject.compared for subject in subjects)
    flags = {"max_synthetic": max_synthetic, "repeats": repeats, "seed": seed}
    evidence = {"second_opinion": second_opinion, "labels": labels}
    by_model = [(own, analyses(own, compared=compared, **flags, **evidence)) for own in subjects]
    analysed = [
        (found, Request(subject, found.target, seed=seed), answer(found, subject))
        for subject, own in by_model
        for found in own
        if found.in_full
    ]
    overviews = [(own[0].name, overview(own)) for _, own in by_model if len(own) > MOST_NAMED]
    shown = [analysis for analysis, *_ in analysed]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edm_theory"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = environment.get_template("report.html").render(
        analysed=analysed,
        overviews=overviews,
        sections=sections,
        some=some,
        comparison=comparison(shown) if len(shown) > 1 else None,
        versions=versions(),
    )
    write_text(path, page)
    answers = {analysis.title: own.lines() for analysis, _, own in analysed}
    every = [analysis for _, own in by_model for analysis in own]
    return Report(path, every, answers, [table for _, table in overviews])


def print_answers(report: Report) -> None:
    print_tables(report.overviews)
    for title, lines in report.answers.items():
        say("\n".join([title, *(f"  {line}" for line in lines), ""]))


def sections(analysis: Analysis) -> dict[str, Section]:
    """What each part that has a result puts on the page, with its panels drawn."""
    found = ((part, result) for part, result in analysis.results() if result is not None)
    written = {part.key: part.section(result, analysis) for part, result in found}
    return {key: replace(own, pictures=draw(*own.panels)) for key, own in written.items()}


def versions() -> list[str]:
    return [f"{name} {version(name)}" for name in ("edm-dg", "numpy", "pot", "scipy", "torch")]


@theme()
def draw(*plotters: Panel) -> list[Picture]:
    """A figure for each panel, so that they can wrap on a narrow screen."""
    pictures = []
    for plot in plotters:
        figure, (axes,) = panels()
        plot(axes)
        pictures.append(Picture(axes.get_title("left"), render(figure, "svg")))
    return pictures
