"""The Lipschitz constants in the report."""

from edm_theory.lipschitz.estimate import Lipschitz, lipschitz
from edm_theory.lipschitz.words import lipschitz_tables
from edm_theory.report.analysis import Analysis
from edm_theory.report.parts import Part, Section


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
