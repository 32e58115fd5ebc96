"""Each forecast of the target's error against the true error."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.drawing import Figures, for_each_protocol, grid, not_run, shared_legend
from analysis.evidence import Evidence, records
from edm_theory.estimates.forecast import FORECASTS
from edm_theory.maths.forecast import Forecast
from edm_theory.theme import INK, PALETTE, short
from edm_train.results.comparison import Comparison

CAPTION = (
    "Each point is a run. A forecast reads no target label, and is a proxy; on the dashed line it "
    "is right. The titles give the mean absolute miss over these runs, in points. COT and COTT "
    "assume that the target has the sources' class shares."
)


def build(evidence: Evidence) -> Figures:
    return for_each_protocol(evidence, draw)


def draw(comparison: Comparison) -> tuple[Figure, list[str]]:
    figure, panels = grid(1, len(FORECASTS), (3.1, 3.4))
    by_target: dict[str, list[Forecast]] = {}
    for run in records(comparison):
        if run.forecast and run.forecast.true_error_oracle is not None:
            by_target.setdefault(run.targets[0], []).append(run.forecast)
    for key, axes in zip(FORECASTS, panels.flat, strict=True):
        plot(axes, key, dict(sorted(by_target.items())))
    shared_legend(figure)
    return figure, [CAPTION]


def plot(axes: Axes, key: str, by_target: dict[str, list[Forecast]]) -> None:
    if not by_target:
        return not_run(axes, FORECASTS[key])
    misses, top = [], 0.0
    for (target, own), color, marker in zip(by_target.items(), cycle(PALETTE), cycle("os^DvP")):
        true, told = 100 * np.array([(f.true_error_oracle, f.estimates[key]) for f in own]).T
        axes.plot(true, told, marker, color=color, alpha=0.8, label=short(target))
        misses += list(np.abs(told - true))
        top = max(top, *true, *(100 * max(f.estimates.values()) for f in own))
    axes.axline((0, 0), slope=1, color=INK, linestyle="--", linewidth=1)
    axes.set(xlim=(0, top + 5), ylim=(0, top + 5))
    axes.set(xlabel="True error, % (oracle)", ylabel="Forecast, %")
    axes.set_title(f"{FORECASTS[key]}\noff by {np.mean(misses):.1f}")
