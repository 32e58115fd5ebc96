"""The forecasts as bars."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edm_theory.forecast.words import FORECASTS
from edm_theory.maths.forecast import Forecast
from edm_theory.theme import BLUE, GREY, INK, SKY, panels, plot_errors, short, theme


def plot_forecast(result: Forecast, axes: Axes) -> None:
    bars = {
        FORECASTS[key]: (x, BLUE if key == "cot" else SKY) for key, x in result.estimates.items()
    }
    bars["Source validation"] = result.validation_error, GREY
    if result.true_error_oracle is not None:
        bars["True (oracle)"] = result.true_error_oracle, INK
    plot_errors(axes, bars)
    axes.set(title="Forecast error (proxy)", xlabel=f"Error on {short(str(result.target))}")


@theme()
def forecast_figure(result: Forecast) -> Figure:
    figure, (axes,) = panels()
    plot_forecast(result, axes)
    return figure
