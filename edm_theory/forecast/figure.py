"""The forecasts as bars."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edm_theory.forecast.words import FORECASTS, expectation
from edm_theory.maths.forecast import Forecast
from edm_theory.theme import BLUE, GREY, INK, SKY, caption, panels, plot_errors, short, theme


def plot_forecast(result: Forecast, axes: Axes) -> None:
    bars = {"Forecast": (result.predicted_error, BLUE)}
    bars |= {FORECASTS[key]: (error, SKY) for key, error in result.estimates.items()}
    bars["Source validation"] = result.validation_error, GREY
    if result.true_error_oracle is not None:
        bars["True (oracle)"] = result.true_error_oracle, INK
    plot_errors(axes, bars)
    if result.low is not None and result.high is not None:
        axes.plot([result.low, result.high], [0, 0], color=INK, marker="|", markeredgewidth=1.5)
        axes.texts[0].xy = result.high, 0  # type: ignore[attr-defined]
        axes.set_xlim(0, max(axes.get_xlim()[1], 1.25 * result.high))
    axes.set(
        title=f"Forecast error ({result.kind})", xlabel=f"Error on {short(str(result.target))}"
    )


@theme()
def forecast_figure(result: Forecast) -> Figure:
    figure, (axes,) = panels()
    plot_forecast(result, axes)
    caption(figure, [expectation(result)])
    return figure
