"""Writing a report: the answer first, then the theory, and then the page."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from edm_theory.common.options import keywords
from edm_theory.report.findings import MOST_IN_FULL, add_theory, advised_steps, forecast_targets
from edm_theory.report.options import ReportOptions
from edm_theory.report.page import render_page
from edm_theory.report.show import Analysis, WrittenReport, next_step, overview
from edm_train.base.destination import check_destination
from edm_train.base.files import write_text
from edm_train.features.opening import as_subject
from edm_train.features.subject import Subject

if TYPE_CHECKING:
    from edm_train.run.model import Model


@keywords(ReportOptions)
def write_report(
    subjects: Model | Subject | str | Sequence[Model | Subject | str],
    path: str | Path,
    *,
    target: str | Path | None = None,
    announce: Callable[[str], None] | None = None,
    options: ReportOptions,
) -> WrittenReport:
    """Analyse each model and each of its targets, and write one HTML page.

    Args:
        subjects: A model, a run's folder or a table of features, or several of them.
        path: The file to write.
        target: One of the runs' targets, or a new folder of images. By default, each target.
        announce: A function, such as `print`, that gets each part of the answer once it is known.
    """
    path = Path(path)
    announce = announce or (lambda _: None)
    check_destination(path.parent, path.name)
    if isinstance(subjects, str) or not isinstance(subjects, Sequence):
        subjects = [subjects]
    opened = [as_subject(model, target) for model in subjects]

    by_subject: dict[Subject, list[Analysis]] = {}
    overviews = {}
    for subject in opened:
        forecasts = forecast_targets(subject, options, models=len(opened))
        analyses = [Analysis(**vars(findings)) for findings in forecasts]
        by_subject[subject] = analyses
        if len(analyses) > MOST_IN_FULL:
            overviews[subject.name] = overview(analyses)
            announce(str(overviews[subject.name]))
        for analysis in analyses:
            if analysis.in_full:
                announce(analysis.opening())

    # Whoever picks a model from this page has compared them all on the same held-out images.
    compared = sum(subject.compared for subject in opened)
    shown = []
    for subject, analyses in by_subject.items():
        in_full = [analysis for analysis in analyses if analysis.in_full]
        add_theory(in_full, subject, options, compared)
        shown += [(subject, analysis) for analysis in in_full]

    for subject, analysis in shown:
        for code in advised_steps(analysis, subject, options):
            analysis.next_steps.append(next_step(code, analysis, subject, options.label_files))
        announce(analysis.closing(with_title=len(shown) > 1))

    write_text(path, render_page(shown, overviews, options))
    return WrittenReport(
        path,
        analyses=[analysis for analyses in by_subject.values() for analysis in analyses],
        answers={analysis.title: analysis.answer() for _, analysis in shown},
    )
