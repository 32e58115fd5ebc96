"""One self-contained HTML file: no script, and nothing to fetch."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import jinja2

from edm_theory import tables
from edm_theory.figures import estimates as plots
from edm_theory.radius.figure import Panel, plot_style_plane, radius_panels
from edm_theory.report import reuse
from edm_theory.report.analysis import Analysis
from edm_theory.report.findings import comparison, findings
from edm_theory.report.samples import sample_strips
from edm_theory.theme import panels, render, theme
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


@dataclass
class Section:
    """What one estimate puts on the page. The template holds the words about it."""

    pictures: list[Picture] = field(default_factory=list)
    tables: "list[tables.Table]" = field(default_factory=list)


def write_report(
    subjects: Sequence[Subject],
    path: str | Path,
    *,
    max_synthetic: int | None = None,
    repeats: int | None = None,
    seed: int | None = None,
) -> Report:
    """Analyse each subject and each of its targets, and write the page to `path`."""
    # Whoever picks a model from this page has compared them all on the same held-out images.
    compared = sum(subject.compared for subject in subjects)
    draws = {"max_synthetic": max_synthetic, "repeats": repeats, "seed": seed}
    parts = [
        (replace(found, findings=[*findings(found)]), sample_strips(subject, found.target, seed))
        for subject in subjects
        for found in reuse.analyses(subject, compared=compared, **draws)
    ]
    analyses = [analysis for analysis, _ in parts]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edm_theory.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = environment.get_template("report.html").render(
        parts=[(analysis, sections(analysis), strips) for analysis, strips in parts],
        comparison=comparison(analyses) if len(analyses) > 1 else None,
        version=version("edm-dg"),
    )
    write_text(Path(path), page)
    return Report(Path(path), analyses)


@theme()
def draw(*plotters: Panel) -> list[Picture]:
    """A figure for each panel, so that they can wrap on a narrow screen."""
    pictures = []
    for plot in plotters:
        figure, (axes,) = panels()
        plot(axes)
        pictures.append(Picture(axes.get_title("left"), render(figure, "svg")))
    return pictures


def sections(analysis: Analysis) -> dict[str, Section]:
    found = {}
    if radius := analysis.radius:
        found["radius"] = Section(draw(*radius_panels(radius)), tables.radius_tables(radius))
    if plane := analysis.style_plane:
        found["style_plane"] = Section(draw(partial(plot_style_plane, plane)))
    if matrices := analysis.distances.values():
        found["distances"] = Section(
            draw(*(partial(plots.plot_distances, matrix) for matrix in matrices)),
            [table for matrix in matrices for table in tables.distances_tables(matrix)],
        )
    if bound := analysis.bound:
        both = tables.versions(bound).items()
        found["bound"] = Section(
            draw(*(partial(plots.plot_terms, *version) for version in both)),
            tables.bound_tables(bound),
        )
    if certified := analysis.certificates:
        found["certificates"] = Section(
            draw(partial(plots.plot_certificates, certified)),
            tables.certificate_tables(certified.environment, certified.tail, bound),
        )
    if forecast := analysis.forecast:
        found["forecast"] = Section(
            draw(partial(plots.plot_forecast, forecast)), tables.forecast_tables(forecast)
        )
    if analysis.lipschitz:
        found["lipschitz"] = Section(tables=tables.lipschitz_tables(analysis.lipschitz))
    return found
