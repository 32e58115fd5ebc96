"""Fig. 1, measured: how much domain identity the features keep, without and with EDM."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from analysis.drawing import Figures, for_each_protocol, grid, not_run, shared_legend
from analysis.evidence import Evidence, by_seed, label, plain_row, targets_with
from analysis.probes import FOLDS, Probes
from edm_theory.theme import BLUE, INK, short
from edm_train.results.comparison import Comparison

Pairs = dict[str, list[tuple[Probes, Probes]]]
"""By method, for each seed: without and with EDM."""

BARS = (("without EDM", "#BBBBBB", ""), ("with EDM", BLUE, "//"))
CAPTION = (
    "A linear probe names the domain from the frozen features of images that were not trained on "
    f"({FOLDS}-fold cross-validation, the same classes in each domain). Lower means that less "
    "domain identity is left. Bars are means and dots are seeds; whiskers are one run's 95% "
    "binomial interval over images, which leaves out the variation between seeds."
)


def build(evidence: Evidence) -> Figures:
    return for_each_protocol(evidence, draw)


def draw(comparison: Comparison) -> tuple[Figure, list[str]]:
    targets = targets_with(comparison, "probes")
    figure, panels = grid(len(targets), 2, (4.6, 3.2))
    sources = comparison.protocol["source_count"]
    for target, (left, right) in zip(targets, panels, strict=True):
        found, name = probe_pairs(comparison, target), short(target)
        plot(left, f"Among the sources (target {name})", found, "source_identity", sources)
        plot(right, f"With {name} too (oracle)", found, "domain_identity_oracle", sources + 1)
    shared_legend(figure)
    return figure, [CAPTION]


def probe_pairs(comparison: Comparison, target: str) -> Pairs:
    found: Pairs = {}
    for method in dict.fromkeys(row.settings["method"] for row in comparison.rows):
        plain, edm = (by_seed(plain_row(comparison, method, a), target) for a in ("none", "edm"))
        for seed in sorted(plain.keys() & edm.keys()):
            if (before := plain[seed].probes) and (after := edm[seed].probes):
                found.setdefault(label(method), []).append((before, after))
    return found


def plot(axes: Axes, title: str, found: Pairs, measure: str, domains: int) -> None:
    if not found:
        return not_run(axes, title)
    for place, seeds in enumerate(found.values()):
        for side, (name, color, hatch) in enumerate(BARS):
            values = [getattr(pair[side], measure) for pair in seeds]
            x, mean = place + 0.38 * (side - 0.5), np.mean(values)
            margin = 1.96 * np.sqrt(mean * (1 - mean) / (domains * seeds[0][side].images))
            axes.bar(x, mean, 0.38, yerr=margin, color=color, hatch=hatch, label=name)
            axes.plot([x + 0.08] * len(values), values, ".", color=INK)
            axes.text(x, max(mean + margin, *values) + 0.02, f"{100 * mean:.0f}", ha="center")
    axes.axhline(1 / domains, color=INK, linestyle="--", linewidth=1, label="chance")
    axes.set_xticks(range(len(found)), list(found))
    axes.set(title=title, ylabel="Probe accuracy", ylim=(0, 1.08))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x", visible=False)
