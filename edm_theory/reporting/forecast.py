"""The forecast in the report."""

from functools import partial

from edm_theory.estimates.forecast import (
    accuracy_range,
    forecast_sentences,
    forecast_tables,
    plot_forecast,
    quiet_forecast,
)
from edm_theory.maths.forecast import Forecast
from edm_theory.reporting.analysis import Analysis
from edm_theory.reporting.parts import Part, Request, Section


def compute(request: Request) -> Forecast:
    return quiet_forecast(
        request.subject, request.target, None, request.second_opinion, request.labels
    )


def section(result: Forecast, analysis: Analysis) -> Section:
    errors = result.estimates.values()
    return Section(
        f"The forecast is an error of {result.predicted_error:.0%}. Four published methods, which "
        f"read only confidence, give {min(errors):.0%} to {max(errors):.0%}.",
        [partial(plot_forecast, result)],
        "The line is the forecast's range.",
        forecast_tables(result),
        "Without labels or a second opinion, the forecast is the chance of a mistake under the "
        "estimated class shares, moved toward COT if the model seems to have collapsed.",
    )


def cells(result: Forecast, analysis: Analysis) -> dict[str, str]:
    found = {
        "Expected accuracy": f"{1 - result.predicted_error:.0%}",
        "Its range": f"{accuracy_range(result)} ({result.range_kind})",
        "Source validation": f"{1 - result.validation_error:.1%}",
    }
    if result.true_error_oracle is not None:
        found["True accuracy (oracle)"] = f"{1 - result.true_error_oracle:.1%}"
    return found


PARTS = [
    Part(
        key="forecast",
        heading="Behind the forecast",
        per_target=True,
        compute=compute,
        section=section,
        findings=lambda result, _: [*forecast_sentences(result), *result.cautions],
        cells=cells,
    )
]
