"""r against N for each target: in style space, and in the features of ERM's networks."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.drawing import Figures, for_each_protocol, grid, not_run, shared_legend
from analysis.evidence import Evidence, by_seed, plain_row, targets_with
from edm_theory.estimates.radius_figures import DOMAINS, MEANINGS, plot_curves, plot_radius
from edm_theory.maths.curves import Curve, Radius
from edm_theory.theme import INK, count_axis, short
from edm_train.results.comparison import Comparison

RESTYLING = ("edm", "inter", "edm-wide", "jitter")
CAPTION = (
    f"r is {MEANINGS['hull']}. Left: in style space, which depends on no network. Middle: in the "
    "features of plain ERM; the control adds unchanged source images, and the floor is the "
    "distance between two samples of the target. Right: each ERM network under the augmentation "
    "that it was trained with, as a share of its own floor. Bands are 95% intervals over repeated "
    "samples, for the network of the lowest seed."
)


def build(evidence: Evidence) -> Figures:
    return for_each_protocol(evidence, draw)


def draw(comparison: Comparison) -> tuple[Figure, list[str]]:
    targets = targets_with(comparison, "radius")
    figure, panels = grid(len(targets), 3)
    for target, (left, middle, right) in zip(targets, panels, strict=True):
        radii = {}
        for augment in ("none", *RESTYLING):
            runs = by_seed(plain_row(comparison, "erm", augment), target).values()
            if found := [run.radius for run in runs if run.radius]:
                radii[augment] = found[0]
        style = next((radius.style for radius in radii.values()), None)
        for axes, radius, title in ((left, style, "styles"), (middle, radii.get("none"), "ERM")):
            if radius:
                plot_radius(radius, axes)
                axes.set_title(f"{short(target)}: {title}")
            else:
                not_run(axes, f"{short(target)}: {title}")
        radii.pop("none", None)
        plot_own(right, f"{short(target)}: trained with each", radii)
    shared_legend(figure)
    return figure, [CAPTION]


def plot_own(axes: Axes, title: str, radii: dict[str, Radius]) -> None:
    if not radii:
        return not_run(axes, title)
    curves = {}
    for name, radius in radii.items():
        lists = vars(radius.against_control[name].difference).values()
        curves[name] = Curve(*([r / (radius.floor or 1) for r in values] for values in lists))
    plot_curves(axes, radius.n, curves)
    axes.axhline(0, color=INK, linewidth=1)
    count_axis(axes, radius.n, DOMAINS)
    axes.set(title=title, ylabel="(r − the control's r) / floor")
