"""Within a target, does a shorter r go with a higher accuracy?"""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.drawing import Figures, for_each_protocol, grid, not_run, shared_legend
from analysis.evidence import Evidence, label
from analysis.inference import centred
from analysis.study import CORRELATIONS, Study, accuracy, feature_r, in_words, study_of, style_r
from edm_theory.theme import INK, looks, short
from edm_train.results.comparison import AUGMENT_ORDER, Measure

SPACES = (("styles", style_r, "r"), ("features", feature_r, "r / floor"))
CAPTION = (
    "Each point is a run of ERM, less the mean of the runs with its target and seed. r is taken at "
    "the largest N under the run's own augmentation; a run that restyles nothing adds unchanged "
    "source images instead. In feature space it is a multiple of the network's own floor. If a "
    "shorter r helped, points would lie from upper left to lower right."
)


def build(evidence: Evidence) -> Figures:
    return for_each_protocol(evidence, lambda comparison: draw(study_of(evidence, comparison)))


def draw(study: Study) -> tuple[Figure, list[str]]:
    targets = [t for t in study.targets if study.points(style_r, accuracy, t)] or study.targets
    figure, panels = grid(len(SPACES), len(targets), (3.3, 3.1))
    for (space, r_of, xlabel), row in zip(SPACES, panels, strict=True):
        for target, axes in zip(targets, row, strict=True):
            plot(axes, f"{short(target)}: {space}", study, target, r_of, xlabel)
    shared_legend(figure)
    return figure, [CAPTION, f"Under each panel: {CORRELATIONS}"]


def plot(axes: Axes, name: str, study: Study, target: str, r_of: Measure, xlabel: str) -> None:
    styles = looks(AUGMENT_ORDER)
    for seed in study.points(r_of, accuracy, target):
        if len(seed) < 2:
            continue
        for augment, (x, y) in zip(seed, centred(list(seed.values())), strict=True):
            look = styles[augment]
            axes.plot(x, 100 * y, look.marker, color=look.color, label=label("erm", augment))
    if not axes.has_data():
        return not_run(axes, name)
    if found := study.correlation(r_of, accuracy, target):
        xlabel += f"\n{in_words(found)} ({found.runs})"
    for line in (axes.axhline, axes.axvline):
        line(0, color=INK, linewidth=1, zorder=1)
    axes.locator_params(axis="x", nbins=4)
    axes.set(title=name, xlabel=f"Change in {xlabel}", ylabel="Change in accuracy, points")
