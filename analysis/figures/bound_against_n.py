"""Theorem 1's terms against N, for plain ERM on each target."""

from matplotlib.figure import Figure

from analysis.drawing import Figures, for_each_protocol, grid, not_run
from analysis.evidence import Evidence, records, targets_with
from edm_theory.estimates.bound import plot_terms
from edm_theory.theme import short
from edm_train.results.comparison import Comparison

CAPTION = (
    "Theorem 1 for plain ERM at seed 0, as the paper prints it and as its appendix proves it. The "
    "inputs are estimates, so each total is a proxy and no guarantee. A total of 1 or more says "
    "nothing. Only the first bar counts real domains; the others treat EDM's synthetic domains as "
    "independent real ones, which they are not."
)


def build(evidence: Evidence) -> Figures:
    return for_each_protocol(evidence, draw)


def draw(comparison: Comparison) -> tuple[Figure, list[str]]:
    targets = targets_with(comparison, "bound")
    figure, panels = grid(len(targets), 2, (5.0, 3.4))
    bounds = {run.targets[0]: run.bound for run in records(comparison) if run.bound}
    for target, row in zip(targets, panels, strict=True):
        versions = list(bounds.get(target, {}).items())
        for (name, terms), axes in zip(versions, row, strict=False):
            plot_terms(f"{short(target)}: {name.lower()}", terms, axes)
        for axes in row[len(versions) :]:
            not_run(axes, short(target))
    return figure, [CAPTION]
