"""Within a target, does a shorter r go with a higher accuracy?"""

from collections.abc import Callable

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import spearmanr

from analysis.drawing import Figures, for_each_protocol, grid, not_run, shared_legend
from analysis.evidence import Evidence, pairs
from analysis.stored import Record
from edm_theory.figures.theme import INK, LOOKS, short
from edm_theory.maths.curves import CONTROL, title
from edm_train.sweeps.comparison import Comparison

FEWEST_TO_CORRELATE = 5
CAPTION = (
    "Each point is an augmented run minus the run of its method and seed without augmentation. r "
    "is taken at the largest N under the run's own augmentation; a run that restyles nothing adds "
    "unchanged source images instead. In feature space it is a multiple of the network's own "
    "floor. If a shorter r helped, points would lie from upper left to lower right. Points share "
    "their baselines, so Spearman's ρ describes them and tests nothing."
)


def build(evidence: Evidence) -> Figures:
    return for_each_protocol(evidence, draw)


def draw(comparison: Comparison) -> tuple[Figure, list[str]]:
    figure, panels = grid(len(comparison.targets), 2)
    for target, (left, right) in zip(comparison.targets, panels, strict=True):
        found = list(pairs(comparison, target))
        plot(left, f"{short(target)}: styles", found, style_r, "Change in r")
        plot(right, f"{short(target)}: features", found, feature_r, "Change in r / floor")
    shared_legend(figure)
    return figure, [CAPTION]


def style_r(run: Record) -> float | None:
    if not (style := run.radius and run.radius.style):
        return None
    return style.curves[run.augment].r[-1] if run.augment in style.curves else style.start


def feature_r(run: Record) -> float | None:
    if not (run.radius and run.radius.floor):
        return None
    curves = run.radius.curves
    return curves.get(run.augment, curves[CONTROL]).r[-1] / run.radius.floor


def plot(
    axes: Axes,
    name: str,
    found: list[tuple[Record, Record]],
    r_of: Callable[[Record], float | None],
    xlabel: str,
) -> None:
    x, y = [], []
    for base, run in found:
        before, after, was, now = r_of(base), r_of(run), base.target_accuracy, run.target_accuracy
        if before is None or after is None or was is None or now is None:
            continue
        x.append(after - before)
        y.append(100 * (now - was))
        look = LOOKS.get(run.augment, LOOKS[CONTROL])
        axes.plot(x[-1], y[-1], look.marker, color=look.color, label=title(run.augment))
    if not x:
        return not_run(axes, name)
    if len(x) >= FEWEST_TO_CORRELATE and min(len(set(x)), len(set(y))) > 1:
        xlabel += f" (ρ = {spearmanr(x, y).statistic:.2f}, {len(x)} pairs)"
    for line in (axes.axhline, axes.axvline):
        line(0, color=INK, linewidth=1, zorder=1)
    axes.locator_params(axis="x", nbins=5)
    axes.set(title=name, xlabel=xlabel, ylabel="Change in accuracy, points")
