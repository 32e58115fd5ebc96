"""Fig. 3: t-SNE of the features, without and with EDM."""

from itertools import cycle, islice
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from analysis.drawing import Figures, for_each_protocol, grid, not_run
from analysis.evidence import Evidence, by_seed, label, plain_row
from analysis.probes import NEIGHBOURS, Embedding, Probes
from analysis.stored import Record
from edm_theory.theme import GREY, INK, PALETTE, short
from edm_train.results.comparison import Comparison

PANELS = [(m, augment) for augment in ("none", "edm") for m in ("erm", "dann", "mixup", "sagm")]
CLASS_COLORS = [*PALETTE, INK, *sns.color_palette("colorblind")[5:9:3], "#332288"]
SOURCE_MARKERS = "o^sPXv*"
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
    options = {
        (target, seed): [
            by_seed(plain_row(comparison, *panel), target).get(seed) for panel in PANELS
        ]
        for target in comparison.targets
        for seed in comparison.seeds
    }
    target, seed = max(options, key=lambda key: sum(map(is_drawable, options[key])))
    figure, panels = grid(2, 4, (3.0, 3.4))
    for axes, panel, run in zip(panels.flat, PANELS, options[target, seed], strict=True):
        if run and run.embedding and run.probes:
            plot(axes, label(*panel), run.embedding, run.probes)
            if not figure.legends:
                add_legend(figure, run.embedding)
        else:
            not_run(axes, label(*panel))
    return figure, [f"Target {short(target)}, seed {seed}. {CAPTION}"]


def is_drawable(run: Record | None) -> bool:
    return bool(run and run.embedding)


def domain_looks(embedding: Embedding) -> list[dict[str, Any]]:
    markers = islice(cycle(SOURCE_MARKERS), len(embedding.domains) - 1)
    plain = [{"marker": marker, "markeredgewidth": 0, "markersize": 4.2} for marker in markers]
    edged = {"marker": "D", "markeredgecolor": "#8C8C8C", "markeredgewidth": 0.7, "markersize": 3.8}
    return [*plain, edged]


def plot(axes: Axes, title: str, embedding: Embedding, probes: Probes) -> None:
    x, y = np.array([embedding.x, embedding.y])
    for domain, look in enumerate(domain_looks(embedding)):
        for number, color in enumerate(CLASS_COLORS):
            own = np.equal(embedding.domain, domain) & np.equal(embedding.label, number)
            axes.plot(x[own], y[own], linestyle="", color=color, **look)
    numbers = probes.class_tightness_oracle, probes.domain_mixing_oracle
    axes.set_xlabel("class tightness {:.3f}, mixing {:.2f}".format(*numbers))
    axes.set(title=title, xticks=[], yticks=[])
    axes.margins(0.03)
    axes.spines[:].set_visible(True)


def add_legend(figure: Figure, embedding: Embedding) -> None:
    classes = zip(embedding.classes, CLASS_COLORS, strict=False)
    handles = [Line2D([], [], color=color, linewidth=6, label=short(c)) for c, color in classes]
    names = [*map(short, embedding.domains[:-1]), f"{short(embedding.domains[-1])} (target)"]
    for name, look in zip(names, domain_looks(embedding), strict=True):
        face = "white" if look["marker"] == "D" else GREY
        large: dict[str, Any] = look | {"markersize": 7}
        handles.append(Line2D([], [], linestyle="", color=face, label=name, **large))
    figure.legend(handles=handles, loc="outside upper center", ncols=11, columnspacing=1.2)
