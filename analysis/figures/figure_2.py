"""Fig. 2 with real styles: sources, supported domains, both hulls, the target and r."""

import math
from itertools import zip_longest

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from sklearn.decomposition import PCA

from analysis.drawing import Figures, for_each_protocol, grid, not_run, shared_legend
from analysis.evidence import Evidence, records, targets_with
from edm_theory.estimates.radius import STYLE_SYNTHETIC, corners
from edm_theory.maths.hull import convex_hull
from edm_theory.theme import BLUE, GREEN, INK, ORANGE, RED, short
from edm_train.features.folds import draw_styles
from edm_train.randomness import stream
from edm_train.results.comparison import Comparison
from edm_train.styles import StyleSampler, extrapolation_weights

EDM = StyleSampler()
CAPTION = (
    "A style is a domain's channel means and deviations. The plane holds the first two principal "
    f"components of {STYLE_SYNTHETIC} draws at η = {EDM.eta}, with the target counted once for "
    "each draw. r is the exact distance, in the full space, from the target to the hull of the "
    "sources, and to that of the sources with these synthetic domains. Synthetic domains can fall "
    "outside the supported domains' hull, since mixing variances with squared weights lowers "
    "contrast."
)


def build(evidence: Evidence) -> Figures:
    return for_each_protocol(evidence, draw)


def draw(comparison: Comparison) -> tuple[Figure, list[str]]:
    targets = targets_with(comparison, "styles")
    columns = min(len(targets), 2)
    figure, panels = grid(math.ceil(len(targets) / columns), columns, (5.6, 4.4))
    styles = {run.targets[0]: run.styles for run in records(comparison) if run.styles}
    for target, axes in zip_longest(targets, panels.flat):
        if target is None:
            axes.remove()
        elif len(styles.get(target, ())) > 2:
            plot(axes, styles[target], target)
        else:
            not_run(axes, short(target))
    shared_legend(figure, 4)
    return figure, [CAPTION]


def supported_domains(sources: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One for each source (Eq. 8)."""
    means, deviations = np.split(sources, 2, axis=1)
    weights = extrapolation_weights(len(sources), EDM.alpha_extra, EDM.eta, rng)
    return np.hstack([weights @ means, np.sqrt(weights**2 @ deviations**2)])


def plot(axes: Axes, styles: dict[str, list[float]], name: str) -> None:
    target, rng = np.array(styles[name]), stream(0, "figure 2")
    sources = np.array([style for domain, style in styles.items() if domain != name])
    supported = np.vstack([supported_domains(sources, rng) for _ in range(STYLE_SYNTHETIC)])
    synthetic = draw_styles(EDM.draw, sources, STYLE_SYNTHETIC, rng)
    # Counted once, the target could lie far off the plane and seem to be inside a hull.
    plane = PCA(2).fit(np.vstack([sources, supported, synthetic, *[target] * STYLE_SYNTHETIC]))
    project = plane.transform

    for points, color, text in (
        (np.vstack([sources, supported]), GREEN, "hull of the supported domains"),
        (sources, ORANGE, "hull of the sources"),
    ):
        outline = corners(project(points).tolist())
        axes.add_patch(Polygon(outline, label=text, fc=(color, 0.25), ec=color, linewidth=2))
    axes.plot(*project(supported).T, "^", markersize=3.5, color=GREEN, label="supported domain")
    axes.plot(*project(synthetic).T, "o", markersize=3, color=BLUE, label="synthetic domain")
    axes.plot(*project(sources).T, "s", color=INK, label="source")
    name_points(axes, [domain for domain in styles if domain != name], project(sources))

    radii, drawn = [], []
    for points, dashes, text in (
        (sources, "-", "r from the sources"),
        (np.vstack([sources, synthetic]), ":", "r with EDM"),
    ):
        hull = convex_hull(target, points)
        ends = project([target, hull.weights @ points])
        axes.plot(*ends.T, dashes, color=RED, label=text)
        radii.append(hull.distance)
        drawn.append(math.dist(*ends))
    axes.plot(*project([target]).T, "*", markersize=14, color=RED, label="target")
    axes.set_title(f"{short(name)}: r = {radii[0]:.3f}, with EDM {radii[1]:.3f}")
    kept = f"{plane.explained_variance_ratio_.sum():.1%} of the variance"
    if radii[0] > 0:
        kept += f" and {drawn[0] / radii[0]:.0%} of r"
    axes.set_xlabel(f"Component 1\nThe plane keeps {kept}")
    axes.set_ylabel("Component 2")
    axes.margins(0.1, 0.25)
    axes.set_aspect("equal", adjustable="datalim")


def name_points(axes: Axes, names: list[str], points: np.ndarray) -> None:
    """Neighbours get different heights, so that their names stay apart."""
    line = {"arrowstyle": "-", "color": INK, "linewidth": 0.7}
    for order, index in enumerate(points[:, 0].argsort()):
        text, point, above = short(names[index]), points[index], (0, 32 + 14 * (order % 2))
        axes.annotate(text, point, above, textcoords="offset points", ha="center", arrowprops=line)
