"""The Lipschitz constants in the report."""

from edm_theory.estimates.lipschitz import Lipschitz, lipschitz, lipschitz_tables
from edm_theory.reporting.analysis import Analysis
from edm_theory.reporting.parts import Part, Section


def section(result: Lipschitz, analysis: Analysis) -> Section:
    return Section(
        "Moving an image's features by one unit changes the probability of its class by at most "
        f"{result.loss_in_features:.2g}.",
        tables=lipschitz_tables(result),
        method="The network's true Lipschitz constant lies between its largest Jacobian and the "
        "layer product, which is very loose.",
    )


PARTS = [
    Part(
        key="lipschitz",
        heading="How smooth the model is",
        compute=lambda request: lipschitz(request.subject, seed=request.seed),
        section=section,
    )
]
