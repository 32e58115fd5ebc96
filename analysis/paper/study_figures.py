"""Figures that the paper lacks: r, Theorem 1's terms and the forecasts."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.paper.drawing import for_each_protocol, grid, not_run, shared_legend
from analysis.paper.evidence import records_of, targets_with
from analysis.paper.inference import centred
from analysis.paper.labels import label
from analysis.paper.records import RecordedForecast
from analysis.paper.study import CORRELATIONS, Study, accuracy, in_words, style_r
from edm_theory.common.theme import INK, PALETTE, looks, short
from edm_theory.forecast.estimate import FORECASTS
from edm_theory.radius.figures import MEANINGS, plot_radius
from edm_train.studies.results.comparison import AUGMENT_ORDER

RADIUS_CAPTION = (
    f"r is {MEANINGS['hull']}, in style space, which depends on no network. Bands are 95% "
    "intervals over repeated draws of styles."
)


@for_each_protocol
def radius_against_n(study: Study) -> tuple[Figure, list[str]]:
    """r against N in style space, for each target."""
    comparison = study.comparison
    targets = targets_with(comparison, "radius")
    figure, panels = grid(1, len(targets), (3.3, 3.4))
    for target, axes in zip(targets, panels.flat, strict=True):
        runs = (run for run in records_of(comparison) if list(run.targets) == [target])
        if radius := next((run.style_radius for run in runs if run.style_radius), None):
            plot_radius(radius, axes)
            axes.set(title=short(target), xlabel="N: real + synthetic domains")
        else:
            not_run(axes, short(target))
    shared_legend(figure)
    return figure, [RADIUS_CAPTION]


R_AND_ACCURACY_CAPTION = (
    "Each point is a run of ERM, less the mean of the runs with its target and seed. r is taken in "
    "style space, at the largest N under the run's own augmentation, or from the sources alone if "
    "that restyles nothing. If a shorter r helped, points would lie from upper left to lower right."
)


@for_each_protocol
def radius_against_accuracy(study: Study) -> tuple[Figure, list[str]]:
    """Within a target, does a shorter r go with a higher accuracy?"""
    measured = [target for target in study.targets if study.points(style_r, accuracy, target)]
    targets = measured or study.targets
    figure, panels = grid(1, len(targets), (3.3, 3.4))
    for target, axes in zip(targets, panels.flat, strict=True):
        plot_r_and_accuracy(axes, study, target)
    shared_legend(figure)
    return figure, [R_AND_ACCURACY_CAPTION, f"Under each panel: {CORRELATIONS}"]


def plot_r_and_accuracy(axes: Axes, study: Study, target: str) -> None:
    name = short(target)
    xlabel = "Change in r"
    styles = looks(AUGMENT_ORDER)
    for points in study.points(style_r, accuracy, target):  # Those of one seed at a time.
        if len(points) < 2:
            continue
        for augment, (x, y) in zip(points, centred(list(points.values())), strict=True):
            look = styles[augment]
            axes.plot(x, 100 * y, look.marker, color=look.color, label=label("erm", augment))
    if not axes.has_data():
        return not_run(axes, name)
    if found := study.correlation(style_r, accuracy, target):
        xlabel += f"\n{in_words(found)} ({found.runs})"
    for line in (axes.axhline, axes.axvline):
        line(0, color=INK, linewidth=1, zorder=1)
    axes.locator_params(axis="x", nbins=4)
    axes.set(title=name, xlabel=xlabel, ylabel="Change in accuracy, points")


BOUND_CAPTION = (
    "Theorem 1 for plain ERM at seed 0, as the paper prints it and as its appendix proves it. The "
    "inputs are estimates, so each total is a proxy and no guarantee. A total of 1 or more says "
    "nothing. Only the first bar counts real domains; the others treat EDM's synthetic domains as "
    "independent real ones, which they are not."
)


@for_each_protocol
def bound_against_n(study: Study) -> tuple[Figure, list[str]]:
    """Theorem 1's terms against N, for plain ERM on each target."""
    comparison = study.comparison
    targets = targets_with(comparison, "bound")
    figure, panels = grid(len(targets), 2, (5.0, 3.4))
    bounds = {run.targets[0]: run.bound for run in records_of(comparison) if run.bound}
    for target, row in zip(targets, panels, strict=True):
        versions = list(bounds.get(target, {}).items())
        for (name, terms), axes in zip(versions, row, strict=False):
            terms.draw(axes, f"{short(target)}: {name.lower()}")
        for axes in row[len(versions) :]:
            not_run(axes, short(target))
    return figure, [BOUND_CAPTION]


FORECAST_CAPTION = (
    "Each point is a run. A forecast reads no target label, and is a proxy; on the dashed line it "
    "is right. The titles give the mean absolute miss over these runs, in points. COT and COTT "
    "assume that the target has the sources' class shares."
)


@for_each_protocol
def forecast_against_error(study: Study) -> tuple[Figure, list[str]]:
    """Each forecast of the target's error against the true error."""
    comparison = study.comparison
    figure, panels = grid(1, len(FORECASTS), (3.1, 3.4))
    by_target: dict[str, list[RecordedForecast]] = {}
    for run in records_of(comparison):
        if run.forecast and run.forecast.true_error_oracle is not None:
            by_target.setdefault(run.targets[0], []).append(run.forecast)
    for key, axes in zip(FORECASTS, panels.flat, strict=True):
        plot_forecast(axes, key, dict(sorted(by_target.items())))
    shared_legend(figure)
    return figure, [FORECAST_CAPTION]


def plot_forecast(axes: Axes, key: str, by_target: dict[str, list[RecordedForecast]]) -> None:
    if not by_target:
        return not_run(axes, FORECASTS[key])
    misses = []
    top = 0.0  # The largest error under any forecast, so that the panels share their scale.
    for target, color, marker in zip(by_target, cycle(PALETTE), cycle("os^DvP")):
        forecasts = by_target[target]
        actual = 100 * np.array([forecast.true_error_oracle for forecast in forecasts])
        predicted = 100 * np.array([forecast.estimates[key] for forecast in forecasts])
        axes.plot(actual, predicted, marker, color=color, alpha=0.8, label=short(target))
        misses += list(np.abs(predicted - actual))
        highest = max(max(forecast.estimates.values()) for forecast in forecasts)
        top = max(top, actual.max(), 100 * highest)
    axes.axline((0, 0), slope=1, color=INK, linestyle="--", linewidth=1)
    axes.set(xlim=(0, top + 5), ylim=(0, top + 5))
    axes.set(xlabel="True error, % (oracle)", ylabel="Forecast, %")
    axes.set_title(f"{FORECASTS[key]}\noff by {np.mean(misses):.1f}")


FIGURES = {
    "radius_against_n": radius_against_n,
    "radius_against_accuracy": radius_against_accuracy,
    "bound_against_n": bound_against_n,
    "forecast_against_error": forecast_against_error,
}
