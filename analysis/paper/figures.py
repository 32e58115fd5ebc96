"""The paper's Figs. 2 to 5, measured. Fig. 1 needs the images, so it has a command of its own."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from sklearn.preprocessing import minmax_scale, normalize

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
from edm_theory.radius.results import Curve
from edm_theory.radius.style import corners, in_plane
from edm_theory.report.tsne.show import COLUMNS
from edm_train.base.randomness import stream
from edm_train.data.openset import CLASS_ORDER
from edm_train.studies.results.comparison import MethodComparison, Row, shared_seeds
from edm_train.studies.results.means import mean_over_seeds
from edm_train.studies.results.wording import seeds_in_words
from edm_train.styles import StyleSampler, draw_styles, extrapolation_weights

EDM = StyleSampler()
FIGURE_2_CAPTION = (
    "A style is a domain's channel means and deviations. Above, in the means, every synthetic "
    "domain lies within the supported domains' hull, as the paper draws it. Below, many fall "
    "beneath both hulls: EDM mixes variances with squared weights, so a blend has less contrast "
    "than its parts."
)
FIGURE_2_METHOD = (
    f"There are {STYLE_SYNTHETIC} draws at η = {EDM.eta}, and the units are those of normalised "
    "pixels. Brightness and contrast are the means over channels of the mean and of the deviation. "
    "r is the exact distance, in all of style space, from the target to the hull of the sources, "
    "and to that of the sources with these synthetic domains. Each panel shows only part of it."
)


@for_each_protocol
def figure_2(study: Study) -> tuple[Figure, list[str]]:
    """Fig. 2 with real styles: sources, supported domains, both hulls, the target and r."""
    comparison = study.comparison
    targets = targets_with(comparison, "styles")
    figure, panels = grid(len(VIEWS), len(targets), (3.5, 3.0))
    for target, column in zip(targets, panels.T, strict=True):
        styles = styles_around(comparison, target)
        if len(styles) > 2:
            plot_hulls(column, styles, target)
        else:
            not_run(column[0], short(target))
            column[1].remove()
    shared_legend(figure, 8 if len(targets) > 3 else 4)
    return figure, [FIGURE_2_CAPTION, FIGURE_2_METHOD]


def styles_around(comparison: MethodComparison, target: str) -> dict[str, np.ndarray]:
    """By domain, with the target last. Empty if no run on that target recorded them."""
    for run in records_of(comparison):
        if run.styles and run.targets[0] == target:
            return {name: np.array(run.styles[name]) for name in (*run.sources, target)}
    return {}


def supported_domains(sources: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One for each source (Eq. 8)."""
    means, deviations = np.split(sources, 2, axis=1)
    weights = extrapolation_weights(len(sources), EDM.alpha_extra, EDM.eta, rng)
    return np.hstack([weights @ means, np.sqrt(weights**2 @ deviations**2)])


def in_means(styles: np.ndarray) -> np.ndarray:
    means, _ = np.split(styles, 2, axis=1)
    return np.column_stack([means.mean(axis=1), means[:, 0] - means[:, -1]])


def in_contrast(styles: np.ndarray) -> np.ndarray:
    return np.array([in_plane(style) for style in styles])


VIEWS = {"Red minus blue": in_means, "Contrast": in_contrast}
"""Each puts styles in a plane, with brightness across. Being linear, it keeps a hull a hull."""


def plot_hulls(column: Sequence[Axes], styles: dict[str, np.ndarray], name: str) -> None:
    *names, _ = styles
    target = styles[name]
    sources = np.array([styles[source] for source in names])
    rng = stream(0, "figure 2")
    draws = [supported_domains(sources, rng) for _ in range(STYLE_SYNTHETIC)]
    # The synthetic domains are mixed from the very supported domains that are shown.
    synthetic = np.array([interpolated(supported, rng) for supported in draws])
    supported = np.vstack([sources, *draws])
    with_edm = np.vstack([sources, synthetic])
    near = convex_hull(target, sources)
    nearer = convex_hull(target, with_edm)

    for (view, project), axes in zip(VIEWS.items(), column, strict=True):
        for points, color, text in (
            (supported, GREEN, "supported domains' hull"),
            (sources, ORANGE, "sources' hull"),
        ):
            outline = corners(project(points).tolist())
            axes.add_patch(Polygon(outline, label=text, fc=(color, 0.25), ec=color, linewidth=1.5))
        axes.plot(*project(synthetic).T, "o", markersize=3, color=BLUE, label="synthetic domain")
        axes.plot(*project(sources).T, "s", color=INK, label="source")
        for end, dashes, text in (
            (near.weights @ sources, "-", "r from the sources"),
            (nearer.weights @ with_edm, ":", "r with EDM"),
        ):
            axes.plot(*project(np.array([target, end])).T, dashes, color=RED, label=text)
        axes.plot(*project(target[None]).T, "*", markersize=14, color=RED, label="target")
        axes.set_ylabel(view)
        axes.margins(0.25, 0.25)
    top, bottom = column
    name_points(top, names, in_means(sources))
    radii = f"r = {near.distance:.2f}, with these draws {nearer.distance:.2f}"
    top.set_title(f"Target {short(name, 20)}\n{radii}")
    bottom.set_xlabel("Brightness")


