"""Fig. 3: t-SNE of the features, for the paper's rows and then for whatever else was run."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.drawing import Figures, for_each_protocol, grid, not_run
from analysis.evidence import Evidence, by_seed, label, row_label
from analysis.probes import NEIGHBOURS, Embedding, Probes
from analysis.stored import Record
from edm_theory.estimates.tsne import COLUMNS, add_legend, plot_embedding
from edm_theory.estimates.tsne import domain_looks as domain_looks
from edm_theory.theme import short
from edm_train.results.comparison import Comparison

PANELS = [(m, augment) for augment in ("none", "edm") for m in ("erm", "dann", "mixup", "sagm")]
CAPTION = (
    "Every panel shows the same images, none of them trained on. t-SNE keeps neighbours but not "
    "distances, so the two numbers are measured on the full features. Class tightness is the "
    "silhouette score of the classes, from −1 to 1. Domain mixing is the share of an image's "
    f"{NEIGHBOURS} nearest classmates that come from other domains, relative to chance: 0 is apart "
    "and 1 fully mixed. Both use target labels (oracle), and one seed ranks nothing."
)


def build(evidence: Evidence) -> Figures:
    return for_each_protocol(evidence, draw)


def draw(comparison: Comparison) -> tuple[Figure, list[str]]:
    rows = {row_label(row): row for row in comparison.rows}
    names = dict.fromkeys([*(label(*panel) for panel in PANELS), *rows])
    options = {
        (target, seed): {
            name: run
            for name in names
            if is_drawable(run := by_seed(rows.get(name), target).get(seed))
        }
        for target in comparison.targets
        for seed in comparison.seeds
    }
    target, seed = max(options, key=lambda key: len(options[key]))
    runs = options[target, seed]
    count = max(len(runs), 1)
    figure, panels = grid(-(-count // COLUMNS), min(count, COLUMNS), (3.0, 3.4))
    for axes, (name, run) in zip(panels.flat, runs.items(), strict=False):
        assert run and run.embedding
        plot(axes, short(name), run.embedding, run.probes)
        if not figure.legends:
            add_legend(figure, run.embedding, 11 if count >= COLUMNS else 6)
    for axes in panels.flat[count:]:
        axes.remove()
    if not runs:
        not_run(panels.flat[0], "t-SNE")
    return figure, [f"Target {short(target)}, seed {seed}. {CAPTION}"]


def is_drawable(run: Record | None) -> bool:
    return bool(run and run.embedding)


def plot(axes: Axes, title: str, embedding: Embedding, probes: Probes | None) -> None:
    plot_embedding(axes, title, embedding)
    if probes:
        numbers = probes.class_tightness_oracle, probes.domain_mixing_oracle
        axes.set_xlabel("class tightness {:.3f}, mixing {:.2f}".format(*numbers))
