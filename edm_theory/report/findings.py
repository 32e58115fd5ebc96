"""What an analysis found, as sentences and as one column of a comparison."""

from collections.abc import Sequence

from edm_theory.report.analysis import Analysis
from edm_theory.report.analysis import findings as findings
from edm_train.tables import Table


def comparison(analyses: Sequence[Analysis]) -> Table:
    def column(analysis: Analysis) -> dict[str, str]:
        found = (part.cells(result, analysis) for part, result in analysis.results() if result)
        return {name: text for cells in found for name, text in cells.items()}

    columns = [column(analysis) for analysis in analyses]
    names = dict.fromkeys(name for cells in columns for name in cells)
    are_alike = len({analysis.name for analysis in analyses}) == 1
    return Table(
        "Side by side",
        ["", *(str(analysis.target) if are_alike else analysis.title for analysis in analyses)],
        [[name, *(cells.get(name, "–") for cells in columns)] for name in names],
        [
            "Each model's features have their own scale, so distances are in floors. "
            "The certificates count every checkpoint of every run here as compared. "
            "One run of each kind ranks nothing: training seeds alone move these numbers."
        ],
    )
