"""One self-contained HTML file: no script, and nothing to fetch."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import jinja2

from edm_theory.report.analysis import Analysis, analyses
from edm_theory.report.findings import comparison
from edm_theory.report.parts import Request
from edm_theory.theme import Panel, panels, render, theme
from edm_train.destination import check_destination
from edm_train.features.subject import Subject
from edm_train.files import write_text


@dataclass(frozen=True)
class Report:
    path: Path
    analyses: list[Analysis]


@dataclass(frozen=True)
class Picture:
    description: str
    svg: bytes


def write_report(
    subjects: Sequence[Subject],
    path: str | Path,
    *,
    max_synthetic: int | None = None,
    repeats: int | None = None,
    seed: int | None = None,
) -> Report:
    """Analyse each subject and each of its targets, and write the page to `path`."""
    path = Path(path)
    check_destination(path.parent, path.name)
    # Whoever picks a model from this page has compared them all on the same held-out images.
    compared = sum(subject.compared for subject in subjects)
    flags = {"max_synthetic": max_synthetic, "repeats": repeats, "seed": seed}
    analysed = [
        (found, Request(subject, found.target, seed=seed))
        for subject in subjects
        for found in analyses(subject, compared=compared, **flags)
    ]
    every = [analysis for analysis, _ in analysed]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edm_theory.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = environment.get_template("report.html").render(
        analysed=analysed,
        draw=draw,
        comparison=comparison(every) if len(every) > 1 else None,
        version=version("edm-dg"),
    )
    write_text(path, page)
    return Report(path, every)


@theme()
def draw(*plotters: Panel) -> list[Picture]:
    """A figure for each panel, so that they can wrap on a narrow screen."""
    pictures = []
    for plot in plotters:
        figure, (axes,) = panels()
        plot(axes)
        pictures.append(Picture(axes.get_title("left"), render(figure, "svg")))
    return pictures
