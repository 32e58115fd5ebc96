"""The paper's five figures, measured."""

import math
from itertools import cycle, zip_longest
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from matplotlib.ticker import PercentFormatter
from sklearn.decomposition import PCA

from analysis.paper.drawing import Figures, for_each_protocol, grid, not_run, shared_legend
from analysis.paper.evidence import Evidence, by_seed, plain_row, records_of, targets_with
from analysis.paper.labels import data_title, label, row_label
from analysis.paper.probes import FOLDS, NEIGHBOURS, Embedding, Probes
from analysis.paper.records import RunRecord
from analysis.paper.study import Study
from analysis.paper.tables import OPEN_DATA, SPLIT_CREDIT, numbered_split
from edm_theory.common.theme import BLUE, GREEN, INK, ORANGE, PALETTE, RED, caption, short
from edm_theory.maths.radius import convex_hull
from edm_theory.radius.estimate import STYLE_SYNTHETIC
from edm_theory.radius.style import corners
from edm_theory.report.tsne.show import COLUMNS
from edm_train.base.randomness import stream
from edm_train.data.openset import CLASS_ORDER
from edm_train.studies.results.comparison import MethodComparison, Row, shared_seeds
from edm_train.studies.results.means import mean_over_seeds
from edm_train.studies.results.wording import seeds_in_words
from edm_train.styles import StyleSampler, draw_styles, extrapolation_weights

Pairs = dict[str, list[tuple[Probes, Probes]]]
"""By method, for each seed: without and with EDM."""

BARS = (("without EDM", "#BBBBBB", ""), ("with EDM", BLUE, "//"))
BAR_WIDTH = 0.38
FIGURE_1_CAPTION = (
    "A linear probe names the domain from the frozen features of images that were not trained on "
    f"({FOLDS}-fold cross-validation, the same classes in each domain). Lower means that less "
    "domain identity is left. Bars are means and dots are seeds; whiskers are one run's 95% "
    "binomial interval over images, which leaves out the variation between seeds."
)


@for_each_protocol
def figure_1(study: Study) -> tuple[Figure, list[str]]:
    """Fig. 1, measured: how much domain identity the features keep, without and with EDM."""
    comparison = study.comparison
    targets = targets_with(comparison, "probes")
    figure, panels = grid(len(targets), 2, (4.6, 3.2))
    sources = comparison.protocol["source_count"]
    for target, (left, right) in zip(targets, panels, strict=True):
        found = probe_pairs(comparison, target)
        name = short(target)
        plot_probes(left, f"Among the sources (target {name})", found, "source_identity", sources)
        plot_probes(
            right, f"With {name} too (oracle)", found, "domain_identity_oracle", sources + 1
        )
    shared_legend(figure)
    return figure, [FIGURE_1_CAPTION]


def probe_pairs(comparison: MethodComparison, target: str) -> Pairs:
    found: Pairs = {}
    for method in dict.fromkeys(row.settings["method"] for row in comparison.rows):
        plain = by_seed(plain_row(comparison, method, "none"), target)
        edm = by_seed(plain_row(comparison, method, "edm"), target)
        for seed in shared_seeds([plain, edm]):
            before = plain[seed].probes
            after = edm[seed].probes
            if before and after:
                found.setdefault(label(method), []).append((before, after))
    return found


def plot_probes(axes: Axes, title: str, found: Pairs, measure: str, domains: int) -> None:
    if not found:
        return not_run(axes, title)
    for place, pairs in enumerate(found.values()):
        for bar, (name, color, hatch) in enumerate(BARS):
            values = [getattr(pair[bar], measure) for pair in pairs]
            x = place + BAR_WIDTH * (bar - 0.5)
            mean = np.mean(values)
            images = domains * pairs[0][bar].images
            margin = 1.96 * np.sqrt(mean * (1 - mean) / images)  # Wald's 95% binomial interval.
            axes.bar(x, mean, BAR_WIDTH, yerr=margin, color=color, hatch=hatch, label=name)
            axes.plot([x + 0.08] * len(values), values, ".", color=INK)
            axes.text(x, max(mean + margin, *values) + 0.02, f"{100 * mean:.0f}", ha="center")
    axes.axhline(1 / domains, color=INK, linestyle="--", linewidth=1, label="chance")
    axes.set_xticks(range(len(found)), list(found))
    axes.set(title=title, ylabel="Probe accuracy", ylim=(0, 1.08))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x", visible=False)


EDM = StyleSampler()
FIGURE_2_CAPTION = (
    "A style is a domain's channel means and deviations. The plane holds the first two principal "
    f"components of {STYLE_SYNTHETIC} draws at η = {EDM.eta}, with the target counted once for "
    "each draw. r is the exact distance, in the full space, from the target to the hull of the "
    "sources, and to that of the sources with these synthetic domains. Synthetic domains can fall "
    "outside the supported domains' hull, since mixing variances with squared weights lowers "
    "contrast."
)