def interpolated(supported: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    (style,) = draw_styles(replace(EDM, mode="inter").draw, supported, 1, rng)
    return style


def name_points(axes: Axes, names: list[str], points: np.ndarray) -> None:
    """Each name stands on the side of its point that faces away from the others."""
    scaled = minmax_scale(points)
    for name, point, place in zip(names, points, scaled, strict=True):
        across, up = normalize(place - scaled).sum(axis=0)
        offset = 8 * np.sign(across), 16 if up > 0 else -17
        axes.annotate(
            short(name, 16), point, offset, textcoords="offset points", ha="center", va="center"
        )


PANELS = [
    (method, augment) for augment in ("none", "edm") for method in ("erm", "dann", "mixup", "sagm")
]
PREFERRED_TARGET = "sketch"
FIGURE_3_CAPTION = (
    "Every panel shows the same images, none of them trained on. t-SNE keeps neighbours but not "
    "distances, so the numbers are measured on the full features. Class tightness is the "
    "silhouette score of the classes, from −1 to 1. Domain mixing is the share of an image's "
    f"{NEIGHBOURS} nearest classmates that come from other domains, relative to chance: 0 is apart "
    "and 1 fully mixed. The domain probe is a linear classifier's accuracy at naming the domain "
    f"({FOLDS}-fold cross-validation, the same classes in each domain). All use target labels "
    "(oracle), and one seed ranks nothing."
)


@for_each_protocol
def figure_3(study: Study) -> tuple[Figure, list[str]]:
    """Fig. 3: t-SNE of the features, for the paper's rows and then for whatever else was run."""
    comparison = study.comparison
    # The figure shows the one target and seed at which the most rows have an embedding.
    targets = sorted(comparison.targets, key=lambda name: name != PREFERRED_TARGET)
    options = {
        (target, seed): embedded_runs(comparison, target, seed)
        for target in targets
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
        axes.set_xlabel(
            f"class tightness {probes.class_tightness_oracle:.3f}\n"
            f"mixing {probes.domain_mixing_oracle:.2f}, "
            f"domain probe {probes.domain_identity_oracle:.0%}"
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


ETAS = np.linspace(0.45, 0.95, 11)
"""Those of the paper's Fig. 5."""
ETA_REPEATS = 50  # Set by hand.
FIGURE_5_CAPTION = (
    "Lower η extrapolates further. Above is the accuracy after training, where one seed has no "
    "bar and ranks nothing. Below is r in style space, which needs no training."
)
FIGURE_5_METHOD = (
    "Bars are standard errors over seeds. A line uses only the seeds that it has at every η, and "
    f"so does the dotted one without EDM. r is taken with {STYLE_SYNTHETIC} synthetic domains, and "
    f"its band is the 95% interval over {ETA_REPEATS} draws of them. Choosing η by these "
    "accuracies would be selecting on target labels."
)


@for_each_protocol
def figure_5(study: Study) -> tuple[Figure, list[str]]:
    """Fig. 5: target accuracy against η, and r beneath it."""
    comparison = study.comparison
    figure, (tops, bottoms) = grid(2, len(comparison.targets), (3.3, 2.7))
    by_method: dict[str, list[Row]] = {}
    for row in comparison.rows:
        if row.settings["augment"] == "edm" and row.variant.keys() <= {"eta"}:
            by_method.setdefault(row.settings["method"], []).append(row)
    looks = dict(zip(by_method, zip(cycle(PALETTE), cycle("os^Dv")), strict=False))
    for target, top, bottom in zip(comparison.targets, tops, bottoms, strict=True):
        for method, rows in by_method.items():
            plot_eta(top, target, rows, plain_row(comparison, method, "none"), *looks[method])
        styles = styles_around(comparison, target)
        if not top.has_data():
            not_run(top, short(target))
            bottom.remove()
            continue
        top.set(title=short(target), xlabel="η", ylabel="Target accuracy, %")
        if len(styles) > 2:
            plot_r_against_eta(bottom, np.array([*styles.values()]))
            top.sharex(bottom)
        else:
            not_run(bottom, "")
    share_scale([axes for axes in tops if axes.has_data()])
    shared_legend(figure, 4)
    return figure, [FIGURE_5_CAPTION, FIGURE_5_METHOD]


def plot_r_against_eta(axes: Axes, styles: np.ndarray) -> None:
    """The last of the `styles` is the target's."""
    sources = styles[:-1]
    target = styles[-1]

    def r(eta: float, repeat: int) -> float:
        rng = stream(0, "styles", repeat)
        synthetic = draw_styles(replace(EDM, eta=eta).draw, sources, STYLE_SYNTHETIC, rng)
        return convex_hull(target, np.vstack([sources, synthetic])).distance

    by_repeat = [[r(eta, repeat) for eta in ETAS] for repeat in range(ETA_REPEATS)]
    curve = Curve.over(np.array(by_repeat))
    axes.plot(ETAS, curve.r, ".-", color=RED, label="r with EDM")
    axes.fill_between(ETAS, curve.low, curve.high, color=RED, alpha=0.2, linewidth=0)
    start = convex_hull(target, sources).distance
    axes.axhline(start, color=RED, linestyle=":", label="r from the sources")
    axes.set(xlabel="η", ylabel="r (colour statistics)", ylim=(0, 1.1 * start or None))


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
    "figure_2": figure_2,
    "figure_3": figure_3,
    "figure_4": figure_4,
    "figure_5": figure_5,
}
