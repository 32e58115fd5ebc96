"""The forecast as a table."""

from edm_theory.maths.forecast import Forecast
from edm_train.tables import Table

FORECASTS = {"cot": "COT", "cott": "COTT", "atc": "ATC", "mean_confidence": "Mean confidence"}


def forecast_tables(result: Forecast) -> list[Table]:
    rows = [[FORECASTS[key], f"{x:.1%}", result.kind] for key, x in result.estimates.items()]
    rows.append(["Source validation error, pooled", f"{result.validation_error:.1%}", "exact"])
    inflation = "If the target's class shares differ from those assumed, COT and COTT run high"
    if result.true_error_oracle is not None:
        rows.append(["True error", f"{result.true_error_oracle:.1%}", "exact, oracle"])
        inflation += (
            f": here COT would give a perfect model {result.share_mismatch_oracle:.1%} (oracle)"
        )
    notes = [f"Temperature {result.temperature:.2f}, fitted on source validation. {inflation}."]
    if result.transported < result.images:
        notes.append(f"COT and COTT used a random {result.transported:,} of the images.")
    heading = f"Forecast error on {result.images:,} images of {result.target}"
    return [Table(heading, ["Method", "Error", "Kind"], rows, notes)]
