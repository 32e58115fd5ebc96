"""EDM and edm-wide against each control, seed by seed."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.drawing import Figures, for_each_protocol, grid, not_run
from analysis.evidence import Evidence
from analysis.study import Study, accuracy, study_of
from edm_theory.maths.curves import title
from edm_theory.theme import GREY, INK, LOOKS, short
from edm_train.results.estimates import estimate

CAPTION = (
    "ERM's target accuracy under the first augmentation, minus that under the second. Grey ticks "
    "are single seeds. Marks are their means, and bars 95% t intervals, which one seed lacks and "
    "which are not corrected for their number. The panels share one scale."
)


def build(evidence: Evidence) -> Figures:
    return for_each_protocol(evidence, lambda comparison: draw(study_of(evidence, comparison)))


def draw(study: Study) -> tuple[Figure, list[str]]:
    columns = study.block.targets
    names = [f"{title(augment)} − {title(control)}" for augment, control in study.contrasts]
    figure, panels = grid(1, len(columns), (2.5, 1.1 + 0.3 * len(names)))
    for column, axes in zip(columns, panels.flat, strict=True):
        plot(axes, study, column)
    # One scale, or a tiny gain would look as large as any other.
    limits = [end for axes in panels.flat if axes.has_data() for end in axes.get_xlim()] or [0, 1]
    for axes in panels.flat:
        axes.set_xlim(min(limits), max(limits))
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(max(len(names), 1) - 0.5, -0.5)
        axes.tick_params(labelleft=axes is panels.flat[0])
    return figure, [CAPTION, *study.caveats]


def plot(axes: Axes, study: Study, column: str) -> None:
    for place, pair in enumerate(study.contrasts):
        points = [100 * gain for gain in study.differences(*pair, accuracy, column)]
        if gain := estimate(points):
            look = LOOKS[pair[0]]
            margin = None if gain.high is None else gain.high - gain.mean
            axes.errorbar(gain.mean, place, xerr=margin, color=look.color, marker=look.marker)
            axes.plot(points, [place + 0.28] * len(points), "|", color=GREY, markeredgewidth=1.2)
    if not axes.has_data():
        return not_run(axes, short(column))
    axes.axvline(0, color=INK, linewidth=1, zorder=1)
    axes.locator_params("x", nbins=4)
    axes.set(title=short(column), xlabel="Points")
