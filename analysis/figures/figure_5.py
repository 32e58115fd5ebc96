"""Fig. 5: target accuracy against η."""

from itertools import cycle
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.drawing import Figures, for_each_protocol, grid, not_run, shared_legend
from analysis.evidence import Evidence, by_seed, label, plain_row
from edm_theory.theme import PALETTE, short
from edm_train.results.comparison import Comparison, Row
from edm_train.results.estimates import estimate
from edm_train.results.wording import seeds_in_words

CAPTION = (
    "Lower η extrapolates further. Bars are standard errors; one seed has none, and ranks nothing. "
    "A line uses only the seeds that it has at every η, and so does the dotted one without EDM. "
    "Choosing η from this figure would be selecting on target labels."
)


def build(evidence: Evidence) -> Figures:
    return for_each_protocol(evidence, draw)


def draw(comparison: Comparison) -> tuple[Figure, list[str]]:
    figure, panels = grid(1, len(comparison.targets), (3.3, 3.2))
    by_method: dict[str, list[Row]] = {}
    for row in comparison.rows:
        if row.settings["augment"] == "edm" and row.variant.keys() <= {"eta"}:
            by_method.setdefault(row.settings["method"], []).append(row)
    looks = dict(zip(by_method, zip(cycle(PALETTE), cycle("os^Dv")), strict=False))
    for target, axes in zip(comparison.targets, panels.flat, strict=True):
        for method, rows in by_method.items():
            plot(axes, target, rows, plain_row(comparison, method, "none"), *looks[method])
        if axes.has_data():
            axes.set(title=short(target), xlabel="η", ylabel="Target accuracy, %")
        else:
            not_run(axes, short(target))
    share_scale([axes for axes in panels.flat if axes.has_data()])
    shared_legend(figure, 4)
    return figure, [CAPTION]


def share_scale(panels: list[Axes]) -> None:
    """A point is as tall in every panel, so that a small change does not look like a large one."""
    limits = [axes.get_ylim() for axes in panels]
    for axes, own in zip(panels, limits, strict=True):
        half = max(high - low for low, high in limits) / 2
        axes.set_ylim(fmean(own) - half, fmean(own) + half)


def accuracies(row: Row | None, target: str) -> dict[int, float]:
    runs = by_seed(row, target).items()
    return {seed: 100 * r.target_accuracy for seed, r in runs if r.target_accuracy is not None}


def plot(
    axes: Axes, target: str, rows: list[Row], base: Row | None, color: str, marker: str
) -> None:
    along = {row.settings["eta"]: own for row in rows if (own := accuracies(row, target))}
    seeds = sorted(set.intersection(*map(set, along.values()))) if len(along) > 1 else []
    means = [m for eta in sorted(along) if (m := estimate(along[eta][seed] for seed in seeds))]
    if not means:
        return
    method = rows[0].settings["method"]
    name = f"{label(method, 'edm')}, {seeds_in_words(seeds)}"
    y, errors = [m.mean for m in means], [m.standard_error or 0 for m in means]
    axes.errorbar(sorted(along), y, errors, color=color, marker=marker, label=name)
    plain = accuracies(base, target)
    if plain.keys() >= set(seeds):
        level = fmean(plain[seed] for seed in seeds)
        axes.axhline(level, color=color, linestyle=":", label=label(method, "none"))
