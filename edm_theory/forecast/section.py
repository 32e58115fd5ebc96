"""The forecast in the report."""

from collections.abc import Iterator
from functools import partial

from edm_theory.forecast.estimate import forecast
from edm_theory.forecast.figure import plot_forecast
from edm_theory.forecast.words import forecast_tables
from edm_theory.maths.forecast import Forecast
from edm_theory.report.analysis import Analysis
from edm_theory.report.parts import Part, Section


def findings(result: Forecast, analysis: Analysis) -> Iterator[str]:
    truth = result.true_error_oracle
    yield (
        f"Without labels, the target's error is forecast at {result.predicted_error:.1%} "
        f"(COT, a proxy); the four methods span {min(result.estimates.values()):.1%} to "
        f"{max(result.estimates.values()):.1%}."
    ) + ("" if truth is None else f" The true error is {truth:.1%} (oracle).")
    yield from result.cautions


def section(result: Forecast, analysis: Analysis) -> Section:
    return Section(
        f"Expect an error of about {result.predicted_error:.0%} on {result.target}.",
        [partial(plot_forecast, result)],
        "These read the model's confidence on the target and none of its labels.",
        forecast_tables(result),
        "COT and COTT also notice when predictions pile into too few classes; they assume the "
        "sources' class shares.",
    )


def cells(result: Forecast, analysis: Analysis) -> dict[str, str]:
    found = {"Forecast error (proxy)": f"{result.predicted_error:.1%}"}
    if result.true_error_oracle is not None:
        found["True error (oracle)"] = f"{result.true_error_oracle:.1%}"
    return found


PARTS = [
    Part(
        key="forecast",
        heading="What error to expect",
        per_target=True,
        compute=lambda request: forecast(request.subject, target=request.target),
        section=section,
        findings=findings,
        cells=cells,
    )
]