@for_each_protocol
def figure_2(study: Study) -> tuple[Figure, list[str]]:
    """Fig. 2 with real styles: sources, supported domains, both hulls, the target and r."""
    comparison = study.comparison
    targets = targets_with(comparison, "styles")
    columns = min(len(targets), 2)
    figure, panels = grid(math.ceil(len(targets) / columns), columns, (5.6, 4.4))
    styles = {run.targets[0]: run.styles for run in records_of(comparison) if run.styles}
    for target, axes in zip_longest(targets, panels.flat):
        if target is None:
            axes.remove()
        elif len(styles.get(target, ())) > 2:
            plot_hulls(axes, styles[target], target)
        else:
            not_run(axes, short(target))
    shared_legend(figure, 4)
    return figure, [FIGURE_2_CAPTION]


def supported_domains(sources: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One for each source (Eq. 8)."""
    means, deviations = np.split(sources, 2, axis=1)
    weights = extrapolation_weights(len(sources), EDM.alpha_extra, EDM.eta, rng)
    return np.hstack([weights @ means, np.sqrt(weights**2 @ deviations**2)])


def plot_hulls(axes: Axes, styles: dict[str, list[float]], name: str) -> None:
    target = np.array(styles[name])
    rng = stream(0, "figure 2")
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

    radii = []
    projected_radii = []
    for points, dashes, text in (
        (sources, "-", "r from the sources"),
        (np.vstack([sources, synthetic]), ":", "r with EDM"),
    ):
        hull = convex_hull(target, points)
        ends = project([target, hull.weights @ points])
        axes.plot(*ends.T, dashes, color=RED, label=text)
        radii.append(hull.distance)
        projected_radii.append(math.dist(*ends))
    axes.plot(*project([target]).T, "*", markersize=14, color=RED, label="target")
    axes.set_title(f"{short(name)}: r = {radii[0]:.3f}, with EDM {radii[1]:.3f}")
    kept = f"{plane.explained_variance_ratio_.sum():.1%} of the variance"
    if radii[0] > 0:
        kept += f" and {projected_radii[0] / radii[0]:.0%} of r"
    axes.set_xlabel(f"Component 1\nThe plane keeps {kept}")
    axes.set_ylabel("Component 2")
    axes.margins(0.1, 0.25)
    axes.set_aspect("equal", adjustable="datalim")


def name_points(axes: Axes, names: list[str], points: np.ndarray) -> None:
    """Neighbours get different heights, so that their names stay apart."""
    line = {"arrowstyle": "-", "color": INK, "linewidth": 0.7}
    for order, index in enumerate(points[:, 0].argsort()):
        height = 46 if order % 2 else 32
        axes.annotate(
            short(names[index]),
            points[index],
            (0, height),
            textcoords="offset points",
            ha="center",
            arrowprops=line,
        )


PANELS = [
    (method, augment) for augment in ("none", "edm") for method in ("erm", "dann", "mixup", "sagm")
]
FIGURE_3_CAPTION = (
    "Every panel shows the same images, none of them trained on. t-SNE keeps neighbours but not "
    "distances, so the two numbers are measured on the full features. Class tightness is the "
    "silhouette score of the classes, from −1 to 1. Domain mixing is the share of an image's "
    f"{NEIGHBOURS} nearest classmates that come from other domains, relative to chance: 0 is apart "
    "and 1 fully mixed. Both use target labels (oracle), and one seed ranks nothing."
)


@for_each_protocol
def figure_3(study: Study) -> tuple[Figure, list[str]]:
    """Fig. 3: t-SNE of the features, for the paper's rows and then for whatever else was run."""
    comparison = study.comparison
    # The figure shows the one target and seed at which the most rows have an embedding.
    options = {
        (target, seed): embedded_runs(comparison, target, seed)
        for target in comparison.targets
        for seed in comparison.seeds
    }
    target, seed = max(options, key=lambda key: len(options[key]))
    runs = options[target, seed]
    count = max(len(runs), 1)
    figure, panels = grid(math.ceil(count / COLUMNS), min(count, COLUMNS), (3.0, 3.4))
    for axes, (name, run) in zip(panels.flat, runs.items(), strict=False):
        assert run.embedding
        plot_embedding_panel(axes, short(name), run.embedding, run.probes)
        if not figure.legends:
            run.embedding.add_legend(figure, 11 if count >= COLUMNS else 6)
    for axes in panels.flat[count:]:
        axes.remove()
    if not runs:
        not_run(panels.flat[0], "t-SNE")
    return figure, [f"Target {short(target)}, seed {seed}. {FIGURE_3_CAPTION}"]


def embedded_runs(comparison: MethodComparison, target: str, seed: int) -> dict[str, RunRecord]:
    """By the row's label, with the paper's rows first."""
    rows = {row_label(row): row for row in comparison.rows}
    in_paper = [label(method, augment) for method, augment in PANELS]
    runs = {}
    for name in dict.fromkeys([*in_paper, *rows]):
        run = by_seed(rows.get(name), target).get(seed)
        if run and run.embedding:
            runs[name] = run
    return runs


def plot_embedding_panel(
    axes: Axes, title: str, embedding: Embedding, probes: Probes | None
) -> None:
    embedding.draw(axes, title)
    if probes:
        tightness = probes.class_tightness_oracle
        axes.set_xlabel(
            f"class tightness {tightness:.3f}, mixing {probes.domain_mixing_oracle:.2f}"
        )


ROLE_LOOKS = {"Target, known": (GREEN, "o"), "Target, unknown": (RED, "X")}


def figure_4(evidence: Evidence) -> Figures:
    """Fig. 4: which classes each domain holds in the open setting."""
    figure, panels = grid(len(OPEN_DATA), 1, (11.5, 2.7))
    for data, axes in zip(OPEN_DATA, panels.flat, strict=True):
        plot_classes(axes, data)
    caption(figure, [f"A mark means that the domain holds the class. {SPLIT_CREDIT}"])
    yield "", figure


def plot_classes(axes: Axes, data: str) -> None:
    split = numbered_split(data)
    names = CLASS_ORDER[data]
    many = len(names) > 10
    for row, (role, numbers) in enumerate(split.items()):
        color, marker = ROLE_LOOKS.get(role, (BLUE, "s"))
        axes.scatter(numbers, [row] * len(numbers), 60 if many else 160, color, marker=marker)
    ticks = [
        f"{name} {number}" if many else f"{number} {name}" for number, name in enumerate(names)
    ]
    axes.set_xticks(
        range(len(names)), ticks, rotation=90 if many else 0, fontsize=8 if many else 10
    )
    axes.set_yticks(range(len(split)), list(split))
    axes.set(title=data_title(data), xlim=(-0.7, len(names) - 0.3), ylim=(len(split) - 0.4, -0.6))


FIGURE_5_CAPTION = (
    "Lower η extrapolates further. Bars are standard errors; one seed has none, and ranks nothing. "
    "A line uses only the seeds that it has at every η, and so does the dotted one without EDM. "
    "Choosing η from this figure would be selecting on target labels."
)


@for_each_protocol
def figure_5(study: Study) -> tuple[Figure, list[str]]:
    """Fig. 5: target accuracy against η."""
    comparison = study.comparison
    figure, panels = grid(1, len(comparison.targets), (3.3, 3.2))
    by_method: dict[str, list[Row]] = {}
    for row in comparison.rows:
        if row.settings["augment"] == "edm" and row.variant.keys() <= {"eta"}:
            by_method.setdefault(row.settings["method"], []).append(row)
    looks = dict(zip(by_method, zip(cycle(PALETTE), cycle("os^Dv")), strict=False))
    for target, axes in zip(comparison.targets, panels.flat, strict=True):
        for method, rows in by_method.items():
            plot_eta(axes, target, rows, plain_row(comparison, method, "none"), *looks[method])
        if axes.has_data():
            axes.set(title=short(target), xlabel="η", ylabel="Target accuracy, %")
        else:
            not_run(axes, short(target))
    share_scale([axes for axes in panels.flat if axes.has_data()])
    shared_legend(figure, 4)
    return figure, [FIGURE_5_CAPTION]


def share_scale(panels: list[Axes]) -> None:
    """Give every panel the same span, so that a small change does not look like a large one."""
    limits = [axes.get_ylim() for axes in panels]
    span = max((high - low for low, high in limits), default=0)
    for axes, ends in zip(panels, limits, strict=True):
        middle = fmean(ends)
        axes.set_ylim(middle - span / 2, middle + span / 2)


def accuracies(row: Row | None, target: str) -> dict[int, float]:
    """In percent, by seed."""
    return {
        seed: 100 * run.target_accuracy
        for seed, run in by_seed(row, target).items()
        if run.target_accuracy is not None
    }


def plot_eta(
    axes: Axes, target: str, rows: list[Row], base: Row | None, color: str, marker: str
) -> None:
    by_eta = {}
    for row in rows:
        if scores := accuracies(row, target):
            by_eta[row.settings["eta"]] = scores
    if len(by_eta) < 2:
        return
    seeds = shared_seeds(by_eta.values())
    if not seeds:
        return
    etas = sorted(by_eta)
    means = []
    errors = []
    for eta in etas:
        accuracy = mean_over_seeds(by_eta[eta][seed] for seed in seeds)
        assert accuracy
        means.append(accuracy.mean)
        errors.append(accuracy.standard_error or 0)
    method = rows[0].settings["method"]
    name = f"{label(method, 'edm')}, {seeds_in_words(seeds)}"
    axes.errorbar(etas, means, errors, color=color, marker=marker, label=name)
    plain = accuracies(base, target)
    if plain.keys() >= set(seeds):
        level = fmean(plain[seed] for seed in seeds)
        axes.axhline(level, color=color, linestyle=":", label=label(method, "none"))


FIGURES = {
    "figure_1": figure_1,
    "figure_2": figure_2,
    "figure_3": figure_3,
    "figure_4": figure_4,
    "figure_5": figure_5,
}
